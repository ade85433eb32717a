from pathlib import Path

import pytest

import hopstream
from hopstream.storage.artefact import fingerprint
from hopstream.storage.migration import EarlierWork, earlier_work
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from support.releases import RELEASES, name_of, read_json, unpack

each_release = pytest.mark.parametrize("release", RELEASES, ids=name_of)


def test_what_this_release_makes_is_never_taken_for_earlier_work(tmp_path):
    with Workdir.locked(tmp_path) as workdir:
        workdir.update_state(recipes={"graph": {"nodes": 3}}, settings={"source": {"random_features": 4}})
        for kind in ("roles", "checkpoint-sgc"):
            workdir.artefact(kind, {}).write("c/0", b"0")
    with Workdir.locked(tmp_path) as workdir:
        assert earlier_work(workdir) == EarlierWork(None, False, [], False, False, False)


@each_release
def test_earlier_work_is_found_without_writing_and_saved_by_the_lock(tmp_path, release):
    unpack(release / "workdirs.tar.xz", tmp_path, "kept")
    view, state = WorkdirView(tmp_path / "kept"), read_json(tmp_path / "kept/workdir.json")
    found, inputs = earlier_work(view), view.store().schema.inputs
    assert view.state() == state
    assert found.graph == (inputs.graph if release == RELEASES[0] else None)
    assert fingerprint(inputs.targets) in found.splits and found.trained
    with Workdir.locked(view.path):
        view.store_path.rename(tmp_path / "elsewhere.zarr")
    assert earlier_work(view) == found


@each_release
def test_an_old_workdir_splits_a_foreign_store_as_it_did(tmp_path, release, monkeypatch):
    unpack(release / "workdirs.tar.xz", tmp_path, "foreign", "foreign.yaml", "foreign.zarr")
    monkeypatch.chdir(tmp_path)
    history = Path("foreign/models/sgc/history.json")
    [before] = read_json(history)["runs"]
    history.write_text("damaged, so that it trains again")
    hopstream.train("foreign.zarr", "foreign.yaml", train={"model": "sgc"}, progress=False)
    [again] = read_json(history)["runs"]
    assert again["train_loss"] == pytest.approx(before["train_loss"], abs=1e-4)
