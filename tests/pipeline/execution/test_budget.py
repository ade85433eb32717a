"""The least budget that `plan` gives is enough, and is kept. All graphs are generated."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import hopstream
from hopstream.storage.machine import libraries
from hopstream.storage.machine.runtime import MIB
from support.jobs import SGC, arguments, save, write_graph
from support.series import series_settings

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

CHILD = """
import json, os, sys
import hopstream
from hopstream.storage.machine.runtime import peak_resident_bytes

until, last_stage, held, settings = json.loads(sys.argv[1])
held = b"1" * held
os.fsync = lambda descriptor: None
stages = hopstream.plan(**settings)["stages"]
stages = stages[: 1 + [stage["name"] for stage in stages].index(last_stage)]
settings["resources"]["memory"] = max(stage["least_memory"] for stage in stages if not stage["finished"])
hopstream.run(until=until, progress=False, **settings)
print(settings["resources"]["memory"], peak_resident_bytes())
"""
# The command as where no file stays in the page cache, and the disk is slow to read. It prints its peak.
SHORT_OF_MEMORY = """
import atexit, os
from hopstream.cli import main
from hopstream.stages.propagation.engine.tiling import Machine
from hopstream.storage.machine.runtime import peak_resident_bytes
from hopstream.storage.machine.speeds import Speeds

