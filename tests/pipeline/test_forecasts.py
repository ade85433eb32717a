"""Forecasts from generated orders, end to end."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream import InputError
from hopstream.series.ops import dated
from hopstream.storage.store import HopStore
from support.command_line import cli
from support.interruptions import break_at

START, DAY = pd.Timestamp("2024-01-01"), pd.Timedelta(days=1)
TREES = {"model": "lightgbm", "epochs": 30, "metric": "roc_auc"}
ENDS = {"source": "customer", "target": "product", "source_type": "customer", "target_type": "product"}


def orders_of(seed=0, customers=200, count=2400, days=84, has_habits=True):
    random = np.random.default_rng(seed)
    habits = random.lognormal(0, 1.2 * has_habits, customers)
    columns = {
        "customer": np.char.add("C", random.choice(customers, count, p=habits / habits.sum()).astype(str)),
        "product": random.integers(20, size=count),
        "ordered_at": START + DAY * random.integers(days, size=count),
        "amount": random.integers(1, 400, count) / 4,
        "channel": random.choice(["web", "shop"], count),
    }
    return pd.DataFrame(columns)


def settings(workdir, orders, train=TREES, **source):
    workdir.parent.mkdir(exist_ok=True)
    orders.to_csv(file := workdir.with_suffix(".csv"), index=False)
    source = {"edges": {"path": file, **ENDS}, "labels": {"ahead": "14d"}} | source
    return {
        "workdir": workdir,
        "source": source,
        "train": train,
        "resources": {"threads": 1, "device": "cpu"},
    }


def run(*given, until="train", **named):
    return hopstream.run(**settings(*given, **named), until=until, progress=False)


def inputs_of(store):
    """Every input column, by node and date."""
    store = HopStore(store)
    index = pd.MultiIndex.from_arrays(
        [store.array(name).read_rows().tolist() for name in ("node_id", "date")]
    )
    members = {
        name: pd.DataFrame(store.array(name).read_rows(), index) for name in store.members if "hop_" in name
    }
    return pd.concat(members, axis=1).sort_index().sort_index(axis=1)


def predicted(workdir, *options):
    cli("predict", workdir, "--output", output := workdir.parent / "scores.csv", *options)
    return pd.read_csv(output, parse_dates=["date"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run(tmp_path_factory.mktemp("shop") / "run", orders_of())


@pytest.mark.parametrize("seed", range(3))
def test_nothing_on_or_after_an_examples_date_changes_its_inputs(seed, tmp_path):
    random, orders, cut = np.random.default_rng(seed), orders_of(seed), START + DAY * (28 + 14 * seed)
    labels = pd.DataFrame(
        [
            (f"C{node}", START + DAY * day, (node + day // 14) % 2)
            for node in range(200)
            for day in range(14, 84, 14)
        ],
        columns=["customer", "as_of", "label"],
    )
    labels = labels[labels.customer.isin(orders.customer[orders.ordered_at < START + 14 * DAY])]
    others = orders_of(seed + 10, customers=260, count=900, days=120)
    others = others.assign(product=others["product"] + 5, amount=others.amount * 1000, channel="phone")
    kept = orders[(orders.ordered_at < cut) | (random.random(len(orders)) < 0.5)]
    changed = pd.concat([kept, others[others.ordered_at >= cut]]).sample(frac=1, random_state=seed)
    relabelled = labels.assign(label=labels.label ^ (labels.as_of >= cut))
    found = []
    for name, events, table in (("before", orders, labels), ("after", changed, relabelled)):
        table.to_csv(file := tmp_path / f"{name}-labels.csv", index=False)
        given = {"path": file, "id": "customer", "column": "label", "time": "as_of"}
        found.append(
            inputs_of(
                run(tmp_path / name, events, labels=given, labelled_type="customer", until="propagate").store
            )
        )
    is_early = found[0].index.get_level_values(1) <= cut.timestamp()
    assert len(found[0].columns.levels[0]) == 3 and is_early.any()
    pd.testing.assert_frame_equal(found[0][is_early], found[1][is_early], check_exact=True)
    assert not found[0][~is_early].equals(found[1][~is_early])


def test_a_node_has_no_features_before_it_comes_to_be(tmp_path):
    people = pd.DataFrame({"customer": [f"C{node}" for node in range(200)], "income": np.arange(200.0)})
    people["joined"] = START + DAY * np.repeat([0, 28, 29], [100, 50, 50])
    labels = people[["customer"]].merge(pd.Series(START + DAY * np.array([14, 28, 42]), name="day"), "cross")
    people.to_csv(tmp_path / "people.csv", index=False)
    labels.assign(label=labels.index % 2).to_csv(tmp_path / "labels.csv", index=False)
    source = {
        "features": {"path": tmp_path / "people.csv", "time": "joined"},
        "labels": {"path": tmp_path / "labels.csv", "time": "day"},
    }
    store = run(tmp_path / "run", orders_of(), labelled_type="customer", until="propagate", **source).store
    has_inputs = inputs_of(store).any(axis=1)
    assert has_inputs["C120"].tolist() == [False, True, True]
    assert has_inputs["C170"].tolist() == [False, False, True]


def test_a_table_of_only_ids_dates_and_labels_lists_the_nodes(tmp_path):
    people = pd.DataFrame({"customer": [f"C{node}" for node in range(200)], "joined": START})
    people.assign(left=people.index % 2).to_csv(path := tmp_path / "people.csv", index=False)
    source = {
        "features": {"path": path, "time": "joined"},
        "labels": {"path": path, "column": "left", "time": "2024-03-01"},
    }
    workdir = run(tmp_path / "run", orders_of(), labelled_type="customer", **source).workdir
    pd.testing.assert_frame_equal(predicted(workdir, f"source.features={path}"), predicted(workdir))


def test_the_neighbours_columns_are_the_means_that_their_names_say(trained):
    orders, found = orders_of(), inputs_of(trained.store)["series/past-edges/hop_1"]
    names = [each["name"] for each in HopStore(trained.store).schema.series["past-edges"].settings["inputs"]]
    column = names.index("events: count in the last 14 days, of product nodes along edges")
    for (customer, time), row in found.iloc[::40].iterrows():
        date = pd.Timestamp(time, unit="s")
        past = orders[orders.ordered_at < date].sort_values(["ordered_at", "product"])
        counts = past[past.ordered_at >= date - 14 * DAY]["product"].value_counts()
        bought = past[past.customer == customer]["product"].tail(64)
        assert row[0] == pytest.approx(np.arcsinh(len(bought)))
        assert row[column] == pytest.approx(np.arcsinh(counts.reindex(bought, fill_value=0)).mean(), rel=1e-5)


def test_the_score_is_chance_where_the_past_says_nothing(tmp_path):
    orders = orders_of(customers=1500, count=6000, has_habits=False)
    metrics = run(tmp_path / "run", orders).metrics
    assert abs(metrics["test"]["mean"] - 0.5) < 3 * metrics["summary"]["standard_error"] < 0.05


def test_the_summary_names_the_periods_and_repeats_the_last_answer(trained):
    from sklearn.metrics import roc_auc_score

    orders, cut = orders_of(), START + 70 * DAY
    seen = orders.customer[orders.ordered_at < cut].drop_duplicates()
    last, ahead = (
        seen.isin(orders.customer[orders.ordered_at.between(start, start + 13 * DAY)])
        for start in (cut - 14 * DAY, cut)
    )
    metrics = trained.metrics
    assert metrics["baselines"]["previous"]["test"] == pytest.approx(roc_auc_score(ahead, last))
    assert metrics["test"]["mean"] > metrics["baselines"]["previous"]["test"]
    assert metrics["baselines"]["no_graph"]["test"] > 0.7
    periods = "3 dates from 2024-01-15 to 2024-02-12, validated on 2024-02-26, tested on 2024-03-11"
    assert periods in trained.summary and "The last period's answer" in trained.summary
    test = metrics["cuts"][-1]
    assert (test["examples"], test["score"]) == (len(seen), pytest.approx(metrics["test"]["mean"]))
    assert test["true"] == pytest.approx(ahead.mean()) == pytest.approx(test["predicted"], rel=0.2)
    page = hopstream.report(trained.workdir).read_text()
    assert "cut by cut" in page and f"{ahead.mean():.1%}" in page
    assert "Which paths mattered" in page and "Means of the features, along" not in page


def test_predict_scores_as_of_the_end_or_of_a_date(trained):
    orders, latest = orders_of(), predicted(trained.workdir)
    assert set(latest.node_id) == set(orders.customer) and set(latest.date) == {START + 84 * DAY}
    assert not list(trained.workdir.glob("cache/hop-*"))
    test, earlier = trained.metrics["cuts"][-1], predicted(trained.workdir, "--at", "2024-03-11")
    assert (len(earlier), earlier.iloc[:, -1].mean()) == (test["examples"], pytest.approx(test["predicted"]))


def test_the_top_has_those_who_will_order_even_if_most_will(tmp_path):
    result = run(tmp_path / "run", orders_of(count=24_000), {"model": "lightgbm", "epochs": 10})
    best = predicted(result.workdir, "--top", 5)
    assert result.metrics["cuts"][0]["true"] > 0.9 and "test ROC-AUC" in result.summary
    assert best.score.tolist() == best.probability_1.tolist()


def test_listed_rows_keep_their_order_and_equal_those_at_each_date(trained, tmp_path):
    dates = ["2024-03-11", "2024-02-01"]
    every = pd.concat([predicted(trained.workdir, "--at", date) for date in dates])
    wanted = every.sample(60, replace=True, random_state=0).reset_index(drop=True)
    wanted[["node_id", "date"]].to_csv(tmp_path / "wanted.csv", index=False)
    pd.testing.assert_frame_equal(predicted(trained.workdir, "--for", tmp_path / "wanted.csv"), wanted)


def test_newer_events_change_only_later_forecasts(trained, tmp_path):
    newer = orders_of(1, customers=230, count=500, days=14)
    newer["ordered_at"] += 84 * DAY
    (orders := pd.concat([newer, orders_of()])).to_csv(file := tmp_path / "orders.csv", index=False)
    latest = predicted(trained.workdir, f"source.edges={file}")
    assert set(latest.node_id) == set(orders.customer) and set(latest.date) == {START + 98 * DAY}
    then = predicted(trained.workdir, f"source.edges={file}", "--at", "2024-03-25")
    pd.testing.assert_frame_equal(then, predicted(trained.workdir))


def test_newer_events_without_the_earlier_are_warned_of(trained, caplog):
    hopstream.load(trained.workdir).predict(edges=orders_of().query("ordered_at >= '2024-03-01'"))
    assert "begins on 2024-03-01, but in training the events began on 2024-01-01" in caplog.text


def test_a_saved_file_forecasts_as_its_workdir_does(trained, tmp_path):
    hopstream.load(trained.workdir).save(tmp_path / "orders.hopstream")
    found = hopstream.load(tmp_path / "orders.hopstream").predict(edges=orders_of())
    np.testing.assert_allclose(found.probability_1, predicted(trained.workdir).probability_1, atol=1e-6)


def test_an_export_has_the_dates_and_the_columns_names(trained, tmp_path):
    cli("export", trained.workdir, "--output", tmp_path / "inputs.parquet", "--named", "--split", "test")
    found, past = pd.read_parquet(tmp_path / "inputs.parquet"), orders_of().query("ordered_at < '2024-03-11'")
    assert set(found.date) == {START + 70 * DAY}
    counts = past.customer.value_counts()[found.node_id]
    np.testing.assert_allclose(np.sinh(found["events: count ever_hop0"]), counts, rtol=1e-5)
    hopstream.export(trained.workdir, tmp_path / "inputs.npy", split="test", progress=False)
    ids = np.load(tmp_path / "inputs.ids.npy")
    assert ids["node_id"].tolist() == found.node_id.tolist() and (ids["date"] == found.date).all()


def test_the_absolute_error_of_amounts_that_are_mostly_zero_is_below_that_of_zero(tmp_path):
    orders, train = orders_of(customers=1500), {"model": "lightgbm", "metric": "mae"}
    metrics = run(tmp_path / "run", orders, train, labels={"ahead": "14d", "of": "amount"}).metrics
    assert metrics["valid"]["mean"] < metrics["cuts"][-2]["true"]


@pytest.mark.parametrize(("at", "words"), [("2020-01-01", "No node has been seen"), (17, "times are dates")])
def test_a_date_that_cannot_be_meant_is_refused(at, words, trained, tmp_path):
    with pytest.raises(InputError, match=words):
        hopstream.predict(trained.workdir, tmp_path / "scores.csv", at=at, progress=False)
    assert not (tmp_path / "scores.csv").exists()


@pytest.mark.parametrize("model", ["sgc", "s2gc", "gbp", "nafs", "gamlp", "appnp", "ppnp", "mlp_ppr"])
def test_a_model_of_one_fixed_graph_is_refused_before_any_work(model, tmp_path):
    with pytest.raises(InputError, match=r"one fixed graph|a row for every node"):
        run(tmp_path / "run", orders_of(), {"model": model})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("train", [{"model": "sign"}, {"model": "mlp"}, {"effort": "quick"}], ids=str)
def test_the_other_models_learn_and_predict(train, tmp_path):
    result = run(tmp_path / "run", orders_of(), train | {"metric": "roc_auc", "epochs": 10})
    assert result.metrics["test"]["mean"] > 0.7 and len(predicted(result.workdir)) > 150


def test_a_large_split_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(dated.MOST_EXAMPLES, "train", 200)
    result = run(
        tmp_path / "run", orders_of(), labels={"ahead": "14d", "of": "amount"}, train={"model": "lightgbm"}
    )
    assert 160 < result.metrics["summary"]["sizes"]["train"] < 240 and "random sample" in result.summary


def test_an_interrupted_run_goes_on_to_the_same_store(trained, tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    given, stops = settings(tmp_path / "run", orders_of()), 0
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    assert [stage["name"] for stage in hopstream.plan(**given)["stages"]][1:3] == ["examples", "history"]
    while True:
        with monkeypatch.context() as patch:
            break_at(12 + 3 * stops, interrupt, ["replace"], patch)
            try:
                result = hopstream.run(**given, progress=False)
                break
            except KeyboardInterrupt:
                stops += 1
    assert stops > 3 and inputs_of(result.store).equals(inputs_of(trained.store))
    assert result.metrics["test"] == trained.metrics["test"]
    assert {stage["state"] for stage in hopstream.status(result.workdir)["stages"]} == {"finished"}
    assert all(stage["finished"] for stage in hopstream.plan(**given)["stages"])


AT_THE_LEAST_BUDGET = """
import json, os, sys
import hopstream
from hopstream.storage.machine.runtime import peak_resident_bytes

settings, os.fsync = json.loads(sys.argv[1]), lambda descriptor: None
stages = hopstream.plan(**settings)["stages"][:-1]
settings["resources"]["memory"] = max(stage["least_memory"] for stage in stages)
hopstream.run(until="propagate", progress=False, **settings)
print(settings["resources"]["memory"], peak_resident_bytes())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_least_budget_is_kept_and_gives_the_same_inputs(tmp_path):
    orders = orders_of(customers=8000, count=150_000)
    ample = inputs_of(run(tmp_path / "ample", orders, {}, until="propagate").store)
    hopstream.run(**(given := settings(tmp_path / "least", orders)), until="graph", progress=False)
    program = [sys.executable, "-c", AT_THE_LEAST_BUDGET, json.dumps(given, default=str)]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    budget, peak = map(int, done.stdout.split())
    assert peak <= budget and inputs_of(tmp_path / "least/hops.zarr").equals(ample)
