"""Reads the nodes of one type, and their labels, splits and features."""

from collections.abc import Callable

from hopstream.stages.dataset import Dataset, Edges, Rows
from hopstream.stages.sources.checks.first_id import require_known_first_id
from hopstream.stages.sources.checks.labels import require_known_order, require_no_leak, require_usable_splits
from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.checks.remarks import remark_on_minus_one
from hopstream.stages.sources.checks.similar_ids import require_distinct_spellings
from hopstream.stages.sources.checks.stray_rows import require_clear_first_rows, require_no_summary_rows
from hopstream.stages.sources.features.generated import generated_features
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.nodes.ends import Ends
from hopstream.stages.sources.nodes.files import NodeFiles
from hopstream.stages.sources.nodes.finding import find_nodes, rows_without_ids
from hopstream.stages.sources.targets.columns import DateSelection
from hopstream.stages.sources.targets.labels import Labels, read_labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.sources.targets.splits import read_kept, read_splits
from hopstream.storage.errors import Faults


class TypeReader:
    """Making one finds the nodes. Nothing is checked when the workdir is only looked at."""

    labels = Labels()
    splits: dict[str, Rows] | None = None
    kept: Rows | None = None
    features: Rows | None = None
    times: Rows | None = None  # of the nodes, if their undated labels are split by date
    early: Rows | None = None  # of dated nodes: a mask of those on which anything may be fitted

    def __init__(self, files: NodeFiles, ends: Ends, cache: Conversions) -> None:
        self.files, self.cache, self.checks = files, cache, Checks(files, ends, cache)
        checks_ends = cache.is_writable and ends.is_complete
        rows = rows_without_ids(files, ends, cache)
        if checks_ends and rows:
            require_known_first_id(self.checks, rows)
        self.nodes = find_nodes(files, ends, rows, cache)
        if checks_ends:
            require_clear_first_rows(self.checks, self.nodes)
            require_no_summary_rows(self.checks, self.nodes)
            require_distinct_spellings(self.checks, self.nodes)
        if checks_ends and not files.lists_its_nodes:
            remark_on_minus_one(self.nodes)

    def read_values(self, faults: Faults, stop_before_long_work: Callable[[], None]) -> None:
        """The small files come first."""
        features, targets, cache = self.files.features, self.files.targets, self.cache
        by_row, row_ids = (features.by_row(cache), features.row_ids) if features else (None, None)
        rows = by_row.shape[0] if by_row else None
        self.values = reader = NodeValueReader(
            targets, self.nodes, row_ids, rows, cache, asks_about_minus_one=cache.is_writable
        )
        if targets.time_column is None:  # or else they are not by node
            self.labels = faults.attempt(read_labels, reader) or Labels()
            self.splits = faults.attempt(read_splits, reader, self.labels)
        has_dated_labels = self.files.settings.has_dated_labels
        if self.splits and isinstance(targets.split_table, DateSelection) and not has_dated_labels:
            from hopstream.stages.sources.dated.node_dates import times_under_split  # it loads Arrow

            with faults.noting():
                self.times, self.early = times_under_split(self.files, targets.split_table, reader)
        self.kept = faults.attempt(read_kept, reader)
        stop_before_long_work()
        if cache.is_writable:
            with faults.noting():  # the later checks rely on the order
                require_known_order(self.checks, reader)
                faults.attempt(require_usable_splits, self.checks, self.nodes, self.labels, self.splits)
                require_no_leak(self.checks, reader, self.labels)
        stop_before_long_work()
        # Which of a shared table's columns are features is unknown until those of the labels are known.
        unopened = None if targets.labels else targets.label_file
        if features and not (unopened and unopened.path == features.file.path):
            self.features = faults.attempt(features.in_node_order, self.nodes, cache)

    def dataset(self, edges: Edges) -> Dataset:
        """`read_values` must have found no fault."""
        files, labels, splits, revised = self.files, self.labels, self.splits, self.cache.revised
        if files.features and self.features:
            features, description = files.features.prepared(self.features, self.cache, self.early)
        else:
            features, description = generated_features(
                files.settings, self.nodes, files.like, self.cache.workdir
            )
        if labels.rows:
            dated = files.settings.splits and files.settings.splits.valid_from
            description |= labels.description
            description["split"] = "date" if dated else "given" if splits else "random"
        files.shape = features.shape
        dataset = Dataset(
            self.nodes.count,
            edges,
            features,
            revised("labels", labels.rows),
            splits and {name: revised("splits", rows) for name, rows in splits.items()},
            self.nodes.user_ids,
            revised("kept", self.kept),
            labels.names,
            description,
            amounts=labels.amounts,
            node_times=self.times,
        )
        return files.reduction.applied(dataset, self.cache, self.early)
