"""Jobs that name no workdir."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hopstream
from support.jobs import read_hops, write_graph


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def run(config=None, hops=1, **source):
    settings = {"source": source, "propagate": {"hops": hops}}
    return hopstream.run(config, until="propagate", progress=False, **settings).workdir


def test_two_projects_with_files_of_one_name_are_both_kept(caplog):
    first, second = write_graph(Path("a")), write_graph(Path("b"), seed=1)
    before = read_hops(run(**first))
    assert run(**second).name == "edges-2" and "uses " in caplog.text
    assert np.array_equal(read_hops(Path("runs/edges")), before)
    assert run(**first | {"labels": second["labels"]}).name == "edges-3"
    assert run(**first).name == "edges"
    shutil.rmtree("runs/edges")
    assert run(**second).name == "edges-2"


def test_a_project_finds_its_workdir_after_any_change_or_move(tmp_path, monkeypatch):
    source = write_graph(Path("a"))
    assert run(edges=source["edges"], features=source["features"]).name == "edges"
    assert run(**write_graph(Path("a"), seed=1), hops=2).name == "edges"
    assert run(**source | {"labels": shutil.copy(source["labels"], "a/newer.npy")}).name == "edges"
    assert run(**source).name == "edges"
    Path("a").rename("b")
    assert run(**{name: Path("b", path.name) for name, path in source.items()}).name == "edges"
    monkeypatch.chdir(shutil.copytree(tmp_path / "here", tmp_path / "copy"))
    assert run(**write_graph(Path("b"), seed=2)) == tmp_path / "copy/runs/edges"


def test_two_configs_of_one_name_are_both_kept():
    for seed, folder in enumerate("ab"):
        write_graph(Path(folder), seed=seed)
        Path(folder, "job.yaml").write_text("source: {edges: edges.npy, features: features.npy}")
    assert [run(f"{folder}/job.yaml").name for folder in "abab"] == ["job", "job-2"] * 2


def test_two_calls_with_the_same_edges_are_both_kept():
    arrays = {name: np.load(path) for name, path in write_graph(Path("a")).items()}
    first, second = run(**arrays), run(**arrays | {"labels": arrays["labels"] % 2})
    assert first != second and run(**arrays, hops=2) == first
    assert all(len(list((workdir / "arrays").iterdir())) == 3 for workdir in (first, second))


def test_two_stores_of_one_name_are_both_trained_on():
    for seed, name in enumerate("ab"):
        shutil.copytree(run(**write_graph(Path(name), seed=seed)) / "hops.zarr", f"{name}/theirs.zarr")
    train = {"model": "sgc", "epochs": 1}
    names = [hopstream.train(f"{name}/theirs.zarr", train=train).workdir.name for name in "aba"]
    assert names == ["theirs", "theirs-2", "theirs"]
