"""What our dependencies load, each in a process of its own."""

import ctypes
import subprocess
import sys

import pytest

from hopstream.storage.errors import InputError
from hopstream.storage.machine.threads import require_openmp


def printed(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_lightgbm_loads_alone_even_without_the_systems_openmp():
    program = """
import ctypes, sys
from pathlib import Path

class Slim(ctypes.CDLL):
    def __init__(self, name, *rest, **named):
        if name == "libgomp.so.1":
            raise OSError(name)
        super().__init__(name, *rest, **named)

ctypes.CDLL = Slim
from hopstream.training.candidates.boosting_library import lightgbm as ours
print(*{Path(word).parts[-3] for word in Path("/proc/self/maps").read_text().split() if "libgomp" in word})
print(len({"torch", "sklearn", "pandas", "pyarrow"} & set(sys.modules)))
import lightgbm, numpy
rows = ours.Dataset(numpy.eye(3), params={"verbosity": -1}).construct().num_data()
print(lightgbm.compat.SKLEARN_INSTALLED, rows)
"""
    assert printed(program) == ["torch", "0", "True", "3"]


def test_without_any_openmp_the_package_is_named(monkeypatch):
    def absent(name, *mode):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", absent)
    with pytest.raises(InputError, match="Install the package libgomp1"):
        require_openmp()


def test_ogbs_evaluator_loads_what_is_budgeted_and_no_torch():
    program = """
import sys
from hopstream.storage.machine.libraries import EVALUATOR, still_to_load
from hopstream.training.tasks.ogb_evaluator import ogb_scorer
ogb_scorer("ogbn-arxiv", "accuracy")
print("torch" in sys.modules, still_to_load(EVALUATOR))
"""
    assert printed(program) == ["False", "0"]
