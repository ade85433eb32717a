"""An op that the source knows nothing of goes through every command."""

import multiprocessing
import signal
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.series import wanted
from hopstream.series.ops.features import Features
from hopstream.series.ops.hops import Hops
from hopstream.series.ops.op import Op
from hopstream.series.stage import Series
from hopstream.stages.settings import SeriesSettings
from hopstream.storage.schema import SeriesInfo, named_series
from hopstream.storage.workdir_view import WorkdirView
from support import reference
from support.interruptions import kill
from support.jobs import file_identities, shrink, write_graph
from support.series import read_series

NODES, STAGE = 120, "series cubes"
STARTS = []  # the row from which each call of `make` computed
KILL_AT_ROW = None


@dataclass(frozen=True)
class Cubed(Op):
    matrix: Op

    def recipe(self, recipes):
        return {"cubes of": self.matrix.recipe(recipes)}

    def shape(self, extent):
        return self.matrix.shape(extent)

    def make(self, work):
        matrix = work.read(self.matrix)

        def batches(start):
            STARTS.append(start)
            for row in range(start, len(matrix)):
                if row == KILL_AT_ROW:
                    kill()
                yield matrix.read_rows(row, row + 1) ** 3

        work.write_rest(self, batches)


def cubes(settings, extent):
    """Two series, each with its own copy of the op."""

    def series(name, rule):
        matrix = Cubed(Features.of("none", "float32", extent))
        hops = Hops(matrix, rule, (1,), extent.is_cut(settings.propagate.keep))
        info = SeriesInfo({"of": "features", "stored_hops": [1], "description": "Cubes"}, extent.width)
        return Series(name, f"series {name}", {named_series(name).member(1): hops[1]}, info)

    return [
        series("cubes", SeriesSettings(method="plain")),
        series("means", SeriesSettings(method="plain", r=0)),
    ]


def expected_cubes(source):
    operator = reference.normalised(reference.adjacency(NODES, np.load(source["edges"])), r=0.5)
    return operator @ np.load(source["features"]) ** 3


def state_of(workdir):
    return next(stage["state"] for stage in hopstream.status(workdir)["stages"] if stage["name"] == STAGE)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_is_planned_run_killed_resumed_cleaned_and_used_on_new_data(tmp_path, monkeypatch):
    monkeypatch.setattr(wanted, "KINDS", [*wanted.KINDS, cubes])
    shrink(monkeypatch)
    source, workdir = write_graph(tmp_path / "old", NODES), tmp_path / "run"
    train = {"model": "lightgbm", "series": ["cubes"], "epochs": 5}
    job = {"workdir": workdir, "source": source, "propagate": {"hops": 1}, "train": train}
    job["resources"] = {"device": "cpu", "threads": 1}

    stages = {stage["name"]: stage for stage in hopstream.plan(**job)["stages"]}
    assert not stages[STAGE]["finished"] and not STARTS
    assert stages[STAGE]["disk"] >= stages["features"]["disk"] + 2 * np.load(source["features"]).nbytes

    def killed_run():
        globals()["KILL_AT_ROW"] = 100
        hopstream.run(**job, progress=False)

    child = multiprocessing.get_context("fork").Process(target=killed_run)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and state_of(workdir) == "unfinished"

    hopstream.run(**job, progress=False)
    assert len(STARTS) == 1 and 0 < STARTS[0] <= 100
    np.testing.assert_allclose(read_series(workdir)["cubes/hop_1"], expected_cubes(source), atol=1e-4)
    assert not WorkdirView(workdir).artefact_folders("hop")  # the cubes went after their last reader

    hopstream.clean(workdir)
    before = file_identities(workdir / "hops.zarr")
    hopstream.run(**job, progress=False)
    assert state_of(workdir) == "finished" and len(STARTS) == 1
    assert file_identities(workdir / "hops.zarr") == before

    new = write_graph(tmp_path / "new", NODES, seed=1)
    files = {name: new[name] for name in ("edges", "features")}
    scores = pd.read_csv(hopstream.predict(workdir, tmp_path / "new.csv", source=files, progress=False))
    made = read_series(WorkdirView(workdir).new_data)
    assert made.keys() == {"cubes/hop_1"}
    np.testing.assert_allclose(made["cubes/hop_1"], expected_cubes(new), atol=1e-4)
    assert np.mean(scores["prediction"] == np.load(new["labels"])) > 0.6
