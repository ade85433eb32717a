"""Links keep their budget beside a hub, and have the same result after kills. The graphs are generated."""

import json
import multiprocessing
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from hopstream.storage.machine.runtime import MIB
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from support.interruptions import FILE_OPERATIONS, break_at, kill
from support.links import group_features, grouped_edges, named, predicted, train

AT_THE_LEAST_BUDGET = """
import json, os, sys
import hopstream
from hopstream.storage.machine.runtime import peak_resident_bytes

os.fsync = lambda descriptor: None
settings = json.loads(sys.argv[1])
budget = max(stage["least_memory"] for stage in hopstream.plan(**settings)["stages"])
resources = {"memory": budget, "threads": 2}
hopstream.run(progress=False, resources=resources, **settings)
hopstream.predict(settings["workdir"], sys.argv[2], nodes=[0, 5, 7], progress=False, resources=resources)
print(budget, peak_resident_bytes())
"""


def digests(workdir):
    store = HopStore(workdir / "hops.zarr")
    return {name: store.artefact(name).digest() for name in store.members}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_any_kill_ends_in_the_same_store_and_ranking(tmp_path):
    named(grouped_edges(nodes=120, edges=500)).to_csv(tmp_path / "edges.csv", index=False)
    group_features(120).to_csv(tmp_path / "features.csv", index=False)
    source, workdir = {name: tmp_path / f"{name}.csv" for name in ("edges", "features")}, tmp_path / "stormy"
    calm, stopped_in = train(tmp_path / "calm", source), set()

    def disturbed(operation):
        break_at(operation, kill, FILE_OPERATIONS, pytest.MonkeyPatch())
        train(workdir, source, until="propagate")

    for operation in range(40, 4000, 23):
        (child := multiprocessing.get_context("fork").Process(target=disturbed, args=(operation,))).start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        stopped_in.add(Workdir(workdir).state().get("running"))
    assert "examples" in stopped_in
    assert train(workdir, source).metrics["metrics"] == calm.metrics["metrics"]
    assert digests(workdir) == digests(calm.workdir)
    pd.testing.assert_frame_equal(predicted(workdir), predicted(calm.workdir), check_exact=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_hub_of_a_million_edges_keeps_to_the_least_budget(tmp_path):
    nodes = 1_000_001
    spokes = np.column_stack([np.zeros(nodes - 1, int), np.arange(1, nodes)])
    np.save(tmp_path / "edges.npy", np.concatenate([spokes, grouped_edges(nodes - 5, nodes).to_numpy()]))
    source = {"edges": str(tmp_path / "edges.npy"), "labels": {"kind": "links"}}
    settings = {
        "workdir": str(tmp_path / "run"),
        "source": source,
        "train": {"model": "lightgbm", "epochs": 10},
    }
    program = [sys.executable, "-c", AT_THE_LEAST_BUDGET, json.dumps(settings), tmp_path / "top.parquet"]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    budget, peak = map(int, done.stdout.split())
    assert peak <= budget < 1024 * MIB
    roomy = predicted(tmp_path / "run", nodes=[0, 5, 7], resources={"memory": "4GiB", "threads": 1})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "top.parquet"), roomy, check_exact=True)
