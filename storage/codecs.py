"""The check that a Zarr array from elsewhere is safe to decode."""

from typing import Any

from hopstream.storage.errors import InputError

# Zarr v2 lets an array name these, and unpickling runs code.
OBJECT_CODECS = ("pickle", "msgpack", "json")


def require_plain_codecs(array: Any, name: object) -> None:
    codecs = [type(codec).__name__.lower() for codec in (*array.filters, *array.compressors)]
    if set(codecs) & set(OBJECT_CODECS):
        raise InputError(f"{name} holds pickled Python objects. Save it as plain numbers or text.")
