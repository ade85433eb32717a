"""The files of labels, splits and nodes to keep, each opened as far as its header."""

from pathlib import Path

from hopstream.stages.source_settings import FeatureFile, LabelFile, NodeFile, SourceSettings, SplitFiles
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_array
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.opened import ColumnSelection, Opened, OpenedArray
from hopstream.stages.sources.targets import columns
from hopstream.stages.sources.targets.split_arrays import arrays_of_splits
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

    def __init__(self, settings: SourceSettings) -> None:
        self.settings = settings
        self.splits: dict[str, Opened] = {}  # those that are not in `split_table`

    def open(
        self,
        labels: LabelFile | None,
        splits: SplitFiles | None,
        keep: Path | None,
        features: FeatureFile | None,
    ) -> None:
        """The name that a setting gives to one file's column of ids is looked for in the later files too."""
        self.label_file, hints = labels, _id_column_names(features, labels)
        with Faults() as faults:
            if labels:
                faults.attempt(self._open_labels, labels, _id_column_names(features))
            if splits and (splits.path or splits.train):
                faults.attempt(self._open_splits, splits, hints)
            if keep:
                self.kept = open_members(NodeFile(path=keep), "propagate.keep", hints, self.settings.text_ids)

    @property
    def labels_and_splits(self) -> list[Opened]:
        return [each for each in (self.labels, self.split_table, *self.splits.values()) if each]

    def unpack_in(self, scratch: Path) -> None:
        if self.label_file and self.labels and self.labels.in_place:
            self.labels = OpenedArray(open_array(self.label_file, scratch))

    def _open_labels(self, file: LabelFile, hints: list[str]) -> None:
        if is_array(file):
            self.labels = OpenedArray(open_array(file))
        else:
            self.labels = columns.label_columns(
                Table(file, "source.labels", self.settings.text_ids), file, hints
            )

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
