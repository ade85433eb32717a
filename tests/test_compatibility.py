"""What earlier versions wrote must keep working. tests/fixtures/write.py describes the archives."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zarr

import hopstream
from support import reference, releases
from support.jobs import file_identities, read_hops

ARCHIVES = sorted(Path(__file__).with_name("fixtures").glob("*.tar.xz"))
CPU = {"device": "cpu"}


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def unpack(request, tmp_path, monkeypatch):
    def unpack(*names):
        with tarfile.open(request.param) as archive:
            wanted = (member for member in archive if member.name.startswith(names))
            archive.extractall(tmp_path, wanted, filter="data")
        releases.upgrade_configs(tmp_path)

    monkeypatch.chdir(tmp_path)
    yield unpack
    shutil.rmtree(tmp_path)  # over 100 MB once unpacked


def table(path):
    return np.loadtxt(path, str, delimiter=",", skiprows=1, encoding="utf-8-sig", quotechar='"')


def expected_hops(edges, features, hops):
    operator = reference.normalised(reference.adjacency(len(features), edges))
    return np.array(reference.hops(operator, features, hops, sigma=1.5))


def states(workdir):
    return {stage["name"]: stage["state"] for stage in hopstream.status(workdir)["stages"]}


def test_the_first_release_is_kept():
    assert "0.1.0.tar.xz" in [path.name for path in ARCHIVES]


def test_a_store_alone_verifies_opens_and_trains(unpack):
    unpack("finished/hops.zarr", "tables")
    assert hopstream.verify("finished/hops.zarr") == []
    rows, store = table("tables/features.csv"), hopstream.open_xarray("finished/hops.zarr")
    edges = np.searchsorted(rows[:, 0], table("tables/edges.csv"))
    assert store["node_id"].values.tolist() == rows[:, 0].tolist()
    for hop, expected in enumerate(expected_hops(edges, rows[:, 1:].astype(float), 2)):
        assert reference.relative_error(store[f"hop_{hop}"], expected) < 1e-5
    labels = zarr.open_array("finished/hops.zarr/labels", mode="r")
    names = np.array(labels.attrs["class_names"])[labels[:]]
    assert names.tolist() == table("tables/labels.csv")[:, 1].tolist()
    train = {"model": "sgc", "epochs": 30, "lr": 0.1, "select": "last"}
    result = hopstream.train("finished/hops.zarr", workdir="new", train=train, progress=False)
    assert result.metrics["test"]["mean"] > 0.85


@pytest.mark.parametrize("model", ["sgc", "gamlp"])
def test_a_saved_model_predicts_what_it_did(unpack, model):
    unpack("finished", model)
    now = table(hopstream.predict("finished", "now.csv", model=model, resources=CPU, progress=False))
    then = table(f"{model}.csv")
    assert now[:, :2].tolist() == then[:, :2].tolist()
    assert now[:, 2:].astype(float) == pytest.approx(then[:, 2:].astype(float), abs=1e-4)


@pytest.mark.parametrize("model", ["sgc", "gamlp"])
def test_a_saved_model_is_still_current(unpack, model):
    unpack("finished", "tables")
    before = file_identities(Path("finished/models"), "*.npz")
    train = {"model": model, "hidden": 4, "label_hops": 2, "epochs": 30, "lr": 0.05}
    hopstream.run("finished.yaml", train=train, resources=CPU, progress=False)
    assert before and before == file_identities(Path("finished/models"), "*.npz")
    assert set(states("finished").values()) == {"finished"}


def test_a_finished_workdir_is_reported_and_goes_deeper(unpack):
    unpack("finished", "tables")
    assert hopstream.verify("finished") == [] and states("finished")["hop 2"] == "finished"
    assert "Accuracy by class" in hopstream.report("finished").read_text(encoding="utf-8")
    before = file_identities(Path("finished/hops.zarr"), "0")
    hopstream.run("finished.yaml", propagate={"hops": 3}, until="propagate", progress=False)
    assert before and before.keys() < file_identities(Path("finished/hops.zarr"), "0").keys()


def test_an_interrupted_workdir_resumes_and_redoes_no_block(unpack):
    unpack("interrupted", "arrays")
    workdir = Path("interrupted").absolute()
    assert list(states(workdir).values()) == [*["finished"] * 3, "unfinished", "not started"]
    chunks = file_identities(workdir, "cache/hop-*/c/*/0")
    graph = file_identities(workdir / "graph")
    assert len(chunks) == 5 and graph and hopstream.verify(workdir) == []

    hopstream.run("interrupted.yaml", resources=CPU, progress=False)
    assert chunks.keys() < file_identities(workdir / "hops.zarr").keys()
    assert graph == file_identities(workdir / "graph")
    hops, features = read_hops(workdir), np.load("arrays/features.npy")[:, :4]
    expected = expected_hops(np.load("arrays/edges.npy"), features, 3)
    assert reference.relative_error(hops[..., :4], expected) < 1e-5 and not hops[..., 4:].any()
    assert hopstream.verify(workdir) == []
