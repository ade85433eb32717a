"""In a typed graph, the names of the types show which column of a type's own table holds its ids."""

from contextlib import suppress
from typing import Any

from hopstream.stages.source_settings import SplitFiles
from hopstream.stages.sources.edges.columns import called_like_type
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import is_array
from hopstream.stages.sources.formats.tables.json_lists import holds_lists
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.id_column import called_like_ids
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.storage.errors import InputError


def with_id_column(file: Any, name: str) -> Any:
    """The settings of a table, with its column such as product_id as `id` if that would be asked for."""
    single = file.combined() if isinstance(file, SplitFiles) else file
    if single is None or single.id is not None or is_array(single) or holds_lists(single):
        return file
    with suppress(InputError):  # reading it will say what is wrong
        table = Table(single, "")
        called = called_like_ids(table, table.columns)
        is_clear = table.called(words.IDS) or table.named_index or called[:1] == table.columns[:1]
        if not is_clear and (own := [i for i in called_like_type(table, name) if i in called]):
            return file.model_copy(update={"id": table.names[own[0]]})
    return file


def require_own_ids(selection: ColumnSelection, name: str, others: list[str]) -> None:
    """Refuse a table whose ids were taken, unasked, from a column that is called like another type."""
    table = selection.table
    if getattr(table.file, "id", None) is not None:
        return
    if alike := [other for other in others if selection.ids[0] in called_like_type(table, other)]:
        raise InputError(
            f"{table.name} should name nodes of the type {name}, but its ids are in column "
            f"{table.listed(selection.ids)}, which is called like the type {alike[0]}. Check the file and "
            f"source.labelled_type, or set {table.setting}.id to the column of the ids."
        )
