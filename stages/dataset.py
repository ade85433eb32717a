"""What every source gives the stages: nodes numbered from 0, and streams over them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from hopstream.stages.timeline import TimeSchema
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import LabelKind, label_kind
from hopstream.storage.machine.libraries import Libraries
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

MAX_NODES = 2**32 - 1
MAX_WIDTH = 1 << 20
# JSON that is stored with the hops: `name`, `metric`, `evaluator` (an OGB name), and what `like` reuses.
Description = dict[str, Any]
Members = dict[str, tuple[Any, RowArray]]  # by name in the store: recipe and array


class Rows(Protocol):
    """An array that is read once, front to back."""

    name: str  # what messages call it: usually its file
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def identity(self) -> Any:
        """A JSON value that changes whenever the contents may have. Cheap, and the same on every run."""

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        """Fresh arrays of exactly `size` rows (the last may be shorter), beginning at row `start`.

        Stages exhaust the iterator before they seal anything, so checks that can only be made at the end
        (a CRC, a file that changed meanwhile) belong after the last yield.
        """


class EdgeBatch(NamedTuple):
    """Arrays of shape (edges,)."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None


class Edges(Protocol):
    """Edges as listed, in any integer type. The CSR build checks the ids' range and the weights."""

    name: str
    identity: Any
    count: int
    weighted: bool

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        """As `Rows.batches`."""


class EventBatch(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray  # the sources again, if the events have no second end
    times: np.ndarray  # float64, and never before either end came to be
    values: np.ndarray  # (events, columns) float32, with NaN for an empty cell; a category is its slot


class Events(Protocol):
    """One relation's dated edges as listed. Each type's nodes are numbered from 0."""

    name: str
    identity: Any
    count: int
    columns: int

    def batches(self, start: int, size: int) -> Iterator[EventBatch]:
        """As `Rows.batches`."""


class Examples(NamedTuple):
    """Labelled nodes at dates, in the order of node and then date. Each stream has a row for each."""

    nodes: Rows  # uint32
    dates: Rows  # float64
    labels: Rows  # as `Dataset.labels`
    previous: Rows  # likewise: the answer of the period before, if there is one
    splits: Mapping[str, Rows]  # boolean masks


class Timeline(NamedTuple):
    """What is dated in a source. A graph that names no types has the type `node` and the relation `edges`.

    `events` has the relations of the schema. Any other is undated, and joins undated nodes.
    `node_dates` has (nodes, dates) float64 for each type in the schema's `node_dates`, with NaN for none.
    """

    schema: TimeSchema
    nodes: Mapping[str, int]  # by type, the labelled one first
    events: Mapping[str, Events]
    node_dates: Mapping[str, Rows]
    examples: Examples | None = None  # None for links, and for new data

    @property
    def labelled(self) -> str:
        return next(iter(self.nodes))


class TypedGraph(NamedTuple):
    """Each type's nodes are numbered from 0, and every edge's ends are in range."""

    schema: TypeSchema
    features: Mapping[str, Rows]  # of the types that have some
    edges: Mapping[str, Edges]  # by relation
    ids: Mapping[str, Rows | None] = {}  # of each type in the user's files, as `Dataset.node_ids`


@dataclass(frozen=True)
class Dataset:
    """An opened source. Opening is cheap; only the streams that a run needs are read.

    `labels` is (nodes,) or (nodes, 1) of class indices, or (nodes, tasks) of 0 and 1; -1 or NaN is unknown.
    With `amounts`, it is (nodes, targets) of float64 with NaN for unknown; `class_names` names them.
    `splits` maps train, valid and perhaps test to node numbers, or to boolean masks over all nodes.
    `node_ids` holds the user's id of each node, integer or `TEXT`; None means the node numbers.
    `kept` is the same as a split, for `propagate.keep: FILE`.
    If it is `typed`, those four cover the labelled type, and `nodes`, `edges` and `features` all types.
    With a `timeline`, the labels and splits are those of its examples, and `edges` are of all dates.
    """

    nodes: int
    edges: Edges
    features: Rows
    labels: Rows | None = None
    splits: Mapping[str, Rows] | None = None
    node_ids: Rows | None = None
    kept: Rows | None = None
    class_names: list[str] | None = None
    description: Description = field(default_factory=dict)
    members: Members = field(default_factory=dict)
    amounts: bool = False
    classes: int = 0  # at least, though the labels may lack the last ones
    typed: TypedGraph | None = None
    timeline: Timeline | None = None
    node_times: Rows | None = None  # without a timeline: the dates that split the labelled type, or NaN

    @property
    def labelled_nodes(self) -> int:
        """The first nodes, which alone have ids, labels and rows in the store."""
        return next(iter(self.typed.schema.nodes.values())) if self.typed else self.nodes

    @property
    def label_kind(self) -> LabelKind:
        labels = self.timeline.examples.labels if self.timeline and self.timeline.examples else self.labels
        return label_kind(labels.shape if labels else (), self.amounts)


@dataclass(frozen=True)
class Sizes:
    """What the plan needs, known without doing any work."""

    nodes: int
    edges: int
    width: int
    weighted: bool = False
    classes: int = 0
    tasks: int = 1
    split_rows: int | None = None  # None: unknown, perhaps every node
    train_rows: int | None = None  # None: unknown, perhaps all of those
    kept_rows: int | None = None  # of `propagate.keep: FILE`
    labelled: bool = True
    download_bytes: int = 0  # still to be fetched into `source.root`
    staged_bytes: int = 0  # kept in the workdir's cache by `open`
    edge_scratch_bytes: int = 0  # on disk only while the edges are streamed
    reader_memory: int = 0  # the least working memory that `open` and the streams need beside their batches
    exact: bool = True
    deflated: bool = False  # the edges and features are streamed out of an archive
    parsed_values: int = 0  # of features that are streamed as text
    fitting_memory: int = 0  # what `open` needs beyond that, for a projection that is still to be fitted
    fitting_bytes: int = 0  # on disk while it is fitted
    reader_advice: str = ""  # what to save instead, if a file is read whole
    reader_libraries: Libraries = field(default_factory=dict)  # what `open` imports, and later stages hold
    types: TypeSchema | None = None  # of a typed graph, whose other sizes are those of its types merged
    time: TimeSchema | None = None  # of a dated run


class Source(Protocol):
    def sizes(self) -> Sizes:
        """Sizes from headers, or estimates. Quick, and writes nothing."""

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        """Download or convert whatever is not there yet, durably. Quick when everything is."""

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        """What `open` would give, if that takes no downloading, converting or writing."""


def file_identity(path: Path) -> dict[str, Any]:
    """A file's name, size and time, for recipes. Its folder is left out, so moving it redoes nothing."""
    try:
        status = path.stat()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    return {"file": path.name, "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def require_unchanged(path: Path, identity: dict[str, Any]) -> None:
    if file_identity(path) != identity:
        raise InputError(f"{path} changed while it was being read. Run again once it is complete.")
