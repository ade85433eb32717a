"""Kernels run whatever the state of their cache. `.ci/installed` runs a whole job with nowhere to cache."""

import os
import runpy
import shutil
from pathlib import Path

import numba
import pytest

from hopstream.stages import compiling

ROOT = Path(__file__).resolve().parents[2]
KERNEL = "from hopstream.stages.compiling import compiled\n@compiled\ndef twice(x):\n    return 2 * x\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The kernel, as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    (tmp_path / "kernel.py").write_text(KERNEL)
    return lambda: runpy.run_path(tmp_path / "kernel.py", run_name=__name__)["twice"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_cache_file_is_replaced(load, tmp_path, suffix, share):
    assert load()(2) == 4
    (file,) = tmp_path.glob(f"__pycache__/*.{suffix}")
    os.truncate(file, int(share * file.stat().st_size))
    for hits in (0, 1):
        kernel = load()
        assert kernel(3) == 6 and kernel.stats.cache_hits.total() == hits


def test_with_no_folder_to_write_or_one_that_stops_taking_files(load, tmp_path):
    loaded_before = load()
    shutil.rmtree(tmp_path / "__pycache__")
    (tmp_path / "__pycache__").touch()  # permissions would not stop root
    assert loaded_before(2) == load()(2) == 4


def test_no_kernel_uses_numbas_own_cache():
    sources = [
        file for name in ("pipeline", "stages", "storage", "train") for file in ROOT.glob(f"{name}/**/*.py")
    ]
    assert sources and not [file for file in sources if "cache=True" in file.read_text()]


@pytest.mark.parametrize("has_home", [True, False])
def test_triton_is_lent_a_cache_only_without_a_home(tmp_path, monkeypatch, has_home):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path if has_home else tmp_path / "absent")})
    compiling.provide_triton_cache()
    lent = os.environ.get("TRITON_CACHE_DIR")
    assert lent is None if has_home else Path(lent).is_dir()
