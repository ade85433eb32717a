"""The files of labels, splits and nodes to keep, each opened as far as its header."""

import re
from collections.abc import Sequence
from pathlib import Path

from hopstream.stages.file_settings import FeatureFile, LabelFile, NodeFile, SplitFiles
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_array
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.opened import ColumnSelection, Opened, OpenedArray
from hopstream.stages.sources.targets import columns
from hopstream.stages.sources.targets.split_arrays import arrays_of_splits
from hopstream.stages.timeline import NUMBER
from hopstream.storage.errors import Faults, InputError


def open_members(file: NodeFile, setting: str, hints: list[str], text_ids: bool) -> Opened:
    """A list of ids, or a mask."""
    if is_array(file):
        return OpenedArray(open_array(file))
    return columns.member_columns(Table(file, setting, text_ids), file, hints)


class TargetFiles:
    """A file that is not given is None, and so is one that could not be opened."""

    label_file: LabelFile | None = None
    labels: Opened | None = None
    split_table: ColumnSelection | None = None
    kept: Opened | None = None
    time_column: int | None = None  # of the labels, if a node may have one for each date

    def __init__(self, settings: SourceSettings) -> None:
        self.settings = settings
        self.splits: dict[str, Opened] = {}  # those that are not in `split_table`

    def open(
        self,
        labels: LabelFile | None,
        splits: SplitFiles | None,
        keep: Path | None,
        features: FeatureFile | None,
        id_names: Sequence[str] = (),
    ) -> None:
        """The name that a setting gives to one file's column of ids is looked for in the later files too.

        Dated labels, whose ids repeat, are also searched for the plain `id_names`.
        """
        self.label_file = labels
        with Faults() as faults:
            if labels:
                faults.attempt(self._open_labels, labels, _id_column_names(features), id_names)
            hints = _id_column_names(features, self.label_file)
            if splits and not self._is_by_label_dates(splits):
                faults.attempt(self._open_splits, splits, hints)
            if keep:
                self.kept = open_members(NodeFile(path=keep), "propagate.keep", hints, self.settings.text_ids)

    @property
    def labels_and_splits(self) -> list[Opened]:
        return [each for each in (self.labels, self.split_table, *self.splits.values()) if each]

    def unpack_in(self, scratch: Path) -> None:
        if self.label_file and self.labels and self.labels.in_place:
            self.labels = OpenedArray(open_array(self.label_file, scratch))

    @property
    def has_dates(self) -> bool:
        """Whether the times of dated labels are dates, rather than numbers."""
        from hopstream.stages.sources.formats.values.times import holds_numbers

        if self.labels and (table := self.labels.as_table) and self.time_column is not None:
            return not holds_numbers(table.table, self.time_column)
        return bool(self.label_file and not re.fullmatch(NUMBER, str(self.label_file.time)))

    def _is_by_label_dates(self, splits: SplitFiles) -> bool:
        own = self.label_file.path if self.label_file and self.time_column is not None else None
        return splits.valid_from is not None and splits.path in (None, own)

    def _open_labels(self, file: LabelFile, hints: list[str], id_names: Sequence[str]) -> None:
        if is_array(file):
            self.labels = OpenedArray(open_array(file))
            return
        table = Table(file, "source.labels", self.settings.text_ids)
        self.time_column = columns.label_time_column(table, file)
        if self.time_column is not None:
            file = self.label_file = columns.with_dated_columns(
                table, file, self.time_column, [*hints, *id_names]
            )
        self.labels = columns.label_columns(table, file, hints)

    def _open_splits(self, splits: SplitFiles, hints: list[str]) -> None:
        text_ids = self.settings.text_ids
        if (file := splits.combined()) is None:
            self.splits = {
                name: open_members(each, f"source.splits.{name}", hints, text_ids)
                for name, each in splits.separate().items()
            }
        elif is_array(file) and splits.valid_from:
            raise InputError(f"{file.path} is an array. To split by date, give a table of ids and dates.")
        elif is_array(file):
            self.splits = {name: OpenedArray(rows) for name, rows in arrays_of_splits(file).items()}
        elif splits.valid_from:
            self.split_table = columns.date_column(Table(file, "source.splits", text_ids), splits, hints)
        else:
            self.split_table = columns.split_columns(Table(file, "source.splits", text_ids), file, hints)


def _id_column_names(*files: FeatureFile | NodeFile | None) -> list[str]:
    return [words.plain(file.id) for file in files if file and isinstance(file.id, str) and file.id != "row"]
