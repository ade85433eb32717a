"""The checks that a Zarr array from elsewhere is safe to decode, and holds the values that were saved."""

import logging
import math
from typing import Any

from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

# Zarr v2 lets an array name these, and unpickling runs code.
OBJECT_CODECS = ("pickle", "msgpack", "json")


def require_plain_codecs(array: Any, name: object) -> None:
    codecs = [type(codec).__name__.lower() for codec in (*array.filters, *array.compressors)]
    if set(codecs) & set(OBJECT_CODECS):
        raise InputError(f"{name} holds pickled Python objects. Save it as plain numbers or text.")
    if array.attrs.get("scale_factor", 1) != 1 or array.attrs.get("add_offset", 0) != 0:
        raise InputError(f"{name} is packed with scale_factor or add_offset. Save it without them.")


def warn_of_absent_chunks(array: Any, name: object) -> None:
    """`array` is in a local folder."""
    expected = math.prod(-(-a // b) for a, b in zip(array.shape, array.shards or array.chunks, strict=True))
    files = (array.store.root / array.path).rglob("[0-9c]*")
    if (absent := expected - sum(path.is_file() and path.stat().st_size > 0 for path in files)) > 0:
        log.warning(
            "%s lacks %d of its chunks, which read as its fill value, %s. That is right only if its writer "
            "left out such chunks.",
            *(name, absent, array.fill_value),
        )
