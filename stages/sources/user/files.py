"""A graph given as the user's own files. Numbered arrays are read in place; the rest is converted once."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Description, Edges, Sizes
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.formats.tables.json_lists import JsonLists
from hopstream.stages.sources.join.blocks import Conversions, NotConvertedError
from hopstream.stages.sources.user.builder import DatasetBuilder
from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.features import encoded_sizes
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.stages.sources.user.reader_needs import reader_needs
from hopstream.stages.sources.user.remarks import remark_on
from hopstream.storage.errors import Faults, InputError
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

# Arrow's libraries, one reading thread and the smallest table of ids.
TABLE_READER_BYTES = 96 * MIB
# Used to estimate the node count before the file is read. The estimates are low, so that they refuse no run.
EDGES_PER_NODE, JSON_BYTES_PER_NODE = 100, 1000


class FileSource:
    builder = DatasetBuilder

    def __init__(
        self, settings: SourceSettings, keep: Path | None = None, like: Description | None = None
    ) -> None:
        self.settings, self.keep, self.like = settings, keep, like or {}
        self.inputs = UserFiles(settings, keep, None, self.like)
        self._known: Dataset | None = None

    def sizes(self) -> Sizes:
        """Exact once `open` or `peek` has given the data set."""
        inputs, data = self.inputs, self._known
        inputs.open_all()
        sizes = _estimate(inputs)
        if data is None:
            return encoded_sizes(sizes, inputs)
        tasks = data.labels.shape[1] if data.labels and len(data.labels.shape) == 2 else 1
        return replace(
            sizes,
            nodes=data.nodes,
            edges=data.edges.count,
            width=data.features.shape[1],
            weighted=data.edges.weighted,
            classes=len(data.class_names or ()),
            tasks=tasks,
            split_rows=_listed_rows(list((data.splits or {}).values())),
            kept_rows=_listed_rows([data.kept] if data.kept else []),
            staged_bytes=0,
            reader_memory=reader_needs(inputs).memory,
            exact=True,
        )

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        self._known = self._builder(workdir, runtime).dataset(self.like)
        remark_on(self.inputs, self._known)
        return self._known

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        try:
            self._known = self._builder(WorkdirView(workdir.path), Runtime(0)).dataset(self.like)
        except NotConvertedError:
            return None
        return self._known

    def check_without_edges(self, workdir: WorkdirView, runtime: Runtime, faults: Faults) -> Nodes | None:
        return self._builder(workdir, runtime).check_without_edges(faults)

    def opened_files(self) -> dict[str, Any]:
        """By their keys below `source`."""
        return {"edges": self.inputs.edges, "features": self.inputs.features}

    def _builder(self, workdir: WorkdirView, runtime: Runtime) -> DatasetBuilder:
        try:
            cache = Conversions(workdir, self.settings, self.keep)
        except InputError:  # a file is missing, and the others may have faults too
            self.inputs.open_all()
            raise
        if writable := isinstance(workdir, Workdir):
            self.inputs.unpack_in(workdir.scratch)
        inputs = self.inputs.without_faulty_targets()
        return self.builder(inputs, cache, runtime, Checks(inputs, cache, runtime) if writable else None)


def _listed_rows(lists: list[Any]) -> int | None:
    """How many nodes these arrays of ids list. None if a table or a mask would have to be read."""
    countable = lists and not any(
        isinstance(rows, ColumnSelection) or rows.dtype == np.bool_ for rows in lists
    )
    return sum(rows.shape[0] for rows in lists) if countable else None


def estimated_edges(edges: Edges | SparseRows | ColumnSelection) -> tuple[int, bool]:
    """Their number, and whether they have weights."""
    if isinstance(edges, ColumnSelection):
        return edges.table.estimated_rows, bool(edges.values)
    return (edges.stored_entries, False) if isinstance(edges, SparseRows) else (edges.count, edges.weighted)


def _estimate(inputs: UserFiles) -> Sizes:
    edges, features = inputs.edges, inputs.features
    count, weighted = estimated_edges(edges)
    if features is None:
        nodes, width = max(1, count // EDGES_PER_NODE), inputs.settings.random_features or 1
    elif isinstance(features, JsonLists):
        nodes, width = 1 + features.identity["bytes"] // JSON_BYTES_PER_NODE, 1
    elif isinstance(features, ColumnSelection):
        nodes, width = features.table.estimated_rows, sum(features.widths)
    else:
        nodes, width = features.shape
    copied = isinstance(features, ColumnSelection | JsonLists) or inputs.row_ids is not None
    joined = copied or isinstance(edges, ColumnSelection) or inputs.settings.missing_nodes != "error"
    needs = reader_needs(inputs)
    return Sizes(
        nodes,
        count,
        width,
        weighted,
        split_rows=_listed_rows(list(inputs.splits.values())),
        kept_rows=_listed_rows([inputs.kept] if inputs.kept else []),
        labelled=inputs.labels is not None,
        staged_bytes=joined * count * (8 + 4 * weighted) + copied * nodes * (8 + 4 * width),
        reader_memory=joined * TABLE_READER_BYTES + needs.memory,
        reader_advice=needs.advice,
        exact=not (joined or features is None or isinstance(edges, SparseRows)),
    )
