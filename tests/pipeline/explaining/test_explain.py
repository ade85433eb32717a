import re
import shlex

import numpy as np
import pandas as pd
import psutil
import pytest

import hopstream
from benchmarks.accuracy.explanations import judged, loaded
from benchmarks.accuracy.planted import CAUSES, column_at
from hopstream.explaining.explainer import Explainer
from hopstream.explaining.surroundings import Surroundings
from hopstream.explaining.topics import Route
from hopstream.scoring import forecasts
from hopstream.storage.errors import InputError
from hopstream.storage.machine.file_system import folder_bytes
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.explaining.attribution import Attribution, spread_sample
from hopstream.training.models.inputs import default_series
from support.command_line import cli
from support.communities import community_source

QUICK = {"model": "auto", "effort": "quick"}
COLUMNS = ["node_id", "reason", "column", "distance", "effect", "nodes"]


def run(workdir, source, train=QUICK, **propagate):
    settings = {"train": train, "propagate": propagate, "resources": {"threads": 1}}
    hopstream.run(workdir=workdir, source=source, progress=False, **settings)
    return workdir


def predicted(workdir):
    return pd.read_parquet(hopstream.predict(workdir, workdir / "scores.parquet")).set_index("node_id")


@pytest.mark.parametrize("cause", CAUSES)
def test_the_first_reason_is_the_planted_cause_and_its_nodes_are_at_its_distance(cause, tmp_path):
    planted = CAUSES[cause](tmp_path, 3000 if "distance 2" in cause else 800)
    explanations = hopstream.explain(run(tmp_path / "run", planted.source), planted.decided[:10])
    found, named, misplaced = judged(planted, explanations)
    assert found >= 0.9 and misplaced == 0 and (named or cause == "Own column")
    if planted.distance:
        assert all(each.reasons[0].nodes for each in explanations if planted.is_cause(each.reasons[0]))


def test_the_cause_is_found_among_a_hundred_columns_of_the_neighbours(tmp_path):
    planted = column_at(1, tmp_path, 2000, extra_columns=94)
    explanations = hopstream.explain(run(tmp_path / "run", planted.source), planted.decided[:20])
    assert judged(planted, explanations)[0] >= 0.9


def test_reasons_speak_only_of_nodes_that_are_there(tmp_path):
    """Members are linked to clubs alone, so an even number of steps apart. Member 1 has no club."""
    random, members = np.random.default_rng(0), np.arange(300)
    teams, joiners = members % 2, members[members != 1].repeat(3)
    edges = np.column_stack([joiners, 300 + 2 * random.integers(20, size=len(joiners)) + teams[joiners]])
    labels = np.append(teams, np.full(40, np.nan))
    source = {"edges": edges, "features": random.normal(size=(340, 3)), "labels": labels}
    alone, *others = hopstream.explain(run(tmp_path, source), range(1, 12))
    assert [each.text for each in alone.reasons if each.distance] == ["it sees no neighbours"]
    assert sum(each.effect for each in alone.reasons) == pytest.approx(alone.score - alone.average, abs=0.02)
    assert all("nodes 2 steps away with a training label" in each.reasons[0].text for each in others)


def test_a_path_without_labels_is_named_and_not_the_neighbours_that_never_have_any(tmp_path):
    """Members 0 and 1 have no label, and a club to themselves."""
    members = np.arange(200)
    edges = {"path": np.column_stack([members, np.where(members < 2, 10, members % 10)])}
    source = {
        "edges": edges | {"source_type": "member", "target_type": "club"},
        "features": np.random.default_rng(0).normal(size=(200, 2)),
        "labels": np.where(members < 2, np.nan, members % 10 < 2),
        "labelled_type": "member",
    }
    reasons = hopstream.explain(run(tmp_path, source, {"model": "lightgbm", "epochs": 10}), 0).frame().reason
    assert "none of the member nodes that share one of its club neighbours has a training label" in {*reasons}


