"""A search, new data and the runs of other models make and keep the series that are read."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.stages.propagation.means import Gathering
from hopstream.storage.artefact import fingerprint
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.candidates.member import Member
from hopstream.training.saved.model_folder import load_model
from support import typed
from support.jobs import write_graph
from support.series import series_settings

QUIET = {"resources": {"device": "cpu", "threads": 1}, "progress": False}
AUTO = {"model": "auto", "effort": "quick", "epochs": 2}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return typed.write_arrays(tmp_path_factory.mktemp("typed"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, source):
    workdir = tmp_path_factory.mktemp("auto") / "run"
    return hopstream.run(
        workdir=workdir, source=source, train=AUTO, propagate={"max_paths": 4}, **QUIET
    ).workdir


@pytest.fixture
def workdir(tmp_path, trained):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def means(monkeypatch):
    """How often each hop along a path is computed."""
    counts = Counter()

    def counting(mean):
        def counted(self, source, recipe, *rest):
            counts.update([fingerprint(recipe)] if "path" in recipe else [])
            return mean(self, source, recipe, *rest)

        return counted

    for name in ("mean", "unsaved_mean"):
        monkeypatch.setattr(Gathering, name, counting(getattr(Gathering, name)))
    return counts


def scores(workdir, **options):
    return pd.read_csv(
        hopstream.predict(workdir, workdir.parent / "scores.csv", model="auto", **QUIET, **options)
    )


@pytest.mark.parametrize("search", [["sigma", "temperature", "head"], ["hops", "head"]])
def test_a_search_computes_each_path_once_and_leaves_it_for_the_run(tmp_path, source, means, search):
    job = {"workdir": tmp_path, "source": source, "train": {"model": "sign", "epochs": 1, "hidden": 8}}
    tune = {"trials": 7, "search": search, "max_hops": 2}
    config = hopstream.tune(**job, propagate={"hops": 2}, tune=tune, **QUIET)
    (record,) = tmp_path.glob("tune/*.json")
    assert len({json.dumps(trial["settings"]) for trial in json.loads(record.read_text())["trials"]}) > 4
    hopstream.run(config, progress=False)
    assert len(means) >= len(series_settings(tmp_path)) > 0 and set(means.values()) == {1}


@pytest.mark.parametrize("weights", ["weights", "without_labels"])
def test_new_data_gets_only_the_series_in_the_mixture_unless_it_is_embedded(tmp_path, weights):
    source, view = write_graph(tmp_path), WorkdirView(workdir := tmp_path / "run")
    hopstream.run(workdir=workdir, source=source, train=AUTO, **QUIET)
    arrays, offered = load_model(view).arrays, series_settings(workdir)
    members = [arrays[f"member-{number}"] for number in np.flatnonzero(arrays["mixture"][weights])]
    mixed = {name for each in members for name in Member.from_arrays(each).series} - {"default"}
    new = {"edges": source["edges"]} | ({} if weights == "weights" else {"labels": None})

    found = scores(workdir, source=new)
    assert mixed == series_settings(view.new_data).keys() < offered.keys()

    embedded = scores(workdir, source=new, embeddings=True)
    possible = {name for name, made in offered.items() if weights == "weights" or made["of"] != "labels"}
    assert series_settings(view.new_data).keys() == possible
    pd.testing.assert_frame_equal(found, embedded[found.columns])
    assert found.equals(scores(workdir)) == (weights == "weights")


@pytest.mark.parametrize(
    "run",
    [
        {"until": "propagate"},
        {"until": "propagate", "train": AUTO, "propagate": {"max_paths": 1}},
        {"train": {"model": "sgc", "epochs": 1}},
        {"train": {"model": "sign", "epochs": 1}, "propagate": {"max_paths": 1}},
    ],
    ids=["no training", "no training of the same model", "a model without paths", "a model with fewer paths"],
)
def test_a_saved_model_keeps_its_series_and_paths(workdir, source, means, run):
    listed, expected = series_settings(workdir), scores(workdir)
    assert any("along" in made for made in listed.values()) and "auto-deep" in listed
    hopstream.run(workdir=workdir, source=source, **run, **QUIET)
    assert series_settings(workdir) == listed and not means
    pd.testing.assert_frame_equal(scores(workdir), expected)
