"""Encoders, which turn the columns of a table into features.

A new one is a module here with a `ColumnEncoder`, and an entry in `ENCODERS`.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.storage.errors import InputError

if TYPE_CHECKING:
    from hopstream.stages.sources.encoders.interface import ColumnEncoder

# Raise this when a saved state would be applied differently, and keep applying the earlier ones as before.
VERSION = 1
# A column is of the first kind that accepts it. Modules are imported on first use, as they load Arrow.
ENCODERS = {
    "date": f"{__name__}.date:DateEncoder",
    "number": f"{__name__}.number:NumberEncoder",
    "list": f"{__name__}.lists:ListEncoder",
    "tags": f"{__name__}.tags:TagsEncoder",
    "text": f"{__name__}.text:TextEncoder",
    "skip": f"{__name__}.skip:SkipEncoder",
    "category": f"{__name__}.category:CategoryEncoder",
    "text_model": f"{__name__}.pretrained:PretrainedEncoder",
}


def make_encoder(kind: str, name: str, file: FeatureFile, table: Table | None) -> "ColumnEncoder":
    return pkgutil.resolve_name(ENCODERS[kind])(name, file, table)


def require_valid_settings(file: FeatureFile) -> None:
    for name, kind in file.kinds.items():
        if kind not in ENCODERS:
            raise InputError(
                f"{file.setting}.kinds gives column {words.show(name)} the kind {words.show(kind)}. "
                f"Choose one of {', '.join(ENCODERS)}."
            )
    if (file.kinds or file.text_model) and not file.encodes:
        setting = "kinds" if file.kinds else "text_model"
        raise InputError(f"{file.setting}.{setting} has no effect with {file.setting}.vectorize=false.")


def needed_columns(encoders: dict[str, Any]) -> list[dict[str, Any]]:
    """The entries of a description's `encoders` for the columns that are not skipped."""
    if encoders["version"] > VERSION or any(entry["kind"] not in ENCODERS for entry in encoders["columns"]):
        raise InputError("The encoders of propagate.like were saved by a newer hopstream. Upgrade it.")
    return [entry for entry in encoders["columns"] if entry["width"]]