def test_the_usual_nodes_at_a_distance_are_at_that_distance(tmp_path):
    """Each client has one of ten brokers, who all deal with node 0. Most walks end at the own broker."""
    brokers, clients = np.arange(1, 11), np.arange(11, 311)
    edges = np.column_stack([np.r_[brokers, clients], np.r_[0 * brokers, 1 + clients % 10]])
    source = {"edges": edges, "features": np.eye(311, 2)}
    hopstream.run(source=source, workdir=tmp_path, propagate={"hops": 1}, progress=False)
    home = WorkdirView(tmp_path)
    usual = Surroundings(home.store().schema, home).usual_nodes(clients[::10], Route(3, "both"), None)
    assert set(usual) == set(brokers) - {2}


def labels_of(kind, source):
    features, classes = np.load(source["features"]), np.load(source["labels"])
    if kind == "classes":
        return classes
    if kind == "tasks":
        return np.column_stack([classes == 0, features[:, 4] > 0]).astype(np.int8)
    return {"path": 100 * np.exp(features[:, 4] + classes), "kind": "number"}


@pytest.mark.parametrize(
    ("kind", "train", "keep"),
    [
        ("classes", QUICK, "splits"),
        ("tasks", QUICK, "all"),
        ("amount", QUICK, "all"),
        ("classes", {"model": "lightgbm", "epochs": 20}, "all"),
        ("tasks", {"model": "sign", "epochs": 10}, "all"),
    ],
)
def test_effects_add_up_to_the_predicted_score_less_the_average(kind, train, keep, tmp_path):
    source = community_source(tmp_path, 0.5)
    source["splits"]["test"] = np.load(source["splits"]["test"])[:20]  # so that some nodes are not kept
    workdir = run(tmp_path / "run", source | {"labels": labels_of(kind, source)}, train, keep=keep)
    scores = predicted(workdir).filter(like="prediction" if kind == "amount" else "probability")
    explanations = hopstream.explain(workdir, scores.index[[5, 1, 9]])
    assert list(dict.fromkeys(each.row["node_id"] for each in explanations)) == list(scores.index[[5, 1, 9]])
    for each in explanations:
        column = scores.iloc[:, each.target.output].astype(float)
        (effects,) = type(explanations)([each]).frame().groupby("node_id").effect.sum()
        assert effects == pytest.approx(column[each.row["node_id"]] - column.mean(), abs=1e-4 * column.max())
    # That sum is made exact last, which must have little to mend.
    with loaded(workdir) as scorer:
        held = {"default": default_series(scorer.store)} | scorer.store.series
        attribution = Attribution(scorer.model, scorer.predictor, held, spread_sample(scorer.store.rows))
        rows = attribution.read(np.arange(10))
        sums = [
            sum(each[0].sum() for each in attribution.effects(rows, row, 0).values()) for row in range(10)
        ]
    expected = rows.scores[:, 0] - attribution.references.scores[:, 0].mean()
    assert sums == pytest.approx(expected, abs=0.05 * np.abs(expected).max())


def test_a_linear_model_gets_the_effects_that_its_weights_give(tmp_path):
    source = community_source(tmp_path, 0.5, nodes=120)
    features = np.load(source["features"])
    labels = {"path": features @ np.array([3, 0, -2, 0, 0, 1, 0, 0]), "kind": "number"}
    train = {"model": "sgc", "epochs": 150, "lr": 0.05, "weight_decay": 0, "dropout": 0}
    workdir = run(tmp_path / "run", source | {"labels": labels}, train, hops=0)
    weights = np.linalg.lstsq(np.c_[features, np.ones(120)], predicted(workdir).prediction)[0]
    effects = hopstream.explain(workdir, 7).frame().set_index("column").effect[list("01234567")]
    assert effects.to_numpy() == pytest.approx(weights[:8] * (features[7] - features.mean(axis=0)), abs=1e-3)


