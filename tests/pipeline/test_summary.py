"""What a user who sets nothing gets, and the account of it. All data is generated."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import hopstream
from hopstream.storage.store import HopStore
from support.command_line import cli
from support.jobs import arguments, write_graph

NODES = 1500
BRIEF = {"effort": "quick", "epochs": 3}


def accounts(folder, names=("fraud", "ok"), share=0.06):
    """Random edges, and a rare class that only the product of two columns shows."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(NODES, 3)), columns=["a", "b", "c"])
    risk = table.a * table.b + random.normal(size=NODES) / 3
    table["verdict"] = np.where(risk > risk.quantile(1 - share), *names)
    table.rename_axis("id").to_csv(folder / "accounts.csv")
    np.save(folder / "edges.npy", random.integers(NODES, size=(4 * NODES, 2)))
    labels = {"path": folder / "accounts.csv", "column": "verdict"}
    return table, {"edges": folder / "edges.npy", "features": folder / "accounts.csv", "labels": labels}


def rows_of(result, split):
    return HopStore(result.store).array(f"split/{split}").read_rows()


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud")
    table, source = accounts(folder)
    return table, hopstream.run(workdir=folder / "my run", source=source, train=BRIEF, progress=False)


def test_the_summary_gives_what_the_predictions_score(fraud, tmp_path):
    table, result = fraud
    test = rows_of(result, "test")
    scores = pd.read_csv(hopstream.predict(result.workdir, tmp_path / "p.csv", progress=False))
    truth, likely = table.verdict[test] == "fraud", scores.probability_fraud[test]
    opening, heading, model, _, constant, highest, following = result.summary.splitlines()
    assert opening == (
        "Predicting verdict (6.0% fraud) for 1,500 nodes. Random split: 900 train, 300 valid, 300 test."
    )
    assert heading.split() == ["test", "average", "precision"]
    assert model.split()[:4] == [
        "This",
        "model",
        "(auto)",
        f"{100 * average_precision_score(truth, likely):.1f}",
    ]
    assert constant.split() == ["Always", "the", "same", "answer", "6.0"]
    assert highest == f"Of the 20 highest scores, {truth[likely.nlargest(20).index].sum()} are right."
    assert following == f"Next: hopstream predict '{result.workdir}' --output scores.csv"


def test_random_edges_add_no_more_than_noise_to_trees(fraud):
    metrics = fraud[1].metrics
    without, linear = (metrics["baselines"][name]["test"] for name in ("no_graph", "linear"))
    assert without > 0.6 and without > linear + 0.3
    assert abs(metrics["test"]["mean"] - without) < metrics["summary"]["standard_error"]


def test_the_report_opens_with_the_same_lines(fraud):
    page = hopstream.report(fraud[1].workdir).read_text()
    assert html.unescape(re.search(r"<main>\s*<pre[^>]*>(.*?)</pre>", page, re.DOTALL)[1]) == fraud[1].summary


@pytest.mark.parametrize("model", ["sgc", "lightgbm"])
@pytest.mark.parametrize("names", [("fraud", "ok"), ("yes", "no")])
def test_every_model_is_scored_on_the_rare_class_beside_trees(tmp_path, model, names):
    train = {"model": model, "epochs": 10}
    metrics = hopstream.run(
        workdir=tmp_path / "run", source=accounts(tmp_path, names)[1], train=train
    ).metrics
    assert metrics["metric"] == "average_precision"
    assert metrics["baselines"]["majority"]["test"] == pytest.approx(0.06)
    assert metrics["baselines"]["no_graph"]["test"] > 0.6


def test_a_class_too_rare_for_the_test_split_is_not_ranked(tmp_path):
    source = write_graph(tmp_path, classes=2)
    np.save(source["labels"], np.arange(120) < 2)
    metrics = hopstream.run(
        workdir=tmp_path / "run", source=source, train={"model": "sgc", "epochs": 2}
    ).metrics
    assert metrics["metric"] == "f1"


def test_the_standard_error_of_an_accuracy_is_that_of_a_share(tmp_path):
    source = write_graph(tmp_path, nodes=3000, edges=9000)
    metrics = hopstream.run(
        workdir=tmp_path / "run", source=source, train={"model": "sgc", "epochs": 5}
    ).metrics
    share = metrics["test"]["mean"]
    assert metrics["summary"]["standard_error"] == pytest.approx((share * (1 - share) / 600) ** 0.5, rel=0.2)


@pytest.mark.parametrize("train", [BRIEF, {"model": "sgc", "epochs": 5}], ids=["auto", "sgc"])
def test_features_filled_in_from_neighbours_are_not_a_nodes_own(tmp_path, train):
    random = np.random.default_rng(0)
    buyer = random.integers(400, size=3000)
    source = {
        "edges": {
            "path": np.column_stack([buyer, 3 * random.integers(20, size=3000) + buyer % 3]),
            "source_type": "customer",
            "target_type": "product",
        },
        "nodes": {"product": {"features": np.eye(3)[np.arange(60) % 3]}},
        "labelled_type": "customer",
        "labels": np.arange(400) % 3,
    }
    metrics = hopstream.run(workdir=tmp_path / "run", source=source, train=train).metrics
    assert metrics["baselines"]["no_graph"] == metrics["baselines"]["majority"]
    assert all(each["uses_graph"] for each in metrics.get("candidates", ()))


def test_a_graph_without_features_scores_the_constant_without_its_edges(tmp_path):
    source = write_graph(tmp_path)
    del source["features"]
    metrics = hopstream.run(workdir=tmp_path / "run", source=source, train=BRIEF).metrics
    assert metrics["baselines"]["no_graph"] == metrics["baselines"]["majority"]


def test_amounts_are_summed_up_in_their_own_unit(tmp_path):
    source = write_graph(tmp_path)
    source["labels"] = {"path": 1000 * np.load(source["features"])[:, 0], "kind": "number"}
    result = hopstream.run(workdir=tmp_path / "run", source=source, train={"model": "sgc", "epochs": 5})
    assert "(an amount)" in result.summary and "test R²" in result.summary
    assert f"off by {result.metrics['metrics']['test']['mae']:,.0f}." in result.summary


def test_python_and_the_command_line_print_the_summary_and_experts_ask_for_more(tmp_path, capsys):
    source = write_graph(tmp_path)
    words = arguments(source, workdir=tmp_path / "run", **{f"train.{key}": BRIEF[key] for key in BRIEF})
    messages = cli("run", *words)
    printed = capsys.readouterr().out
    result = hopstream.run(workdir=tmp_path / "run", source=source, train=BRIEF)
    assert printed == capsys.readouterr().out == result.summary + "\n"
    assert result.metrics["model"] == "auto" and "σ" not in messages and "Candidate" not in messages


def test_a_run_that_trains_nothing_makes_only_the_default_series(tmp_path):
    source = write_graph(tmp_path)
    stopped = hopstream.run(workdir=tmp_path / "stopped", source=source, until="propagate")
    del source["labels"]
    unlabelled = hopstream.run(workdir=tmp_path / "unlabelled", source=source)
    assert not HopStore(stopped.store).schema.series and not HopStore(unlabelled.store).schema.series
    assert {stage["state"] for stage in hopstream.status(unlabelled.workdir)["stages"]} == {"finished"}


def test_the_version_is_printed(capsys):
    cli("--version")
    assert capsys.readouterr().out == f"hopstream {hopstream.__version__}\n"
