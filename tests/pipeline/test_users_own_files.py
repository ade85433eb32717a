"""A workdir that also holds the user's files, under names that hopstream uses."""

import pytest

import hopstream
from support.jobs import write_graph

TRAIN = {"model": "sgc", "epochs": 2}


@pytest.fixture
def job(tmp_path):
    """Propagated, in the folder of its inputs."""
    job = {"workdir": tmp_path, "source": write_graph(tmp_path), "train": TRAIN, "progress": False}
    hopstream.run(**job, until="propagate")
    return job


def add(folder, name, text='{"model": "mine"}'):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def test_every_command_leaves_the_users_folders(tmp_path, job):
    names = "scratch/notes cache/new-data/notes graph/a arrays/a.npy tune/a.json models/mine/model.json"
    files = [add(tmp_path, name, "mine") for name in [*names.split(), ".a.incoming/a", "a/b"]]
    hopstream.run(**job)
    hopstream.predict(tmp_path, tmp_path / "scores.csv")
    assert hopstream.verify(tmp_path) == []
    hopstream.clean(tmp_path)
    assert [file.read_text() for file in files] == ["mine"] * len(files)


@pytest.mark.parametrize("name", ["metrics.json", "models/sgc/model.json", "models/sgc", "models"])
def test_training_replaces_nothing_of_the_users(tmp_path, job, name):
    file = add(tmp_path, name)
    with pytest.raises(hopstream.InputError, match="was not written by hopstream"):
        hopstream.train(tmp_path / "hops.zarr", workdir=tmp_path, train=TRAIN)
    hopstream.run(**job, until="propagate")
    assert file.read_text() == '{"model": "mine"}'


def test_a_report_replaces_only_a_report(tmp_path, job):
    page = add(tmp_path, "report.html", "<title>Sales</title>")
    with pytest.raises(hopstream.InputError, match=r"report\.html was not written by hopstream"):
        hopstream.report(tmp_path)
    assert page.read_text() == "<title>Sales</title>"
    page.unlink()
    assert hopstream.report(tmp_path) == hopstream.report(tmp_path) == page
