"""The user's files, each opened as far as its header: what it is, and which of its columns hold what."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from hopstream.stages.dataset import Description, Edges, Rows
from hopstream.stages.source_settings import FeatureFile, NodeFile, SourceSettings
from hopstream.stages.sources.columns import targets as columns
from hopstream.stages.sources.columns.edges import open_edge_table
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_array
from hopstream.stages.sources.formats.arrays.npz import SparseRows
from hopstream.stages.sources.formats.arrays.views import MemoryRows, PairEdges
from hopstream.stages.sources.formats.tables.json_lists import JsonLists
from hopstream.stages.sources.formats.tables.table import Table, find_parts
from hopstream.stages.sources.user.edge_arrays import open_edge_array
from hopstream.stages.sources.user.feature_files import open_features
from hopstream.stages.sources.user.split_arrays import arrays_of_splits
from hopstream.storage.errors import Faults, InputError

Opened = Rows | ColumnSelection
# Once a fault is found, files of up to this size are still read to find the others.
QUICK_BYTES = 128 << 20


def open_members(file: NodeFile, setting: str, hints: list[str]) -> Opened:
    """A list of ids, or a mask."""
    return open_array(file) if is_array(file) else columns.member_columns(Table(file, setting), file, hints)


def _id_column_names(*files: FeatureFile | NodeFile | None) -> list[str]:
    """The names that these settings give to id columns, which are looked for in the other files too."""
    return [words.plain(file.id) for file in files if file and isinstance(file.id, str) and file.id != "row"]


def _bytes_of(path: Path) -> int:
    with suppress(InputError):
        return sum(part.stat().st_size for part in find_parts(path))
    return 0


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
        self.lists_nodes = bool(settings.features) and settings.missing_nodes != "zeros"
        self._id_names = _id_column_names(settings.features)
        self._all_id_names = _id_column_names(settings.features, settings.labels)
        # The tables of labels and splits of the labelled type, if these files are another type's.
        self.foreign_targets: Callable[[], list[ColumnSelection]] = list
        self._set_aside: list[InputError] = []

    def open_all(self) -> None:
        with Faults() as faults:
            for error in self._set_aside:
                faults.add(error)
            for name in ("edges", "features", "row_ids", "labels", "splits", "kept"):
                faults.attempt(getattr, self, name)

    def without_faulty_targets(self) -> "UserFiles":
        """Lets the other files be checked. Its `open_all` still refuses what was left out."""
        files = self
        for name in ("labels", "split_table", "splits", "kept"):
            try:
                getattr(files, name)
            except InputError as error:
                files = copy.copy(files)
                setattr(files, name, {} if name == "splits" else None)
                files._set_aside = [*files._set_aside, error]
        return files

    def without_edges(self) -> "UserFiles":
        files = UserFiles(self.settings, self.keep, self.scratch, self.like)
        vars(files).update(vars(self), scope=self.scope)
        files.edges = PairEdges(MemoryRows("no edges", np.empty((0, 2), np.int64), None))
        return files

    def stop_before_long_work(self, faults: Faults) -> None:
        files = filter(None, (self.settings.edges, self.settings.features) if faults.found else ())
        if any(_bytes_of(file.path) > QUICK_BYTES for file in files):
            faults.stop_if_any()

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
        return open_edge_table(file, self.lists_nodes)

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
        return open_features(file, self.scratch, self.target_tables, self.like)

    def target_tables(self) -> list[ColumnSelection]:
        """Without those that cannot be opened, which `open_all` reports."""
        opened: list[Opened | None] = []
        with suppress(InputError):
            opened += [self.labels]
        with suppress(InputError):
            opened += [self.split_table, *self.splits.values()]
        foreign = (each for each in self.foreign_targets() if not isinstance(each, columns.DateSelection))
        without_ids = [
            ColumnSelection(f.table, [], f.values) for f in foreign if not f.table.partition_columns
        ]
        return [each for each in opened if isinstance(each, ColumnSelection)] + without_ids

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
