"""The user's files, each opened as far as its header: what it is, and which of its columns hold what."""

from functools import cached_property
from pathlib import Path

from hopstream.stages.dataset import Description, Edges, Rows
from hopstream.stages.source_settings import FeatureFile, NodeFile, SourceSettings
from hopstream.stages.sources.columns import targets as columns
from hopstream.stages.sources.columns.edges import open_edge_table
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.json_lists import JsonLists
from hopstream.stages.sources.formats.matrices import is_array, open_array
from hopstream.stages.sources.formats.npz import SparseRows
from hopstream.stages.sources.formats.table import Table
from hopstream.stages.sources.user.edge_arrays import open_edge_array
from hopstream.stages.sources.user.feature_files import open_features
from hopstream.stages.sources.user.split_arrays import arrays_of_splits
from hopstream.storage.errors import InputError

Opened = Rows | ColumnSelection


def open_members(file: NodeFile, setting: str, hints: list[str]) -> Opened:
    """A list of ids, or a mask."""
    return open_array(file) if is_array(file) else columns.member_columns(Table(file, setting), file, hints)


def _id_column_names(*files: FeatureFile | NodeFile | None) -> list[str]:
    """The names that these settings give to id columns, which are looked for in the other files too."""
    return [words.plain(file.id) for file in files if file and isinstance(file.id, str) and file.id != "row"]


class UserFiles:
    """Opens each file on first use. `scratch` is a folder for temporary copies."""

    scope = ""  # tells what is remembered of these files from that of another type's

    def __init__(
        self,
        settings: SourceSettings,
        keep: Path | None,
        scratch: Path | None,
        like: Description | None = None,
    ) -> None:
        self.settings, self.keep, self.scratch, self.like = settings, keep, scratch, like or {}
        self.text_ids = settings.ids == "text"
        self._id_names = _id_column_names(settings.features)
        self._all_id_names = _id_column_names(settings.features, settings.labels)

    def unpack_in(self, scratch: Path) -> None:
        """Reopen the arrays that may need unpacking, now that there is a place for it."""
        self.scratch = scratch
        for name in ("edges", "features", "labels"):
            if (file := getattr(self.settings, name)) and is_array(file):
                vars(self).pop(name, None)

    @cached_property
    def edges(self) -> Edges | SparseRows | ColumnSelection:
        file = self.settings.edges
        if file is None:
            raise InputError("No graph is given. Set source.edges.")
        if is_array(file):
            return open_edge_array(file, self.scratch)
        if file.weight_file:
            raise InputError(f"{file.path} is a table. Name its column of weights with source.edges.weight.")
        return open_edge_table(file)

    @cached_property
    def features(self) -> Opened | JsonLists | None:
        """None for random features."""
        file = self.settings.features
        if (file is None) == (self.settings.random_features is None):
            raise InputError(
                "Set either source.features or, for a graph that has none, source.random_features to the "
                "width of seeded random ones, such as 64. With labels, train.model=auto needs neither."
            )
        if file is None:
            return None
        return open_features(file, self.scratch, self._target_tables, self.like)

    def _target_tables(self) -> list[ColumnSelection]:
        opened = [self.labels, self.split_table, *self.splits.values()]
        return [each for each in opened if isinstance(each, ColumnSelection)]

    @cached_property
    def row_ids(self) -> Opened | None:
        """The ids of the rows of a feature array."""
        path = self.settings.features.id_file if self.settings.features else None
        opened = open_members(NodeFile(path=path), "source.features.id_file", []) if path else None
        if isinstance(opened, ColumnSelection) and opened.values:
            raise InputError(f"{path} holds only 0 and 1. Give the id of each row of the features.")
        return opened

    @cached_property
    def labels(self) -> Opened | None:
        file = self.settings.labels
        if file is None:
            return None
        if is_array(file):
            return open_array(file, self.scratch)
        return columns.label_columns(Table(file, "source.labels"), file, self._id_names)

    @cached_property
    def split_table(self) -> ColumnSelection | None:
        splits = self.settings.splits
        if splits is None or (file := splits.combined()) is None:
            return None
        if splits.valid_from:
            if is_array(file):
                raise InputError(f"{file.path} is an array. To split by date, give a table of ids and dates.")
            return columns.date_column(Table(file, "source.splits"), splits, self._all_id_names)
        if is_array(file):
            return None
        return columns.split_columns(Table(file, "source.splits"), file, self._all_id_names)

    @cached_property
    def splits(self) -> dict[str, Opened]:
        """The splits that are not in `split_table`."""
        if self.settings.splits is None or self.split_table:
            return {}
        if file := self.settings.splits.combined():
            return dict(arrays_of_splits(file))
        separate, hints = self.settings.splits.separate().items(), self._all_id_names
        return {name: open_members(file, f"source.splits.{name}", hints) for name, file in separate}

    @cached_property
    def kept(self) -> Opened | None:
        if self.keep is None:
            return None
        return open_members(NodeFile(path=self.keep), "propagate.keep", self._all_id_names)
