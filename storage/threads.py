"""The thread pools of native libraries."""

import ctypes
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from hopstream.storage.errors import InputError

OPENMP = "libgomp.so.1"


def load_openmp() -> ctypes.CDLL | None:
    """GNU's OpenMP, which LightGBM needs on Linux but does not bring: the system's copy, or else torch's."""
    if sys.platform != "linux":
        return None
    torch = find_spec("torch")
    for place in (OPENMP, Path(str(torch and torch.origin)).with_name("lib") / OPENMP):
        with suppress(OSError):
            return ctypes.CDLL(str(place))
    return None


def require_openmp() -> None:
    if sys.platform == "linux" and not load_openmp():
        raise InputError(
            f"LightGBM needs {OPENMP}, which this system lacks. Install the package libgomp1 "
            "(Debian, Ubuntu) or libgomp (Fedora, Alpine, conda)."
        )
