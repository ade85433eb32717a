"""The nodes of one type, with their features, read as those of a graph of one type are."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hopstream.stages.dataset import Description, Edges
from hopstream.stages.source_settings import SourceSettings, SplitFiles
from hopstream.stages.sources.columns.edges import called_like_type
from hopstream.stages.sources.columns.selection import ColumnSelection, called_like_ids
from hopstream.stages.sources.formats import find_format, words
from hopstream.stages.sources.formats.arrays.matrices import is_array
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.typed.layout import TypeSettings, renamed
from hopstream.stages.sources.typed.relation_file import Ends, RelationFile
from hopstream.stages.sources.user.builder import DatasetBuilder
from hopstream.stages.sources.user.files import FileSource
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir_view import WorkdirView


class _TypeFiles(UserFiles):
    def __init__(
        self, name: str, ends: Ends, settings: SourceSettings, keep: Path | None, like: Description
    ) -> None:
        super().__init__(settings, keep, None, like)
        self.ends, self.scope = ends, f" of {name}"

    @property
    def edges(self) -> Any:
        return self.ends


class _TypeBuilder(DatasetBuilder):
    def edges(self, listed: Any, nodes: Nodes) -> Edges:
        """The relations are numbered apart, since each needs the nodes of two types."""
        return listed


class TypeSource(FileSource):
    """Only the labelled type has labels, splits and kept nodes. One without features reads as ones."""

    builder = _TypeBuilder

    def __init__(
        self,
        name: str,
        own: TypeSettings,
        files: list[RelationFile],
        source: SourceSettings,
        keep: Path | None,
        like: Description,
    ) -> None:
        ends = Ends(name, files, own.ids)
        file, first_id = _first_id(name, [file for file, _ in ends.sides])
        changes = {
            "edges": file.file.model_copy(update={"first_id": first_id, "shared_ids": True}),
            "features": _with_id_column(own.features, name),
            "labels": _with_id_column(source.labels, name),
            "splits": _with_id_column(source.splits, name),
            "random_features": None if own.features else source.random_features or 0,
        }
        super().__init__(source.model_copy(update=changes), keep, like)
        self.inputs = _TypeFiles(name, ends, self.settings, keep, like)
        self.name, self.keys = name, {"edges": file.key, "features": own.key}

    def nodes(self, workdir: WorkdirView, runtime: Runtime) -> Nodes:
        nodes = self._builder(workdir, runtime).nodes()
        return replace(nodes, advice=renamed(nodes.advice, features=self.keys["features"]))

    def require_own_ids(self, others: list[str]) -> None:
        """Refuse a table whose ids were taken, unasked, from a column that is called like another type."""
        inputs, given = self.inputs.without_faulty_targets(), self.settings
        tables = (
            (inputs.features, given.features),
            (inputs.labels, given.labels),
            (inputs.split_table, given.splits),
        )
        for opened, file in tables:
            if not (file and file.id is None and isinstance(opened, ColumnSelection) and opened.ids):
                continue
            table, column = opened.table, opened.ids[0]
            if alike := [name for name in others if column in called_like_type(table, name)]:
                raise InputError(
                    f"{table.name} should name nodes of the type {self.name}, but its ids are in column "
                    f"{table.listed([column])}, which is called like the type {alike[0]}. Check the file and "
                    f"source.labelled_type, or set {table.setting}.id to the column of the ids."
                )


def _with_id_column(file: Any, name: str) -> Any:
    """The settings of a table, with its column such as product_id as `id` if that would be asked for."""
    single = file.combined() if isinstance(file, SplitFiles) else file
    if single is None or single.id is not None or is_array(single) or find_format(single.path, "index lists"):
        return file
    with suppress(InputError):  # reading it will say what is wrong
        table = Table(single, "")
        called = called_like_ids(table, table.columns)
        is_clear = table.called(words.IDS) or table.named_index or called[:1] == table.columns[:1]
        if not is_clear and (own := [i for i in called_like_type(table, name) if i in called]):
            return file.model_copy(update={"id": table.names[own[0]]})
    return file


def _first_id(name: str, files: list[RelationFile]) -> tuple[RelationFile, int | None]:
    """The one that the type's relations agree on, and a file that gives it."""

    def first_of(file: RelationFile) -> int | None:
        is_matrix = is_array(file.file) and isinstance(file.opened, SparseRows)
        return 0 if file.file.first_id is None and is_matrix else file.file.first_id

    given = {first: file for file in files if (first := first_of(file)) is not None}
    if len(given) > 1:
        listed = " and ".join(f"from {first} in source.{file.key}" for first, file in given.items())
        raise InputError(
            f"The ids of the type {name} count {listed}. Number them alike, and give each relation the same "
            "first_id. A matrix counts from 0 unless it has one."
        )
    return next(((file, first) for first, file in given.items()), (files[0], None))
