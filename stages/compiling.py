"""Compiling kernels. The cache on disk only saves time, so an unwritable or damaged one is ignored."""

import atexit
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`njit` without the GIL, cached where a folder can be written."""
    kernel = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # Numba found no folder that it can write
        kernel._cache = _OptionalCache(function)
    return kernel


class _OptionalCache(FunctionCache):
    def load_overload(self, *arguments: Any) -> Any:
        with self._emptied_on_failure():
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with self._emptied_on_failure():
            super().save_overload(*arguments)

    @contextmanager
    def _emptied_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()


def provide_triton_cache() -> None:
    """Triton cannot compile without a folder, so give it a temporary one if its own cannot be written."""
    own = Path(os.environ.get("TRITON_HOME") or os.path.expanduser("~"), ".triton")
    if "TRITON_CACHE_DIR" not in os.environ and not os.access(own if own.exists() else own.parent, os.W_OK):
        os.environ["TRITON_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="hopstream-triton-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
