"""One type's files, each opened as far as its header: what it is, and which of its columns hold what."""

from pathlib import Path
from typing import Any

from hopstream.stages.file_settings import FeatureFile, NodeFile, SplitFiles
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.edges.columns import called_like_type
from hopstream.stages.sources.features.dates import only_ids, open_dates
from hopstream.stages.sources.features.files import open_feature_array, open_features, table_in
from hopstream.stages.sources.features.reader import FeatureReader
from hopstream.stages.sources.features.reduced import Reduction
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.join.id_column import called_like_ids
from hopstream.stages.sources.join.opened import ColumnSelection, Opened, OpenedArray, tables_among
from hopstream.stages.sources.layout import NodeInput
from hopstream.stages.sources.targets.columns import DateSelection
from hopstream.stages.sources.targets.files import TargetFiles, open_members
from hopstream.stages.timeline import Clock
from hopstream.storage.errors import Faults, InputError
from hopstream.storage.preparation import FeaturePreparation


class NodeFiles:
    """A file that is not given is None, and so is one that could not be opened."""

    features: FeatureReader | None = None
    listed: Opened | None = None  # the ids of a type without features
    shape: tuple[int, ...] | None = None  # of the features before any reduction, once they are read
    dates: ColumnSelection | None = None  # in a dated run: its columns of dates, which are then no features
    is_dated = False  # whether the first of those says when each node came to be

    def __init__(self, given: NodeInput, settings: SourceSettings, like: FeaturePreparation) -> None:
        self.name, self.given, self.settings, self.like = given.name, given, settings, like
        self.feature_file: FeatureFile | None = self._with_id_column(given.features)
        self.targets, self.reduction = TargetFiles(settings), Reduction(given.features, like.projection)

    @property
    def opened(self) -> list[Opened]:
        own = [self.features.opened, self.features.row_ids] if self.features else [self.listed]
        return [each for each in (*own, *self.targets.labels_and_splits, self.targets.kept) if each]

    def tables_by_id(self, of_features: Opened | None) -> list[ColumnSelection]:
        """Those with a column of ids, among the given file and the tables of labels and splits."""
        files = of_features, self.targets.labels, self.targets.split_table
        return [each for each in tables_among(*files) if each.ids]

    def require_own_ids(self, other_types: list[str]) -> None:
        """Refuse a table whose ids were taken, unasked, from a column that is called like another type."""
        for own in self.tables_by_id(self.features.opened if self.features else None):
            table = own.table
            alike = [name for name in other_types if own.ids[0] in called_like_type(table, name)]
            if alike and getattr(table.file, "id", None) is None:
                raise InputError(
                    f"{table.name} should name nodes of the type {self.name}, but its ids are in column "
                    f"{table.listed(own.ids)}, which is called like the type {alike[0]}. Check the file and "
                    f"source.labelled_type, or set {table.setting}.id to the column of the ids."
                )

    @property
    def is_open(self) -> bool:
        """Whether its features or its list of ids, if it has either, could be opened."""
        return bool(self.features or self.listed or not (self.given.features or self.given.ids))

    @property
    def lists_its_nodes(self) -> bool:
        """Whether its features say which nodes there are, whatever the edges name."""
        return self.feature_file is not None and self.settings.missing_nodes != "zeros"

    def open_targets(self, keep: Path | None, end_names: list[str]) -> None:
        """Only the labelled type has any. `end_names` are those of its columns among the edges."""
        labels, splits = map(self._with_id_column, (self.settings.label_file, self.settings.splits))
        names = [words.plain(name) for name in (*end_names, self.name, f"{self.name}id")]
        id_names = [name for name in names if name not in words.LABELS]
        self.targets.open(labels, splits, keep, self.feature_file, id_names)

    def open(
        self, labelled: TargetFiles, clock: Clock | None = None, trained: list[str] | None = None
    ) -> None:
        """The columns of the labels and splits are features of no type.

        A dated run has a `clock`. `trained` names the columns of dates of `propagate.like`.
        """
        text_ids = self.settings.text_ids
        if ids := self.given.ids:
            self.listed = open_members(ids, f"source.nodes.{self.name}.ids", [], text_ids)
        if (file := self.feature_file) is None:
            return
        targets = tables_among(*labelled.labels_and_splits)
        if labelled is not self.targets:  # whose ids and dates say nothing of this type
            foreign = [t for t in targets if not (isinstance(t, DateSelection) or t.table.partition_columns)]
            targets = [ColumnSelection(each.table, [], each.values) for each in foreign]
        if clock and (dated := open_dates(file, clock, trained, text_ids)):
            self.is_dated, table, dates = file.is_dated, *dated
            if own := only_ids(table, file, dates, targets):  # the table lists nodes without features
                self.listed, self.dates = ColumnSelection(table, own, []), ColumnSelection(table, own, dates)
                self.feature_file = None
                return
            # Left to itself, a table is encoded only if some cell calls for it, which may be a later node's.
            encodes = {"vectorize": True} if self.is_dated and file.encodes is None else {}
            file = file.model_copy(update={"exclude": (*file.exclude, *dates)} | encodes)
        with Faults() as faults:
            opened = faults.attempt(open_features, file, targets, self.like.encoders, text_ids)
            row_ids = _open_row_ids(file, text_ids)
        self.features = FeatureReader(file, opened, row_ids, self.like) if opened else None
        if clock and dated and opened and opened.as_table:
            self.dates = ColumnSelection(table, opened.as_table.ids, dates)

    def unpack_in(self, scratch: Path) -> None:
        """Reopen the arrays that may need unpacking, now that there is a place for it."""
        self.targets.unpack_in(scratch)
        if self.features and self.features.opened.in_place:
            self.features.opened = OpenedArray(open_feature_array(self.features.file, scratch))

    def _with_id_column(self, file: Any) -> Any:
        """The settings of a table, with its column such as product_id as `id` if that would be asked for."""
        single = file.combined() if isinstance(file, SplitFiles) else file
        if not (self.settings.is_typed and single and single.id is None and (table := table_in(single, ""))):
            return file
        called = called_like_ids(table, table.columns)
        is_clear = table.called(words.IDS) or table.named_index or called[:1] == table.columns[:1]
        if not is_clear and (own := [i for i in called_like_type(table, self.name) if i in called]):
            return file.model_copy(update={"id": table.names[own[0]]})
        return file


def _open_row_ids(file: FeatureFile, text_ids: bool) -> Opened | None:
    if file.id_file is None:
        return None
    opened = open_members(NodeFile(path=file.id_file), f"{file.setting}.id_file", [], text_ids)
    if opened.as_table and opened.as_table.values:
        raise InputError(f"{file.id_file} holds only 0 and 1. Give the id of each row of the features.")
    return opened
