"""Opens a file of features as far as its header."""

from collections.abc import Callable
from pathlib import Path

from hopstream.stages.dataset import Description, Rows
from hopstream.stages.source_settings import FeatureFile
from hopstream.stages.sources.columns.features import feature_columns, trained_columns
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.encoders import needed_columns, require_valid_settings
from hopstream.stages.sources.formats import find_format
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_matrix, require_within_limits
from hopstream.stages.sources.formats.tables.json_lists import JsonLists
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.user.derived import select_columns
from hopstream.storage.errors import InputError


def open_features(
    file: FeatureFile, scratch: Path | None, targets: Callable[[], list[ColumnSelection]], like: Description
) -> Rows | ColumnSelection | JsonLists:
    """`targets` opens the tables of labels and splits, whose columns are never features."""
    if not (saved := like.get("encoders")):
        require_valid_settings(file)
    if not file.id_file and (entry := find_format(file.path, "index lists")):
        return entry.open(file)
    if is_array(file):
        if file.id not in (None, "row") or file.column is not None:
            raise InputError(
                f"{file.path} is an array, which has no named columns. Give its rows' ids as "
                "source.features.id_file, and choose columns by position with source.features.columns."
            )
        return select_columns(open_matrix(file, scratch), file)
    if file.id_file:
        raise InputError(f"{file.path} is not an array. Name its column of ids with source.features.id.")
    table = Table(file, "source.features")
    require_within_limits(table.name, 1, max(1, table.width - 1))
    if saved:
        return trained_columns(table, file, targets(), [entry["name"] for entry in needed_columns(saved)])
    return feature_columns(table, file, targets())
