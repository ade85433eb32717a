"""The thread pools of native libraries. torch and LightGBM are given their thread counts where they run."""

import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from threadpoolctl import ThreadpoolController

from hopstream.storage.errors import InputError

OPENMP = "libgomp.so.1"
# How often an OpenMP thread looks for work before it sleeps. With the default, 300,000, threads on a busy
# machine spend their turns waiting for one another.
SPINS = "2000"

_spins_are_set = False


@contextmanager
def restrained_pools() -> Iterator[None]:
    """Within the block, BLAS runs on the calling thread, and OpenMP's threads soon sleep when they wait."""
    with _serial_blas(), _short_openmp_waits():
        yield


def require_openmp() -> None:
    if sys.platform == "linux" and not _openmp():
        raise InputError(
            f"LightGBM needs {OPENMP}, which this system lacks. Install the package libgomp1 "
            "(Debian, Ubuntu) or libgomp (Fedora, Alpine, conda)."
        )


@contextmanager
def _serial_blas() -> Iterator[None]:
    """Its threads spin while they wait, and their number changes the rounding."""
    before = {each.filepath: each.num_threads for each in _blas().lib_controllers}
    _blas().limit(limits=1)
    try:
        with _environment("OPENBLAS_NUM_THREADS", "1"):  # for SciPy's copy, which may be loaded later
            yield
    finally:
        for each in _blas().lib_controllers:
            each.set_num_threads(before.get(each.filepath) or max(before.values(), default=1))


def _blas() -> ThreadpoolController:
    return _blas_after(len(sys.modules))


@lru_cache(1)
def _blas_after(imports: int) -> ThreadpoolController:
    """Looking for the libraries takes milliseconds, and only an import loads another."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _short_openmp_waits() -> Iterator[None]:
    """OpenMP reads its settings as it loads. After that, it spins less only with more threads than cores.

    So if the caller has loaded it, a team of that size sleeps beside ours.
    """
    openmp = _openmp()
    has_room = resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY  # for their stacks
    with ThreadPoolExecutor(1, "hopstream-openmp") as leader:  # the team ends with this thread
        if openmp and has_room and not (_spins_are_set or _user_sets_waits()):
            size = openmp.omp_get_num_procs() + 1
            leader.submit(openmp.GOMP_parallel, openmp.omp_get_thread_num, None, size, 0).result()
        yield


def _openmp() -> ctypes.CDLL | None:
    """The copy that is loaded, or else torch's, or the system's. LightGBM needs one but brings none."""
    global _spins_are_set
    with suppress(OSError):
        return ctypes.CDLL(OPENMP, os.RTLD_NOLOAD)
    torch, _spins_are_set = find_spec("torch"), True
    with nullcontext() if _user_sets_waits() else _environment("GOMP_SPINCOUNT", SPINS):
        for place in (Path(str(torch and torch.origin)).with_name("lib") / OPENMP, OPENMP):
            with suppress(OSError):
                return ctypes.CDLL(str(place))
    return None


def _user_sets_waits() -> bool:
    return "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before