os.fsync = lambda descriptor: None
Machine.here = lambda runtime, memory: Machine(memory, runtime.threads, 0, Speeds(disk_read_byte=1e-7))
atexit.register(lambda: print(peak_resident_bytes()))
main()
"""


@pytest.fixture(scope="module")
def numba_cache(tmp_path_factory):
    """Empty at first, so that each kernel is compiled under the budget of the first stage that needs it."""
    return tmp_path_factory.mktemp("numba")


@pytest.fixture
def least_kept(tmp_path, numba_cache):
    """Runs a child process at the least budget, asserts its peak, and returns that budget."""

    def run(until, last_stage, held=0, threads=64, **settings):
        settings |= {"workdir": tmp_path / "run", "resources": {"device": "cpu", "threads": threads}}
        program = [sys.executable, "-c", CHILD, json.dumps([until, last_stage, held, settings], default=str)]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(numba_cache)}
        done = subprocess.run(program, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stderr
        budget, peak = map(int, done.stdout.split())
        assert peak <= budget, f"{last_stage} took {peak / MIB:.0f} MiB of {budget / MIB:.0f}"
        print(f"Up to {last_stage}: {peak / MIB:.0f} MiB of {budget / MIB:.0f}")
        return budget

    yield run
    shutil.rmtree(tmp_path)


@needs_proc
def test_the_graph_stage_keeps_its_least_budget(tmp_path, least_kept):
    edges = np.random.default_rng(0).integers(100_000, size=(26_000_000, 2))
    source = save(tmp_path, edges=edges, features=np.ones((100_000, 1), np.float32))
    assert least_kept("graph", "graph", source=source, graph={"direction": "out"}) < edges.nbytes


@needs_proc
def test_features_hops_and_training_keep_their_least_budgets(tmp_path, least_kept):
    random, nodes = np.random.default_rng(0), 400_000
    features = random.random((nodes, 256), np.float32)
    edges, labels = random.integers(nodes, size=(nodes, 2)), random.integers(4, size=nodes)
    settings = {
        "source": save(tmp_path, edges=edges, features=features, labels=labels),
        "propagate": {"hops": 2},
        "train": {"model": "sign", "hidden": 16, "epochs": 1},
    }
    least_kept("graph", "graph", **settings)
    assert least_kept("features", "features", **settings) < features.nbytes
    assert least_kept("propagate", "hop 2", **settings) < features.nbytes
    assert least_kept("train", "train", threads=1, **settings) < 3 * features.nbytes


@needs_proc
@pytest.mark.parametrize(("spare", "detail"), [(130, "slabs"), (1100, "in memory")])
def test_slabs_and_held_hops_keep_the_budget(tmp_path, spare, detail):
    random, nodes = np.random.default_rng(0), 400_000
    features, labels = random.random((nodes, 256), np.float32), random.integers(-60, 3, size=nodes).clip(-1)
    source = save(tmp_path, edges=random.integers(nodes, size=(nodes, 2)), features=features, labels=labels)
    words = [*arguments(source, workdir=tmp_path / "run"), "propagate.method=plain", "resources.device=cpu"]
    words += ["propagate.keep=splits", "propagate.hops=5", f"resources.memory={300 + spare}MiB"]
    program = [sys.executable, "-c", SHORT_OF_MEMORY, "run", *words, "--until", "propagate", "--verbose"]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    state = json.loads((tmp_path / "run/workdir.json").read_text())
    assert detail in state["plan"]["stages"][3]["detail"] and ("slabs of" in done.stderr) == (
        detail == "slabs"
    )
    assert int(done.stdout) <= state["plan"]["peak_memory"] <= (300 + spare) * MIB
    shutil.rmtree(tmp_path)


NAMED = {
    "reduced": {"components": 32, "hops": 1},
    "sample": {"method": "sample", "hops": 1, "sampled_columns": 8},
    "degrees": {"of": "degrees", "direction": "in", "hops": 1},
    "known": {"of": "labels", "hops": 2, "folds": 8},
    "sample-known": {"of": "labels", "method": "sample", "hops": 1},
}


@needs_proc
@pytest.mark.parametrize("keep", ["all", "splits"])
def test_named_series_keep_the_least_budget(tmp_path, least_kept, keep):
    random, nodes = np.random.default_rng(0), 200_000
    features, labels = random.random((nodes, 256), np.float32), random.integers(-20, 20, nodes).clip(-1)
    source = save(tmp_path, edges=random.integers(nodes, size=(nodes, 2)), features=features, labels=labels)
    job = {"source": source, "propagate": {"hops": 1, "keep": keep}}
    hopstream.run(workdir=tmp_path / "run", until="propagate", progress=False, **job)
    for name, series in NAMED.items():  # one at a time, so that each sets the budget
        job["propagate"]["series"] = {name: series}
        least_kept("propagate", f"series {name}", **job)
        assert list(series_settings(tmp_path / "run")) == [name]


@needs_proc
def test_paths_keep_the_least_budget(tmp_path, least_kept):
    random, nodes = np.random.default_rng(0), 200_000
    features, labels = random.random((nodes, 256), np.float32), random.integers(20, size=nodes)
    files = save(tmp_path, edges=random.integers(nodes, size=(nodes, 2)), features=features, labels=labels)
    source = {
        "nodes": {"paper": {"features": files["features"]}},
        "relations": {"writes": {"path": files["edges"], "source_type": "author", "target_type": "paper"}},
        "labelled_type": "paper",
        "labels": files["labels"],
    }
    job = {"source": source, "propagate": {"hops": 0}}
    hopstream.run(workdir=tmp_path / "run", until="propagate", progress=False, **job)
    for stage, label_paths in (("paths of paper", False), ("paths of labels", True)):
        job["propagate"] |= {"paths": [["writes", "writes"]], "label_paths": label_paths}
        least_kept("propagate", stage, **job)
    assert series_settings(tmp_path / "run").keys() == {"path-writes-writes", "labels-writes-writes"}


@needs_proc
def test_tables_keep_the_least_budget_beside_what_the_caller_holds(tmp_path, least_kept):
    pairs = np.random.default_rng(0).integers(100_000, size=(500_000, 2)).tolist()
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(f"n{a},n{b}\n" for a, b in pairs))
    source = {"edges": tmp_path / "edges.csv", "random_features": 4}
    assert least_kept("graph", "graph", held=600 * MIB, source=source) > 600 * MIB


def least_for_training(**settings):
    return hopstream.plan(**settings)["stages"][-1]["least_memory"]


@pytest.mark.parametrize(
    ("labels", "train"),
    [
        (np.arange(2400) % 600, SGC),
        (np.random.default_rng(0).integers(2, size=(2400, 2000)), SGC),
        (np.arange(2400) % 3, {"model": "ppnp"}),
        (np.arange(2400) % 3, {"model": "ppnp", "edge_dropout": 0.5}),
        (np.arange(2400) % 3, {"model": "gamlp", "label_hops": 1, "rlu_epochs": [1]}),
    ],
    ids=["many classes", "many tasks", "whole graph", "dense matrix", "label hops"],
)
def test_a_budget_is_refused_before_the_first_hop_or_not_at_all(tmp_path, labels, train):
    source = write_graph(tmp_path, nodes=2400, width=512) | save(tmp_path, labels=labels)
    source["labels"] = {"path": source["labels"], "kind": "class" if labels.ndim == 1 else "auto"}
    settings = {"workdir": tmp_path / "run", "source": source, "train": train | {"epochs": 1}}
    least, cpu = least_for_training(**settings, resources={"device": "cpu"}), {"device": "cpu"}
    with pytest.raises(hopstream.InputError, match="the train stage needs"):
        hopstream.run(**settings, resources=cpu | {"memory": least - 32 * MIB})
    assert not list(tmp_path.glob("run/cache/hop-*"))
    assert hopstream.run(**settings, resources=cpu | {"memory": least}, progress=False).metrics


def test_only_labelled_rows_count_towards_training(tmp_path):
    def least(labelled):
        source = write_graph(tmp_path, nodes=1_000_000, width=1, labelled=labelled)
        return least_for_training(workdir=tmp_path / "run", source=source, train=SGC)

    assert least(0.001) < least(1.0) - 48 * MIB


def test_the_plan_counts_a_cuda_build_of_torch(tmp_path, monkeypatch):
    def least(cuda):
        monkeypatch.setattr(libraries, "torch_has_cuda", lambda: cuda)
        return least_for_training(
            workdir=tmp_path / "run", source=source, train=SGC, resources={"device": "cpu"}
        )

    source = write_graph(tmp_path)
    monkeypatch.setattr(libraries, "sys", type("Fresh", (), {"modules": {}}))
    assert least(cuda=True) >= least(cuda=False) + (691 - 350) * MIB
