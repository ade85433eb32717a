import csv
import json
import re
import shutil
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.reporting import charts, edges, findings, models, page
from hopstream.reporting.hops import hop_statistics
from hopstream.reporting.report_data import find_report_data
from hopstream.reporting.series import series_in_words
from hopstream.stages.propagation.engine import hop as hop_module
from hopstream.stages.settings import SeriesSettings
from hopstream.storage.errors import InputError
from hopstream.storage.workdir import Workdir
from hopstream.training.fitting.baselines import NAMES as BASELINES

NODES = 240
NAMES = np.array(["<script>alert(1)</script>", r"$\nosuch{$ & co", "{{ 7*7 }} 猫"])
TRAIN = {"model": "sgc", "epochs": 8, "lr": 0.1}


class Page(HTMLParser):
    """The report of a workdir. Every page is checked for broken figures and for uses of the network."""

    def __init__(self, workdir):
        super().__init__()
        self.tags, self.words, self.rows = Counter(), [], []
        self.html = hopstream.report(workdir).read_text(encoding="utf-8")
        self.feed(self.html)
        self.text = " ".join(" ".join(self.words).split())
        assert not re.search(r"\b(nan|inf|None)\b|mathdefault|<code>", self.text)
        assert not self.tags.keys() & {"script", "link", "img", "iframe", "image"}
        assert not re.search(r"url\((?!#)|@import", self.html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        assert all(value.startswith("#") for name, value in attributes if name.endswith(("href", "src")))
        if tag in ("tr", "p", "h3"):
            self.rows.append([])

    def handle_data(self, data):
        self.words.append(data)
        if self.rows and data.strip():
            self.rows[-1].append(data.strip())

    def __contains__(self, words):
        return words in self.text


def toy_source(nodes=NODES, classes=3, links=700):
    random = np.random.default_rng(0)
    labels = np.arange(nodes) % classes
    pairs = random.integers(nodes, size=(links, 2))
    alike = random.random(links) < 0.6
    pairs[alike, 1] += labels[pairs[alike, 0]] - labels[pairs[alike, 1]]
    features = random.normal(size=(classes, 6))[labels] + 1.5 * random.normal(size=(nodes, 6))
    return {"edges": pairs, "features": features.astype(np.float32), "labels": labels}


def run(workdir, source=None, until="propagate", train=TRAIN, **propagate):
    source = source or toy_source()
    hopstream.run(
        until=until, progress=False, workdir=workdir, source=source, propagate=propagate, train=train
    )
    return workdir


def named_source():
    source = toy_source()
    return source | {"labels": NAMES[source["labels"]]}


@pytest.fixture(autouse=True)
def without_drawing(request, monkeypatch):
    """Charts are still built, but laying them out is most of a page's time."""
    if "drawn" not in request.node.name:
        monkeypatch.setattr(charts.Figure, "savefig", lambda self, file, **_: file.write("<svg></svg>"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "<b>&$x"
    return run(folder, named_source(), "train", TRAIN | {"runs": 2}, sigma=1.5)


def test_a_whole_page_is_drawn_and_keeps_text_as_text(trained):
    report = Page(trained)
    assert report.tags["svg"] == 12 and report.tags["text"] > 50 and not report.tags["b"]
    assert all(name in report for name in [*NAMES, "<b>&$x", "propagate.sigma 1.5", "all 240 nodes"])
    assert re.search(r"train.weight_decay 0\.0*\d{1,6} ", report.text)
    assert "not finished" not in report and "tells near neighbours from far ones" in report
    assert "Attention favours edges within a class" in report and "T = 10 gates all nodes about" in report
    stages = {row[0]: row for row in report.rows if row}
    measured = json.loads((trained / "workdir.json").read_text())["measured"]
    assert stages["hop 2"][3] == f"{measured['hop 2']['memory'] / 2**20:.0f} MiB"


def test_text_is_drawn_as_it_is():
    assert r"$\nosuch$ &lt;b&gt;" in charts.spread([1], np.arange(5.0)[None], r"$\nosuch$ <b>")


def test_scores_by_class_and_degree_match_the_predictions(trained, tmp_path):
    with hopstream.predict(trained, tmp_path / "out.csv", progress=False).open(encoding="utf-8-sig") as file:
        predicted = np.array([row["prediction"] for row in csv.DictReader(file)])
    source, test = named_source(), zarr.open_array(trained / "hops.zarr/split/test", mode="r")[:]
    joined = np.zeros((NODES, NODES), bool)
    joined[tuple(source["edges"].T)] = True
    degrees = ((joined | joined.T) & ~np.eye(NODES, dtype=bool)).sum(axis=1)[test]
    right, rows = (predicted == source["labels"])[test], Page(trained).rows
    groups = {name: source["labels"][test] == name for name in NAMES}
    groups |= {"2–3": (degrees >= 2) & (degrees <= 3), "4–7": (degrees >= 4) & (degrees <= 7)}
    for name, members in groups.items():
        assert [name, str(members.sum()), f"{right[members].mean():.1%}"] in rows


def test_statistics_match_the_stored_hops(tmp_path):
    store = zarr.open_group(run(tmp_path, method="plain", hops=6) / "hops.zarr", mode="r")
    hops = np.array([store[f"hop_{hop}"][:] for hop in range(7)], float)
    norms = np.linalg.norm(hops, axis=2)
    cosines = (hops[1:] * hops[:-1]).sum(axis=2) / norms[1:] / norms[:-1]
    first = np.vstack([cosines >= 0.95, np.ones(NODES, bool)]).argmax(axis=0)
    found = hop_statistics(find_report_data(Workdir(tmp_path), None))
    assert found.first_over_smoothed.tolist() == np.bincount(first, minlength=7).tolist()
    for spread, values, error in (
        (found.norms, norms[1:], {"rel": 0.06}),
        (found.cosines, cosines, {"abs": 0.003}),
    ):
        exact = np.percentile(values, edges.PERCENTILES, axis=1, method="inverted_cdf").T
        assert spread == pytest.approx(exact, **error)
    report = Page(tmp_path)
    assert (
        "σ plays no part" in report and "Attention factors" not in report and "Edge Weight Margin" in report
    )


def test_gates_follow_from_the_cosines(tmp_path):
    found = hop_statistics(find_report_data(Workdir(run(tmp_path, temperature=0.5)), None))
    assert found.gates == pytest.approx(np.sort(1 / (1 + np.exp(-(1 - 2 * found.cosines) / 0.5))))
    assert "T = 0.5 holds back the nodes that are already smooth" in Page(tmp_path)


@pytest.mark.parametrize(
    ("sigma", "words"),
    [(50, "is so large that every neighbour counts alike"), (0.01, "is so small that the graph is ignored")],
)
def test_extreme_sigmas_are_drawn_and_named_and_the_remedy_works(tmp_path, sigma, words):
    report = Page(run(tmp_path, sigma=sigma))
    assert f"σ = {sigma} {words}" in report
    ignored = sigma < 1
    assert ("round to 0. It uses" in report) == ignored
    assert all((part in report) != ignored for part in ("T = 10 gates", "with attention"))
    for remedy in re.search(r"propagate.sigma from (\S+) to (\S+),", report.text).groups():
        workdir = Workdir(run(tmp_path, sigma=float(remedy)))
        assert 0.3 < edges.study_edges(find_report_data(workdir, None))[0].factors[0, 2] < 0.9


@pytest.mark.parametrize(
    ("change", "propagate", "words"),
    [
        ({"labels": None}, {}, "no labels, so nothing was trained"),
        ({}, {"hops": 0}, "Nothing was propagated"),
        (
            {},
            {"hops": 1, "residual": 0.5, "similarity": "cosine", "dtype": "float16"},
            "This run has no gate",
        ),
        ({}, {"local_attention": False}, "Local attention is off"),
        ({}, {"hops": 40, "sigma": 2}, "Measured at 24 of the 40 hops"),
        ({"features": np.zeros((NODES, 2), np.float32)}, {}, "has nothing to work on"),
        ({"edges": np.array([[0, 0], [1, 1], [2, 2]])}, {}, "No edge joins two labelled nodes"),
        ({"edges": np.array([[0, 3], [1, 4], [2, 5]])}, {}, "the labelled edges lack one kind"),
    ],
)
def test_other_kinds_of_run(tmp_path, change, propagate, words):
    assert words in Page(run(tmp_path, toy_source() | change, **propagate))


def test_samples_are_bounded_and_say_so(trained, monkeypatch):
    monkeypatch.setattr(edges, "MOST_EDGES", 100)
    monkeypatch.setattr(models, "MOST_SCORED_ROWS", 30)
    report = Page(trained)
    assert 80 < int(re.search(r"a seeded sample of (\d+) edges", report.text)[1]) <= 100
    assert "on 30 labelled test nodes, a seeded sample of the 48" in report


def test_pruned_hops_are_drawn_and_survive_cleaning(tmp_path):
    source = toy_source(nodes=3000, links=3000)
    kept = np.unique(source["edges"][:45])
    source["splits"] = {"train": kept[::3], "valid": kept[1::3], "test": kept[2::3]}
    before = Page(run(tmp_path, source, "train", keep="splits", hops=3, sigma=2))
    assert "pruned hops are shaded" in before and "between labelled kept nodes" in before
    assert "Accuracy by degree Neighbours" in before
    assert hopstream.clean(tmp_path) > 0
    after = Page(tmp_path)
    assert after.text[after.text.index("Size Nodes") :] == before.text[before.text.index("Size Nodes") :]


def test_multi_label_scores_are_f1(tmp_path):
    source = toy_source()
    source["labels"] = (source["features"][:, :4] > 0).astype(np.int8)
    run(tmp_path, source, "train", TRAIN | {"calibrate": True})
    report, store = Page(tmp_path), zarr.open_group(tmp_path / "hops.zarr", mode="r")
    test = store["split/test"][:]
    hopstream.predict(tmp_path, tmp_path / "out.zarr", progress=False)
    predicted = zarr.open_group(tmp_path / "out.zarr", mode="r")["prediction"][:][test, 2]
    actual = source["labels"][test, 2]
    f1 = 2 * (actual * predicted).sum() / (actual.sum() + predicted.sum())
    assert ["2", str(actual.sum()), f"{f1:.1%}"] in report.rows
    assert "pooled over 192 pairs of a test node and a task" in report and "thresholds range from" in report
    assert "F1 by degree" in report and "share at least half of their labels" in report


def test_a_model_that_needs_the_graph_with_many_classes(tmp_path):
    report = Page(run(tmp_path, toy_source(nodes=1200, classes=120), "train", TRAIN | {"model": "appnp"}))
    assert sum(len(row) == 3 and row[1] == "2" and row[0].isdigit() for row in report.rows) == 120


def test_baselines_and_metrics_are_those_saved(trained):
    report, metrics = Page(trained), json.loads((trained / "metrics.json").read_text())
    linear, every = metrics["baselines"]["linear"], metrics["metrics"]
    (row,) = (row for row in report.rows if row[:1] == ["A linear model without the graph"])
    assert row[-2:] == [f"{linear['valid']:.1%}", f"{linear['test']:.1%}"]
    assert ["roc_auc", f"{every['valid']['roc_auc']:.1%}", f"{every['test']['roc_auc']:.1%}"] in report.rows
    assert "pooled over 144 pairs of a test node and a class" in report and "are not calibrated" in report


def test_a_baseline_that_wins_is_the_first_finding(tmp_path):
    source = toy_source()
    source["labels"] = (source["features"][:, 0] > 0).astype(int)  # which propagation blurs
    report = Page(run(tmp_path, source, "train", method="plain", hops=8))
    assert re.search(r'class="finding warning"><h3>(.*?)<', report.html)[1] == "A baseline beats sgc"
    assert "without the graph wins" in report and "Try train.model=auto" in report


@pytest.mark.parametrize("winner", [*BASELINES, None])
def test_auto_is_not_told_to_try_auto_and_a_tie_is_no_win(winner):
    baselines = {name: {"valid": 0.6 if name == winner else 0.5} for name in BASELINES}
    metrics = {"model": "sgc", "metric": "f1", "valid": {"mean": 0.5}, "baselines": baselines}
    mixture = metrics | {"model": "auto", "candidates": []}
    assert findings.judge_baselines(mixture) is None
    finding = findings.judge_baselines(metrics)
    if winner is None:
        assert finding is None
    else:
        assert f"{BASELINES[winner]} scores 60.0 and beats sgc, which scores 50.0." in finding.text


def test_auto_shows_its_candidates_and_what_it_relies_on(tmp_path):
    source = toy_source(classes=2)
    source["labels"] = NAMES[1 - source["labels"]]
    report = Page(run(tmp_path, source, "train", {"model": "auto", "effort": "quick"}, sigma=0.01))
    metrics, rows = json.loads((tmp_path / "metrics.json").read_text()), [row for row in report.rows if row]
    for each in metrics["candidates"]:
        weight = f"{each['weight']:.1%}" if each["weight"] else "–"
        assert [each["name"], "yes" if each["uses_graph"] else "no", f"{each['valid']:.1%}", weight] in rows
    assert "What auto goes by" in report and f"moves the probability of {NAMES[0]}" in report
    assert f"{NAMES[0]} is predicted from a probability" in report
    assert "Default series: σ = 0.01 is so small" in report and "Try propagate.sigma" not in report
    assert "Accuracy by class" in report and "Training loss" not in report


def test_a_graph_without_features(tmp_path):
    source = toy_source() | {"features": None}
    report = Page(run(tmp_path, source, "train", {"model": "auto", "effort": "quick"}))
    assert "The graph has no features" in report and "of a column of ones" in report
    assert "Check the features" not in report and "Most nodes are over-smoothed" not in report
    assert "Label propagation" in report and "Accuracy by class" in report


def test_lightgbm_stays_current_when_the_store_gains_a_series(tmp_path):
    train, series = {"model": "lightgbm", "epochs": 5, "smooth": True}, {"known": {"of": "labels"}}
    run(tmp_path, until="train", train=train, series=series)
    report = Page(run(tmp_path, train=train, series=series | {"later": {"of": "degrees", "hops": 1}}))
    assert ["later", "Neighbour means of the degrees and feature norms", "0, 1", "3"] in report.rows
    assert "About lightgbm" not in report and "Accuracy by class" in report
    assert "Correct and Smooth" in report and "Calibration of lightgbm" in report


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sigma": 2}, "NPA (σ = 2, T = 10) of the features"),
        ({"similarity": "cosine", "residual": 0.5}, "NPA of the features"),
        ({"method": "plain", "components": 8}, "Plain propagation (r = 0.5) of principal components"),
        (
            {"method": "plain", "r": 0, "self_loops": "none", "direction": "in"},
            "Neighbour means of the features, along incoming edges only",
        ),
        (
            {"method": "sample", "of": "labels"},
            "Up to 8 sampled neighbours side by side, from the training labels (masked",
        ),
    ],
)
def test_a_series_is_described_by_its_settings(settings, words):
    named = {"auto-degrees": SeriesSettings(**settings).model_dump(mode="json")}
    assert series_in_words({}, named, 100, False)["auto-degrees"].startswith(words)


def test_an_interrupted_run_shows_the_hops_so_far(tmp_path, monkeypatch):
    compute = hop_module.compute_hop

    def interrupted(hop, runtime):
        if hop.title == "hop 3":
            raise KeyboardInterrupt
        compute(hop, runtime)

    assert "Degree distribution" in Page(run(tmp_path, until="graph"))
    monkeypatch.setattr(hop_module, "compute_hop", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, hops=5, sigma=50)
    report = Page(tmp_path)
    for words in ("not finished", "Hops so far 2", "hop 3 interrupted", "every neighbour counts alike"):
        assert words in report


def test_a_model_older_than_the_hops_is_not_scored_on_them(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "copy")
    report = Page(run(tmp_path / "copy", named_source(), sigma=3))
    assert "older than the hops" in report and "Training loss of sgc" in report
    assert "Accuracy by class" not in report and "Test accuracy, sgc" not in report


def test_training_on_a_store_from_elsewhere(trained, tmp_path):
    hopstream.train(trained / "hops.zarr", workdir=tmp_path / "beside", train=TRAIN, progress=False)
    report = Page(tmp_path / "beside")
    assert "only trained" in report and "Accuracy by degree Neighbours" in report

    shutil.copytree(trained / "hops.zarr", tmp_path / "bare.zarr")
    hopstream.train(tmp_path / "bare.zarr", workdir=tmp_path / "apart", train=TRAIN, progress=False)
    report = Page(tmp_path / "apart")
    assert "edges are not at hand" in report and "Accuracy by class" in report and "Row norms" in report

    shutil.rmtree(tmp_path / "bare.zarr")
    report = Page(tmp_path / "apart")
    assert "does not exist" in report and "Training loss of sgc" in report


def test_damage_is_named_and_the_rest_is_shown(trained, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "copy")
    (copy / "hops.zarr/hop_1/c/0/0").write_bytes(b"short")
    (copy / "models/sgc/history.json").write_text("{")
    report = Page(copy)
    assert "has 5 bytes" in report and "model folder sgc is damaged" in report and "Row norms" in report


def test_a_busy_workdir_is_refused_and_an_empty_one_is_not(tmp_path):
    with Workdir.locked(tmp_path), pytest.raises(InputError, match="is busy"):
        hopstream.report(tmp_path)
    assert not (tmp_path / "report.html").exists()
    assert "no finished graph" in Page(tmp_path)


@pytest.mark.parametrize(
    ("margin", "words"),
    [(1e-4, "the same as"), (0.115, "11.5% more than"), (-0.2, "20.0% less than"), (4, "5 times as much as")],
)
def test_margins_in_words(margin, words):
    assert findings._against(margin) == words


def test_urls_lose_their_secrets():
    assert page._without_secrets("see https://me:p@ss@host/a.zip?token=1 now") == "see https://host/a.zip now"
