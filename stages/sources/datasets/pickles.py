"""Reads pickled NumPy arrays and SciPy CSR matrices without running anything that a file names.

A pickle may not call even NumPy's own constructors, since they can be made to treat bytes as
pointers. Each allowed name maps to a stand-in that only records its arguments.
"""

import pickle
from typing import IO, Any

import numpy as np
import scipy.sparse

from hopstream.stages.sources.formats.arrays.whole import checked
from hopstream.storage.errors import InputError


class _Recorded:
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Dtype(_Recorded):
    def rebuild(self) -> np.dtype:
        return np.dtype(str(self.arguments[0])).newbyteorder(self.state[1])


class _Array(_Recorded):
    def rebuild(self) -> Any:
        _, shape, dtype, fortran, data = self.state
        if isinstance(data, list):  # how numpy.save wraps one Python object
            (wrapped,) = data
            return _rebuild(wrapped)
        return _from_bytes(data, dtype, shape, "F" if fortran else "C")


class _Csr(_Recorded):
    def rebuild(self) -> scipy.sparse.csr_array:
        parts = tuple(_rebuild(self.state[key]) for key in ("data", "indices", "indptr"))
        return checked(scipy.sparse.csr_array(parts, tuple(self.state["_shape"])))


def _from_bytes(data: Any, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    raw = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(raw, dtype.rebuild()).reshape(shape, order=order).copy()


def _rebuild(value: Any) -> Any:
    return value.rebuild() if isinstance(value, _Array | _Csr) else value


ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("collections", "defaultdict"): lambda factory=None: {},
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
    **{(module, "list"): _Recorded for module in ("__builtin__", "builtins")},
    **{(f"scipy.sparse.{module}", "csr_matrix"): _Csr for module in ("csr", "_csr")},
    **{(f"numpy.{core}.multiarray", "_reconstruct"): _Array for core in ("core", "_core")},
    **{(f"numpy.{core}.numeric", "_frombuffer"): _from_bytes for core in ("core", "_core")},
}


class _AllowListUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not allowed in a data file")
        return ALLOWED[module, name]


def load_pickle(file: IO[bytes], name: object) -> Any:
    """An array, a CSR matrix or plain Python values, pickled by Python 2 or 3."""
    try:
        return _rebuild(_AllowListUnpickler(file, encoding="latin1").load())
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{name} is not a readable pickle of arrays: {error}. Replace it with the published file."
        ) from None