ODD = "=cmd() \x1b[2J<b>"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A label follows from the customer's plan, spending and first day, and their caller's spending."""
    folder, random, count = tmp_path_factory.mktemp("shop"), np.random.default_rng(0), 400
    ids = np.array([ODD, *(f"c {number}" for number in range(1, count))])
    customers = pd.DataFrame(
        {
            "id": ids,
            "plan": random.choice(["basic", "gold"], count),
            ODD: np.exp(2 * random.normal(size=count)).round(2),
            "joined": np.datetime64("2020-01-01") + random.integers(1000, size=count),
        }
    )
    calls = pd.DataFrame({"source": ids[random.integers(count, size=count)], "target": ids})
    spending = np.log(customers.set_index("id")[ODD] + 0.01)
    pulls = (customers.plan == "gold") * 3 + customers.joined.rank() / 100 + spending.to_numpy()
    customers["left"] = pulls + spending[calls.source].to_numpy() > 4
    customers.to_parquet(folder / "customers.parquet")
    calls.to_parquet(folder / "calls.parquet")
    files = {"edges": folder / "calls.parquet", "features": folder / "customers.parquet"}
    source = files | {"labels": {"path": files["features"], "column": "left"}}
    return run(folder / "run", source), customers.set_index("id"), calls


def test_reasons_give_the_users_own_values(shop):
    workdir, customers, calls = shop
    table = hopstream.explain(workdir, customers.index[:12]).frame()
    assert list(table) == COLUMNS
    own = table[(table.distance == 0) & table.column.notna()]
    assert set(own.column) == {"plan", ODD, "joined"}
    for node, reason, column in zip(own.node_id, own.reason, own.column, strict=True):
        cell = customers.loc[node, column]
        spelled = f"{cell:%Y-%m-%d}" if column == "joined" else f"{cell:g}" if column == ODD else cell
        assert reason.partition(", against")[0] == f"own {column} is {spelled}"
    near = table[(table.distance == 1) & (table.column == ODD)]
    assert len(near)
    for node, reason in zip(near.node_id, near.reason, strict=True):
        others = {*calls.target[calls.source == node], *calls.source[calls.target == node]} - {node}
        said, how = re.search(r": ([\d.,]+) (on average|at the median)", reason).groups()
        figure = customers[ODD][list(others)].agg("mean" if how == "on average" else "median")
        assert float(said.replace(",", "")) == pytest.approx(figure, rel=0.01)


def test_the_users_text_stays_text(shop, tmp_path, capsys):
    workdir, customers, _ = shop
    for _ in range(2):  # it replaces its own table
        cli("explain", workdir, ODD, "c 2", "--output", tmp_path / "reasons.csv")
    printed = capsys.readouterr().out
    assert printed.startswith("=cmd() \\x1b[2J<b>: left, probability 0.") and "\x1b" not in printed
    table = pd.read_csv(tmp_path / "reasons.csv", keep_default_na=False)
    assert (
        list(table) == COLUMNS and set(table.node_id) == {f"'{ODD}", "c 2"} and ODD not in set(table.column)
    )
    assert set() < {node for cell in table.nodes for node in shlex.split(cell)} <= set(customers.index)
    hopstream.explain(workdir, output=tmp_path / "whole.parquet")
    assert set(pd.read_parquet(tmp_path / "whole.parquet").column[:4]) == {"plan", ODD, "joined"}
    page = hopstream.report(workdir).read_text(encoding="utf-8")
    assert "own =cmd() \\x1b[2J&lt;b&gt;" in page and "<b>" not in page


def test_a_saved_file_explains_new_data_by_its_own_values(shop, tmp_path):
    workdir, customers, calls = shop
    newer = customers.drop(columns="left").assign(**{ODD: customers[ODD].mask(customers.index == "c 5", 900)})
    model = hopstream.load(hopstream.load(workdir).save(tmp_path / "shop.hopstream"))
    table = model.explain("c 5", edges=calls, features=newer)
    assert table.reason.str.startswith(f"own {ODD} is 900,").any() and table.nodes.map(len).any()


def test_what_cannot_be_explained_is_refused_with_the_reason(shop, tmp_path):
    workdir, *_ = shop
    assert "not in the graph's 400 scored nodes, such as 'c 0'" in cli("explain", workdir, "c 0", status=2)
    with pytest.raises(InputError, match="such as '7', '2020-01-01'"):
        hopstream.explain(workdir, ["c 1", 7, "2020-01-01"])
    assert "give one of False, True" in cli("explain", workdir, "c 1", "--target", "maybe", status=2)
    assert "among the inputs" in cli(
        "explain", workdir, "--output", workdir.parent / "calls.parquet", status=2
    )
    mixing = run(tmp_path / "run", community_source(tmp_path, 0.5), {"model": "s2gc", "epochs": 1})
    with pytest.raises(InputError, match="s2gc model cannot be explained, because it mixes hops"):
        hopstream.explain(mixing, 3)


def test_a_forecast_is_explained_as_of_a_date(tmp_path):
    random = np.random.default_rng(0)
    buyers = np.arange(200).repeat(random.gamma(1, 8, 200).astype(int) + 1)
    days = np.datetime64("2020-01-01") + random.integers(300, size=len(buyers))
    pd.DataFrame({"source": buyers, "day": days}).to_csv(tmp_path / "orders.csv", index=False)
    source = {"edges": {"path": tmp_path / "orders.csv", "target": "none"}, "labels": {"ahead": "28d"}}
    model, node = hopstream.load(run(tmp_path / "run", source)), np.bincount(buyers).argmax()
    table, scores = model.explain(node, at="2020-07-01"), model.predict(at="2020-07-01").iloc[:, -1]
    assert table.effect.sum() == pytest.approx(scores[node] - scores.mean(), abs=1e-4)
    assert set(table.date) == {pd.Timestamp("2020-07-01")}
    assert "own events: how many" in set(model.explain().reason)  # a column may be called count
    window, count = (
        table.reason.str.extract(r"(?:count|times) (ever|in the last \d+ days) is (\d+)").dropna().iloc[0]
    )
    ages = (np.datetime64("2020-07-01") - days[buyers == node]).astype(int)
    ages = ages[(ages > 0) & (ages <= (1000 if window == "ever" else int(window.split()[3])))]
    assert int(count) == len(ages if table.reason.str.contains(f"count {window} is").any() else set(ages))


def test_a_forecast_names_the_nodes_before_each_date_and_scores_only_a_sample(tmp_path, monkeypatch):
    """Each customer keeps buying from a few products, and spends what those cost."""
    random = np.random.default_rng(0)
    prices = pd.Series(random.integers(5, 100, 40), [f"p{number}" for number in range(40)], name="price")
    buyers = np.arange(150).repeat(20)
    orders = pd.DataFrame(
        {"customer": buyers, "product": prices.index[(buyers + random.integers(3, size=3000)) % 40]}
    )
    orders["at"] = np.datetime64("2020-01-01T00:00:00") + random.integers(200 * 86400, size=3000)
    dates = pd.date_range("2020-03-01", periods=4, freq="30D")
    labels = pd.DataFrame({"id": np.tile(np.arange(150), 4), "date": dates.repeat(150)})
    labels["rich"] = labels.id.map(prices[orders["product"]].groupby(buyers).mean() > prices.mean())
    for name, table in {
        "orders": orders,
        "labels": labels,
        "products": prices.rename_axis("id").reset_index(),
    }.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    source = {
        "edges": {"path": tmp_path / "orders.csv", "source_type": "customer", "target_type": "product"},
        "nodes": {"product": {"features": tmp_path / "products.csv"}},
        "labelled_type": "customer",
        "labels": {"path": tmp_path / "labels.csv", "time": "date"},
    }
    workdir, scored = run(tmp_path / "run", source), []
    monkeypatch.setattr(forecasts, "SAMPLE_ROWS", 60)
    monkeypatch.setattr(
        forecasts,
        "Explainer",
        lambda scorer, rows: scored.append(scorer.store.rows) or Explainer(scorer, rows),
    )
    asked = [(7, "2020-05-01 09:30:01"), (3, "2020-02-01"), (9, "2020-05-01 09:30:01")]
    explanations = hopstream.explain(workdir, asked)
    assert len(scored) == 2 and max(scored) <= 62
    for (node, date), each, printed in zip(asked, explanations, str(explanations).split("\n\n"), strict=True):
        assert printed.startswith(f"{node} as of {date}: rich") and "edges" not in printed
        bought, first = orders["product"][(buyers == node) & (orders["at"] < date)], each.reasons[0]
        said = re.match(r"price of its product neighbours is \w+: ([\d.]+) on average", first.text)
        assert float(said[1]) == pytest.approx(prices[bought].mean(), rel=0.01)
        assert (first.column, first.distance) == ("price", 1) and set() < set(first.nodes) <= set(bought)


def test_a_pair_is_explained_up_to_its_predicted_score(tmp_path):
    random = np.random.default_rng(0)
    sources = random.integers(150, size=600)
    edges = np.column_stack([sources, (sources + random.integers(1, 12, 600)) % 150])
    workdir = run(tmp_path, {"edges": edges, "labels": {"kind": "links"}})
    model = hopstream.load(workdir)
    pairs = [(5, model.predict(nodes=[5], top=1).other_id.item()), (5, 80), tuple(edges[0])]
    best, far, known = explanations = hopstream.explain(workdir, pairs)
    for each, score in zip(explanations, model.predict(nodes=pairs).score, strict=True):
        assert sum(reason.effect for reason in each.reasons) + each.rest == pytest.approx(
            score - each.average
        )
    assert best.reasons[0].effect > 0 > far.reasons[0].effect and far.row == {"node_id": 5, "other_id": 80}
    assert known.reasons[0].text == "the two are linked already"
    assert "candidate" not in str(explanations) + str(hopstream.explain(workdir))
    linked = np.zeros((150, 150), int)
    linked[*edges.T] = linked[*edges.T[::-1]] = 1
    common = np.flatnonzero(linked[5] & linked[pairs[0][1]])
    reasons = {each.text.partition(",")[0]: each.nodes for each in best.reasons}
    named = reasons[f"number of common neighbours is {len(common)}"]
    assert set(named) <= set(common) and len(named) == min(5, len(common)) > 0
    through = reasons[f"number of paths of 3 edges is {(linked @ linked @ linked)[pairs[0]]}"]
    assert through and linked[5, through].all() and (linked @ linked)[through, pairs[0][1]].all()
    assert [each.text for each in hopstream.explain(workdir, [5, 5])[0].reasons] == [
        "no node is linked with itself"
    ]
    assert "Give two ids for each" in cli("explain", workdir, 5, status=2)


def test_a_node_is_explained_from_its_surroundings_and_not_the_graph(tmp_path):
    random, nodes = np.random.default_rng(0), 300_000
    features = random.normal(size=(nodes, 2)).astype(np.float32)
    labels = np.where(np.arange(nodes) % 100, np.nan, features[:, 0] > 0)
    source = {"edges": random.integers(nodes, size=(3 * nodes, 2)), "features": features, "labels": labels}
    workdir = run(tmp_path, source, {"model": "sgc", "epochs": 2}, hops=2, method="plain")
    model, read = hopstream.load(workdir), psutil.Process().io_counters
    hopstream.explain(workdir, 0)  # so that no import is counted
    before = read().read_chars
    table = model.explain(nodes // 2)
    assert set(table.distance[table.nodes.map(len) > 0]) == {1, 2}
    assert read().read_chars - before < 0.1 * folder_bytes(workdir / "graph")
