"""Reading new files the way that a model's own were read."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from hopstream.stages.dataset import Source
from hopstream.stages.file_settings import Column, EdgeFile, FeatureFile, FileSettings, LabelFile, TextFormat
from hopstream.stages.sources.features.files import table_in
from hopstream.stages.sources.formats import FORMATS, words
from hopstream.stages.sources.formats.arrays.matrices import is_array
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.source import FileSource
from hopstream.storage.errors import InputError
from hopstream.storage.preparation import FeaturePreparation

# The settings that depend on a file's suffix, and on whether it is a table or an array.
SUFFIX_KEYS = {"key", "shape", "dtype"}
COLUMN_KEYS = {
    *("source", "target", "weight", "weight_file", "time"),
    *("id", "id_file", "column", "columns", "exclude"),
}


def columns_read(source: Source) -> dict[str, Any]:
    """Which columns of the user's tables an opened source has read, as JSON."""
    read = {
        key: (_edge_columns if len(each.ids) == 2 else _feature_columns)(each)
        for key, each in _tables(source).items()
    }
    return {key: columns for key, columns in read.items() if columns}


def _tables(source: Source) -> dict[str, ColumnSelection]:
    return source.tables() if isinstance(source, FileSource) else {}


def names_its_nodes(source: Source) -> bool:
    return isinstance(source, FileSource) and source.names_its_nodes()


def require_trained_ids(source: Source, read: dict[str, Any], given: dict[str, Any]) -> None:
    """Refuse a table without ids in place of one that had them. `given` has the user's settings by file."""
    for key, table in _tables(source).items():
        name = read.get(key, {}).get("id")
        if name and not table.ids and "id" not in given.get(key, ()):
            raise InputError(
                f"{table.table.name} lacks the column {words.show(name)}, which held the nodes' ids in "
                f"training. Add it, or name another with source.{key}.id; or, if row i is node i, set "
                f"source.{key}.id=row."
            )


def _edge_columns(edges: ColumnSelection) -> dict[str, Any]:
    names = [edges.table.names[column] for column in (*dict.fromkeys(edges.ids), *edges.values)]
    return dict(zip(("source", "target", "weight"), names, strict=False)) if edges.table.has_header else {}


def _feature_columns(features: ColumnSelection) -> dict[str, Any]:
    table = features.table
    unused = sorted(set(table.columns) - {*features.ids, *features.values})
    return {
        "id": table.names[features.ids[0]] if features.ids else "",
        "unused": [_name_or_position(table, column) for column in unused],
        "width": table.width,
    }


def settings_that_apply(trained: dict[str, Any], path: Path) -> dict[str, Any]:
    """Those of a trained file's settings that also hold for the file at `path`."""
    old, dropped = Path(trained["path"]), set()
    suffixes = {old.suffix.lower(), path.suffix.lower()}
    if len(suffixes) > 1:
        dropped |= SUFFIX_KEYS
    if suffixes == {".csv", ".tsv"}:
        dropped.add("delimiter")
    if _formats(old) != _formats(path):
        dropped |= TextFormat.model_fields.keys()
    if _holds_array(trained, old) != _holds_array(_without(trained, dropped), path):
        dropped |= COLUMN_KEYS
    return _without(trained, dropped)


def with_edge_columns(file: EdgeFile, given: Collection[str], read: dict[str, str]) -> EdgeFile:
    """`file` with the trained columns, if it has them all. `given` are the keys that the user has set."""
    wanted = _without(read, given)
    if not wanted or (table := table_in(file, file.setting)) is None:
        return file
    found = {key: _find(table, name) for key, name in wanted.items()}
    if None in found.values():
        return file
    unweighted = {} if "weight" in (*read, *given) else {"weight": "none"}
    return file.model_copy(update=found | unweighted)


def with_feature_columns(
    file: FeatureFile, given: Collection[str], read: dict[str, Any], trained: FeaturePreparation
) -> FeatureFile:
    """`file` with the trained columns, in their order."""
    if (table := table_in(file, file.setting)) is None:
        return file
    changes: dict[str, Any] = {}
    if read:
        unused = (_find(table, each) if isinstance(each, str) else each for each in read["unused"])
        same_places = table.width == read["width"] and not table.has_header
        changes["exclude"] = tuple(each for each in unused if isinstance(each, str) or same_places)
        changes |= {"id": name} if (name := _find(table, read["id"])) else {}
    names = None if trained.encoders else trained.columns  # encoders find their own columns
    if names and table.has_header and len(set(names)) == len(names) and not {"column", "columns"} & {*given}:
        changes["columns"] = _all_columns(table, names)
        changes.setdefault("exclude", ())
    return file.model_copy(update=_without(changes, given))


def with_label_columns(file: LabelFile, given: Collection[str], names: list[str]) -> LabelFile:
    """`file` with the columns that held the labels and their ids in training, as far as it has them."""
    if (table := table_in(file, "source.labels")) is None:
        return file
    changes: dict[str, Any] = {}
    if isinstance(file.id, str) and file.id != "row":
        changes["id"] = _find(table, file.id)
    if found := [name for each in names if (name := _find(table, each))]:
        changes |= {"columns": tuple(found)} if len(names) > 1 else {"column": found[0]}
    elif names:
        changes |= {"column": None, "columns": None}
    return file.model_copy(update=_without(changes, given))


def _all_columns(table: Table, names: list[str]) -> tuple[Column, ...]:
    exact = {table.title(column): _name_or_position(table, column) for column in table.columns}
    found = {name: exact[name] if name in exact else _find(table, name) for name in names}
    if lacking := [name for name, column in found.items() if column is None]:
        raise InputError(
            f"{table.name} lacks {len(lacking):,} of the columns that the model was trained on: "
            f"{', '.join(map(words.show, lacking[:12]))}. Add them; or, if they have other names now, list "
            f"all {len(names):,} in their trained order in {table.setting}.columns."
        )
    return tuple(column for column in found.values() if column is not None)


def _find(table: Table, name: str) -> str | None:
    """The table's own spelling of a column's name, if it has that column."""
    alike = [table.names[column] for column in table.called([words.plain(name)])]
    return name if name in alike else next(iter(alike), None)


def _name_or_position(table: Table, column: int) -> Column:
    return table.names[column] or column


def _formats(path: Path) -> set[str]:
    return {name for name, entry in FORMATS.items() if entry.matches(path)}


def _holds_array(settings: dict[str, Any], path: Path) -> bool:
    return is_array(FileSettings(path=path, shape=settings.get("shape"), dtype=settings.get("dtype")))


def _without(settings: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
