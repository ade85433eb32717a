"""`predict` with new files."""

import shutil

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.storage.errors import InputError
from support.command_line import cli
from support.jobs import SGC, file_identities, save, write_graph

NODES = 600
RANDOM = np.random.default_rng(0)
GROUP = np.arange(NODES) % 2
IDS = np.array([f"c{node}" for node in range(NODES)])
CUSTOMERS = pd.DataFrame(
    {
        "customer": IDS,
        "plan": RANDOM.choice(["basic", "plus", "pro"], NODES),
        "opened": (pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(NODES), "D")).strftime("%d/%m/%Y"),
        "spend": RANDOM.lognormal(4 + GROUP, 1.5).round(2),
        "visits": RANDOM.poisson(9, NODES),
        "churn": np.array(["no", "yes"])[GROUP],
    }
)
SOURCES = np.arange(NODES).repeat(3)
TARGETS = (SOURCES + 2 * RANDOM.integers(1, 200, len(SOURCES))) % NODES
CALLS = pd.DataFrame({"minutes": 1, "caller": IDS[SOURCES], "callee": IDS[TARGETS]})
MODELS = {
    "sgc": SGC,
    "auto": {"model": "auto", "effort": "quick", "epochs": 2},
    "gamlp": {"model": "gamlp", "epochs": 3, "hidden": 8},
    "smoothed": {"model": "mlp", "epochs": 3, "smooth": True},
    "appnp": {"model": "appnp", "epochs": 3},
}


def write_tables(folder, customers=CUSTOMERS, calls=CALLS):
    folder.mkdir(exist_ok=True)
    customers.to_csv(folder / "customers.csv", index=False)
    calls.to_csv(folder / "calls.csv", index=False)
    return {"edges": folder / "calls.csv", "features": folder / "customers.csv"}


def train(folder, model="sgc", **propagate):
    files = write_tables(folder / "old")
    source = {
        "edges": {"path": files["edges"], "source": "caller", "target": "callee", "weight": "none"},
        "features": {"path": files["features"], "id": "customer", "vectorize": True},
        "labels": {"path": files["features"], "column": "churn"},
    }
    settings = {"train": MODELS[model], "propagate": {"hops": 2, **propagate}, "resources": {"device": "cpu"}}
    return hopstream.run(workdir=folder / "run", source=source, progress=False, **settings).workdir


def scores(workdir, **options):
    output = hopstream.predict(workdir, workdir.parent / "scores.csv", progress=False, **options)
    return pd.read_csv(output, index_col="node_id")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"))


@pytest.mark.parametrize("model", MODELS)
def test_the_same_graph_saved_otherwise_gets_the_same_scores(tmp_path, model, caplog):
    workdir = train(tmp_path, model)
    expected, results = scores(workdir), [workdir / name for name in ("hops.zarr", "models", "graph")]
    before = [file_identities(folder) for folder in results], (workdir / "metrics.json").read_bytes()
    shutil.rmtree(tmp_path / "old")
    shuffled = CUSTOMERS.drop(columns="churn").iloc[::-1, ::-1].assign(note="new")
    caplog.clear()
    found = scores(workdir, source=write_tables(tmp_path / "new", shuffled, CALLS.iloc[::-1, ::-1]))
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert before == (
        [file_identities(folder) for folder in results],
        (workdir / "metrics.json").read_bytes(),
    )
    assert "drifted" not in caplog.text and hopstream.verify(workdir) == []


def test_training_labels_follow_their_ids_among_new_nodes(tmp_path):
    workdir = train(tmp_path, "gamlp")
    newcomers = CUSTOMERS[:50].assign(customer=[f"a{node}" for node in range(50)], plan="unseen", churn=None)
    found = scores(workdir, source=write_tables(tmp_path / "new", pd.concat([newcomers, CUSTOMERS])))
    assert len(found) == NODES + 50
    pd.testing.assert_frame_equal(found.loc[sorted(IDS)], scores(workdir), atol=1e-5)


