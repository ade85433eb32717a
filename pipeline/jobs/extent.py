"""The sizes that decide which ops a series takes, and the shapes of their results."""

from pathlib import Path
from typing import NamedTuple, Self

from hopstream.stages.dataset import Dataset
from hopstream.stages.selection import Selection
from hopstream.stages.sight import sight_of
from hopstream.stages.targets import NodeTargets
from hopstream.stages.timeline import TimeSchema
from hopstream.storage.node_types import TypeSchema

# From so many edges on, with a node counted as eight, passes over the graph take longer than training.
LARGE_GRAPH = 1 << 23


class Extent(NamedTuple):
    nodes: int
    kept: int  # the rows of the store
    width: int  # of the features
    label_columns: int  # as the labels are propagated; 0 without labels
    amounts: bool = False
    types: TypeSchema | None = None
    is_read: bool = True  # or else estimated from the files' beginnings
    edges: int = 0
    examples: int = 0  # the rows of the store, if they are not nodes
    time: TimeSchema | None = None
    hides_later: bool = False  # whether a split by date hides later nodes from earlier ones

    @classmethod
    def of(cls, dataset: Dataset, targets: NodeTargets | None = None, kept: Selection | None = None) -> Self:
        """`targets` and `kept` are needed for the work, but change no recipe of a store's member."""
        is_labelled = dataset.labels is not None
        return cls(
            nodes=dataset.nodes,
            kept=kept.count if kept else dataset.nodes,
            width=dataset.features.shape[1],
            label_columns=targets.seed_columns if targets and targets.labels else int(is_labelled),
            amounts=dataset.amounts,
            types=dataset.typed.schema if dataset.typed else None,
            edges=dataset.edges.count,
            time=dataset.timeline.schema if dataset.timeline else None,
            hides_later=sight_of(dataset.edges) is not None,
        )

    @property
    def is_large(self) -> bool:
        return self.edges + 8 * self.nodes >= LARGE_GRAPH

    def is_cut(self, keep: str | Path) -> bool:
        """Whether the store holds only some nodes' rows."""
        return keep != "all" or self.types is not None
