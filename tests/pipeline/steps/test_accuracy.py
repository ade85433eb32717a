"""The presets of the public graphs, and the scripts behind `make reproduce` and `make experiments`."""

import json
import sys

import numpy as np
import pytest
import yaml

from benchmarks.experiments import __main__ as experiments
from benchmarks.reproduce import __main__ as reproduce
from benchmarks.reproduce.scoring import Scorer
from benchmarks.reproduce_search import CHOSEN
from hopstream.config.loading import load_settings


@pytest.mark.parametrize("graph", reproduce.GRAPHS)
def test_every_cell_has_valid_settings_and_the_preset_is_the_one_with_npa(graph):
    preset = load_settings(graph)
    assert preset.source.dataset == graph
    cells = {
        (c.model, c.variant): load_settings(None, [{"workdir": "run"}, c.settings])
        for c in reproduce.cells(graph)
    }
    scored = cells["appnp", "end to end"] if graph in reproduce.END_TO_END else cells["sgc", "npa"]
    assert scored.propagate.model_dump(exclude={"keep"}) == preset.propagate.model_dump(exclude={"keep"})
    assert scored.train.model_dump(exclude={"patience"}) == preset.train.model_dump(exclude={"patience"})


def test_the_controls_have_no_hops_or_as_many_as_npa():
    for models in yaml.safe_load(CHOSEN.read_text()).values():
        for cells in models.values():
            assert cells["no graph"]["propagate.hops"] == 0
            assert cells["plain at NPA's depth"]["propagate.method"] == "plain"
            assert cells["plain at NPA's depth"]["propagate.hops"] == cells["npa"]["propagate.hops"]


@pytest.mark.parametrize(("difference", "word"), [(-0.51, "**miss**"), (-0.5, "within"), (0.51, "above")])
def test_a_miss_is_called_a_miss(difference, word):
    assert reproduce.verdict(difference, 0.5) == word


def test_sign_learns_from_few_labels_untuned(real_data, tmp_path):
    scorer = Scorer(real_data, tmp_path, tmp_path / "journal.jsonl")
    assert scorer.valid("cora", {"train.model": "sign", "train.epochs": 100}, 1)[0] > 70


def test_reproduce_writes_its_tables_and_resumes(real_data, tmp_path, monkeypatch):
    words = [
        "reproduce",
        "--data",
        str(real_data),
        "--output",
        str(tmp_path),
        "--graphs",
        "texas",
        "--runs",
        "1",
    ]
    monkeypatch.setattr(sys, "argv", words)
    reproduce.main()
    text = (tmp_path / "accuracy.md").read_text()
    rows = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| texas | sgc")]
    scores = {row[2]: float(row[5].split()[0]) for row in rows}
    assert scores["npa"] > scores["plain"] + 10 and len(scores) == 4

    monkeypatch.setattr(sys, "argv", [*words, "--resume"])
    monkeypatch.delattr(Scorer, "measure")
    reproduce.main()
    assert (tmp_path / "accuracy.md").read_text() == text


def test_experiments_write_their_tables_and_plots(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(experiments, "DEPTHS", (1, 2))
    monkeypatch.setattr(experiments, "SPARSITY", {"edges": ("Edges dropped (%)", (90,))})
    monkeypatch.setattr(experiments, "ABLATIONS", {"NPA": experiments.ABLATIONS["NPA"]})
    scorer = Scorer(real_data, tmp_path, tmp_path / "journal.jsonl")
    text = experiments.run_studies(scorer, ["cora"], 1, 1, tmp_path)
    whole, *_, thinned = (json.loads(line)["scores"][0] for line in scorer.journal.read_text().splitlines())
    assert whole == pytest.approx(83.0, abs=0.5) and 55 < thinned < 75
    assert f"| NPA | {whole:.2f} ± 0.00 | 83.0 |" in text
    assert {path.name for path in tmp_path.glob("*.png")} == {"depth.png", "sparsity.png"}


def test_thinning_keeps_the_share_and_the_classes_asked_for():
    whole = {"features": np.ones((100, 100)), "train": np.arange(60), "labels": np.arange(100) % 3}
    random = np.random.default_rng(0)
    assert experiments.thinned(whole, "features", 90, random)[1].mean() == pytest.approx(0.1, abs=0.01)
    name, train = experiments.thinned(whole, "labels", 4, random)
    assert name == "train" and train.max() < 60
    assert np.bincount(whole["labels"][train]).tolist() == [4, 4, 4]