@pytest.mark.parametrize("model", ["gamlp", "smoothed"])
def test_newer_labels_are_propagated_if_they_are_new_or_changed(tmp_path, model):
    workdir = train(tmp_path, model)
    before, labels = scores(workdir), CUSTOMERS[["customer", "churn"]]
    pd.testing.assert_frame_equal(scores(workdir, source={"labels": labels[::-1]}), before, check_exact=True)
    after = scores(workdir, source={"labels": labels[GROUP == 0].assign(churn="yes")})
    changed = IDS[GROUP == 0]
    assert (after.probability_yes - before.probability_yes)[changed].mean() > 0.01
    with pytest.raises(InputError, match="the class 'maybe', which the model was not trained on"):
        scores(workdir, source={"labels": labels[:3].assign(churn="maybe")})


def test_the_command_takes_one_new_file_and_leaves_the_run_current(trained, tmp_path, caplog):
    files = write_tables(tmp_path, calls=CALLS[100:])
    caplog.set_level("INFO")
    cli("predict", trained, f"source.edges={files['edges']}", "--output", tmp_path / "new.csv")
    assert "as in training" in caplog.text and len(pd.read_csv(tmp_path / "new.csv")) == NODES
    assert {stage["state"] for stage in hopstream.status(trained)["stages"]} == {"finished"}
    assert "Leave out" in cli(
        "predict", trained, "propagate.hops=5", "--output", tmp_path / "new.csv", status=2
    )


def test_dates_keep_the_order_that_they_had_in_training(trained):
    unclear = CUSTOMERS[CUSTOMERS.opened.str[:2] <= "12"]
    calls = CALLS[CALLS.caller.isin(unclear.customer) & CALLS.callee.isin(unclear.customer)]
    plain = unclear.assign(opened=pd.to_datetime(unclear.opened, dayfirst=True))
    found, expected = (
        scores(trained, source={"edges": calls, "features": each}) for each in (unclear, plain)
    )
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize("propagate", [{}, {"keep": "splits", "normalize": "l2"}])
def test_drift_is_reported_by_column(tmp_path, caplog, propagate):
    workdir = train(tmp_path, **propagate)
    changed = CUSTOMERS.assign(spend=100 * CUSTOMERS.spend, plan=np.where(GROUP, "gold", CUSTOMERS.plan))
    scores(workdir, source={"features": changed, "edges": CALLS[::4]})
    warnings = "\n".join(message for message in caplog.messages if "drifted" in message)
    assert "'spend' has drifted: its values are much higher" in warnings
    assert "'plan' has drifted: the share of values that were rare or unseen is 50%" in warnings
    assert "much sparser" in warnings and "visits" not in warnings and "opened" not in warnings


def test_a_column_that_is_gone_or_in_words_is_refused(trained):
    with pytest.raises(InputError, match="no columns called 'spend', a feature of the trained model"):
        scores(trained, source={"features": CUSTOMERS.drop(columns="spend")})
    with pytest.raises(InputError, match="column 'visits': 'many' is not a number"):
        scores(trained, source={"features": CUSTOMERS.assign(visits="many")})


def test_arrays_are_scaled_and_reduced_as_in_training(tmp_path):
    source = write_graph(tmp_path / "old")
    features = {"path": source["features"], "standardize": True, "reduce": 3}
    workdir = hopstream.run(
        workdir=tmp_path / "run", source=source | {"features": features}, train=SGC, progress=False
    ).workdir
    grown = np.vstack([np.load(source["features"]), np.full((40, 6), 9, np.float32)])
    found = scores(workdir, source=save(tmp_path / "new", features=grown))
    pd.testing.assert_frame_equal(found[:120], scores(workdir), atol=1e-5)


def test_the_report_names_the_original_columns(trained):
    page = hopstream.report(trained).read_text(encoding="utf-8")
    assert all(
        f'>{name}</th><td class="text">{kind}<' in page
        for name, kind in (("plan", "category"), ("opened", "date"))
    )
