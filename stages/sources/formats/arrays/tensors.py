"""Safetensors files. The library checks the header; the values are read a slice at a time, unmapped."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from hopstream.stages.dataset import Rows, file_identity
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats.arrays.npy import FileRows
from hopstream.stages.sources.formats.arrays.views import MappedRows, chosen_key
from hopstream.storage.errors import InputError

DTYPES = {"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
DTYPES |= {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)}


def tensor_names(path: Path) -> list[str]:
    try:
        with safe_open(path, "numpy") as tensors:
            return list(tensors.keys())
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is truncated or not a safetensors file ({error}). Copy it again.") from None


def open_safetensors(file: FileSettings, scratch: Path | None) -> Rows:
    identity, key = file_identity(file.path), chosen_key(file, tensor_names(file.path))
    with file.path.open("rb") as opened:
        tensor = json.loads(opened.read(int.from_bytes(opened.read(8), "little")))[key]
        offset = opened.tell() + tensor["data_offsets"][0]
    if (kind := tensor["dtype"]) not in DTYPES:
        raise InputError(f"{file.path} ({key}) holds {kind} values. Save it as float16, bfloat16 or float32.")
    rows = FileRows(file.path, tuple(tensor["shape"]), np.dtype(DTYPES[kind]), False, offset, identity, key)
    return MappedRows(rows, _from_bfloat16, "bfloat16") if kind == "BF16" and rows.shape else rows


def _from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """NumPy has no such type. It is the upper half of a float32."""
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
