"""One file of edges between two types, and the ids that such files give for a type."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from hopstream.stages.dataset import Edges
from hopstream.stages.source_settings import NodeFile, SourceSettings
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.typed.layout import SHORT_FORM, RelationSettings, naming, type_settings
from hopstream.stages.sources.user.edge_arrays import listed_edges
from hopstream.stages.sources.user.inputs import UserFiles, open_members
from hopstream.stages.sources.user.nodes import id_listing
from hopstream.storage.workdir_view import WorkdirView

if TYPE_CHECKING:
    from hopstream.stages.sources.join.listing import IdBatch, Listing


class RelationFile:
    """With a column of types, it holds a relation for each of that column's values."""

    def __init__(self, name: str, given: RelationSettings, source: SourceSettings) -> None:
        self.name, (self.key, self.file, self.types) = name, given
        settings = SourceSettings(
            edges=self.file, random_features=0, ids=source.ids, missing_nodes=source.missing_nodes
        )
        self.inputs = UserFiles(settings, None, None)
        featured = {name for name, own in type_settings(source).items() if own.features}
        self.inputs.lists_nodes = source.missing_nodes != "zeros" and bool(featured & {*self.types})
        self.listed: Any = None  # after `prepare`: a `ColumnSelection` or `Edges`

    @property
    def opened(self) -> Edges | SparseRows | ColumnSelection:
        with naming(edges=self.key):
            return self.inputs.edges

    def cache(self, workdir: WorkdirView) -> Conversions:
        return Conversions(workdir, self.inputs.settings, None)

    def prepare(self, workdir: WorkdirView) -> None:
        cache = self.cache(workdir)
        self.listed = listed_edges(self.opened, self.file, cache)
        self.identity = cache.revised("edges", self.listed).identity

    @property
    def type_column(self) -> int | None:
        if self.file.type is None or not isinstance(opened := self.opened, ColumnSelection):
            return None
        return opened.table.find(self.file.type, "type")

    def relation_name(self, value: str) -> str:
        return value if self.name == SHORT_FORM else f"{self.name}:{value}"

    def listing(self, weights: bool = False) -> "Listing":
        from hopstream.stages.sources.join.listing import edge_table_listing

        is_weighted_table = weights and isinstance(self.listed, ColumnSelection)
        return (edge_table_listing if is_weighted_table else id_listing)(self.listed, self.inputs.text_ids)


def one_side(listing: "Listing", side: int) -> "Listing":
    """Only the sources (0) or the targets (1). Rows that lack an end are reported with the sources."""

    def batch(parse: Callable[[], "IdBatch"]) -> "IdBatch":
        both = parse()
        return both._replace(ids=[both.ids[side]], loose_ends=None if side else both.loose_ends)

    return replace(listing, tasks=lambda: (partial(batch, task) for task in listing.tasks()), id_columns=())


class Ends:
    """The ids of one type in all files, which take the place of the edges when its nodes are found."""

    count, weighted = 0, False

    def __init__(self, name: str, files: list[RelationFile], ids: NodeFile | None) -> None:
        self.listed = ids and open_members(ids, f"source.nodes.{name}.ids", [])
        self.text_ids = files[0].inputs.text_ids
        self.sides = [(file, side) for file in files for side in (0, 1) if file.types[side] == name]
        self.name = " and ".join(dict.fromkeys(str(file.file.path) for file, _ in self.sides))

    @property
    def identity(self) -> Any:
        return {
            "ends": [[file.identity, side] for file, side in self.sides],
            "ids": self.listed and self.listed.identity,
        }

    @property
    def ends(self) -> list[tuple[Any, str, int]]:
        """Each opened file, the key of its settings, and the side that is of this type."""
        return [(file.opened, file.key, side) for file, side in self.sides]

    def listing(self) -> "Listing":
        from hopstream.stages.sources.join.listing import Listing, without_placeholders

        parts = [one_side(file.listing(), side) for file, side in self.sides]
        parts = parts if self.text_ids else list(map(without_placeholders, parts))
        parts += [id_listing(self.listed, self.text_ids)] if self.listed else []

        def tasks() -> Iterator[Callable[[], "IdBatch"]]:
            return (task for part in parts for task in part.tasks())

        return Listing(self.name, tasks, sum(part.estimated_rows for part in parts))
