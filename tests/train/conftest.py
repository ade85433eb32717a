import pytest

from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.training.fitting.trainer import train_store
from hopstream.training.settings import TrainSettings
from support.stores import communities


@pytest.fixture
def runtime():
    return Runtime(16 << 30)


@pytest.fixture
def data(tmp_path):
    return communities(tmp_path)


@pytest.fixture
def workdir(tmp_path):
    folder = Workdir(tmp_path / "work")
    with Workdir.locked(folder.path):
        yield folder


@pytest.fixture
def train(workdir, runtime):
    def run(store, graph=None, targets=None, **settings):
        chosen = TrainSettings(**{"model": "sgc", "epochs": 15, "hidden": 16, "lr": 0.03} | settings)
        return train_store(store, chosen, workdir, runtime, graph=graph, targets=targets)

    return run
