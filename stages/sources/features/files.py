"""Opens a file of features as far as its header."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from hopstream.stages.dataset import Rows
from hopstream.stages.file_settings import FeatureFile, FileSettings
from hopstream.stages.sources.encoders import needed_columns, require_valid_settings
from hopstream.stages.sources.features.columns import feature_columns, trained_columns
from hopstream.stages.sources.features.derived import select_columns
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_matrix, require_within_limits
from hopstream.stages.sources.formats.tables.json_lists import JsonLists, holds_lists
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.listing import Listing
from hopstream.stages.sources.join.opened import ColumnSelection, Opened, OpenedArray
from hopstream.storage.errors import InputError

JSON_BYTES_PER_NODE = 1000


class OpenedLists(Opened):
    """The indices of each node's active features."""

    has_ids = True

    def __init__(self, lists: JsonLists) -> None:
        self.file, self.name, self.identity = lists.file, lists.name, lists.identity

    @property
    def estimated_shape(self) -> tuple[int, ...]:
        return 1 + self.identity["bytes"] // JSON_BYTES_PER_NODE, 1

    def listing(self) -> Listing:
        from hopstream.stages.sources.join.arrow_listings import json_listing

        return json_listing(self.file, None)


def open_features(
    file: FeatureFile, targets: list[ColumnSelection], encoders: dict[str, Any] | None, text_ids: bool
) -> Opened:
    """The columns of `targets` are never features. `encoders` are those of `propagate.like`."""
    if not encoders:
        require_valid_settings(file)
    if not file.id_file and holds_lists(file):
        return OpenedLists(JsonLists(file))
    if is_array(file):
        return OpenedArray(open_feature_array(file, None))
    if file.id_file:
        raise InputError(f"{file.path} is not an array. Name its column of ids with {file.setting}.id.")
    table = Table(file, file.setting, text_ids)
    require_within_limits(table.name, 1, max(1, table.width - 1))
    if encoders:
        return trained_columns(table, file, targets, [entry["name"] for entry in needed_columns(encoders)])
    return feature_columns(table, file, targets)


def table_in(file: FileSettings, setting: str) -> Table | None:
    """None if it is no table, or cannot be opened: its reader will say what is wrong."""
    with suppress(InputError):
        if not (is_array(file) or holds_lists(file)):
            return Table(file, setting)
    return None


def open_feature_array(file: FeatureFile, scratch: Path | None) -> Rows:
    if file.id not in (None, "row") or file.column is not None:
        raise InputError(
            f"{file.path} is an array, which has no named columns. Give its rows' ids as "
            f"{file.setting}.id_file, and choose columns by position with {file.setting}.columns."
        )
    return select_columns(open_matrix(file, scratch), file)
