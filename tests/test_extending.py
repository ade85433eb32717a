"""The examples of docs/extending.md work by their registrations alone."""

import sys
from types import ModuleType

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.series import wanted
from hopstream.stages.sources.formats import FORMATS
from hopstream.training.models import MODELS
from hopstream.training.tasks.metrics import METRICS
from support import reference
from support.command_line import predictions
from support.jobs import file_identities, read_hops, write_graph
from support.pages import ROOT, blocks


@pytest.fixture
def examples(monkeypatch):
    """Each block is loaded as the module that its first line names."""
    monkeypatch.setattr(wanted, "KINDS", wanted.KINDS.copy())
    for registry, name in ((MODELS, "centroid"), (METRICS, "error_rate"), (FORMATS, "literal")):
        monkeypatch.setitem(registry, name, None)
    for block in blocks(ROOT / "docs/extending.md"):
        if block.language == "python":
            module = ModuleType(block.text.partition("\n")[0].removeprefix("# "))
            monkeypatch.setitem(sys.modules, module.__name__, module)
            exec(block.text, vars(module))


@pytest.fixture
def job(tmp_path):
    source, literal = write_graph(tmp_path), tmp_path / "features.literal"
    literal.write_text(repr(np.load(source["features"]).tolist()))
    train = {"model": "centroid", "metric": "error_rate"}
    return {"workdir": tmp_path / "work", "source": source | {"features": literal}, "train": train}


def test_a_toy_model_metric_format_and_op_go_through_every_command(examples, job, tmp_path):
    workdir, stages = job["workdir"], hopstream.plan(**job)["stages"]
    assert {stage["name"]: stage["finished"] for stage in stages}["series squares"] is False

    result = hopstream.run(**job)
    store, hops = zarr.open_group(result.store, mode="r"), np.hstack(read_hops(workdir))
    assert np.array_equal(store["hop_0"][:], np.load(tmp_path / "features.npy"))
    operator = reference.normalised(reference.adjacency(120, np.load(tmp_path / "edges.npy")), r=0.5)
    squares = operator @ operator @ store["hop_0"][:] ** 2
    np.testing.assert_allclose(store["series/squares/hop_2"][:], squares, rtol=1e-5)

    labels, train, test = (store[name][:] for name in ("labels", "split/train", "split/test"))
    centroids = np.array([hops[train][labels[train] == label].mean(axis=0) for label in range(3)])
    nearest = np.linalg.norm(hops[:, None] - centroids, axis=2).argmin(axis=1)
    assert [int(row["prediction"]) for row in predictions(workdir)] == nearest.tolist()
    assert result.metrics["test"]["mean"] == np.mean(nearest[test] != labels[test])

    states = {stage["name"]: stage["state"] for stage in hopstream.status(workdir)["stages"]}
    assert states["series squares"] == states["train"] == "finished"
    before = file_identities(result.store), file_identities(workdir / "models")
    hopstream.run(**job)
    assert (file_identities(result.store), file_identities(workdir / "models")) == before
    report = hopstream.report(workdir).read_text(encoding="utf-8")
    assert "centroid" in report and "squared features" in report


def test_a_metric_that_should_fall_selects_the_same_epoch_as_its_opposite(examples, job):
    job["train"] = {"model": "mlp", "epochs": 20, "runs": 2, "hidden": 8, "lr": 0.05}
    hopstream.run(**job)
    by_accuracy = predictions(job["workdir"])
    hopstream.run(**job | {"train": job["train"] | {"metric": "error_rate"}})
    assert predictions(job["workdir"]) == by_accuracy
