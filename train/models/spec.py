"""What the rest of hopstream may ask about a model before it is fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.storage.libraries import Libraries
from hopstream.training.data.matrices import PIECE_BYTES, PIECE_COPIES, Matrix, finite_rows
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks import TASKS, Task

# A row's place in the store and in a table, its label, and the sorting of these.
ROW_BYTES = 64
# For each store, the hops that a model reads from it.
Hops = list[list[Matrix]]


@dataclass(frozen=True)
class Shape:
    """What a model is built for: `blocks` inputs of `width` columns, and perhaps propagated labels."""

    blocks: int
    width: int
    classes: int
    label_width: int = 0
    multilabel: bool = False

    @property
    def columns(self) -> int:
        return self.blocks * self.width

    @property
    def task(self) -> Task:
        return TASKS["multilabel" if self.multilabel else "multiclass"]


class ModelSpec:
    """By default, a model reads hops 0 to `train.hops` of one store, side by side."""

    learner: str  # "module:name" of its `Learner`, which is imported only to fit or predict
    reads_hops = True  # False: hop 0 alone
    reads_several_stores = False
    mixes_hops = False  # whether `combine` does arithmetic, and so gives float32
    needs_graph = False
    needs_all_nodes = False
    label_hops = 0  # the depth of the propagated training labels that it reads
    rounds = 1  # the fits that make up one run
    alpha = 0.1
    memory_advice = ""  # for a budget that is too small

    def __init__(self, settings: TrainSettings) -> None:
        self.settings, self.name = settings, settings.model
        self.alpha = settings.alpha or self.alpha

    def select(self, hops: Hops) -> Hops:
        """The hops that it reads, out of hops 0 to `train.hops`."""
        return hops

    def blocks(self, counts: list[int]) -> int:
        """The width of `combine`'s result, in hops, given the number of hops from each store."""
        return sum(counts)

    def combine(self, hops: Hops, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The model's (rows, blocks × width) input for ascending `rows`."""
        blocks = [finite_rows(hop, rows, dtype) for store in hops for hop in store]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def hyperparameters(self, train_rows: int, columns: int) -> dict[str, Any]:
        """The `train` settings that it uses, with defaults for nulls. They never follow the budget."""
        return {}

    def tunable(self, hyperparameters: dict[str, Any]) -> list[str]:
        """Those that `tune` searches."""
        return []

    def libraries(self) -> Libraries:
        return {}

    def working_bytes(self, design: "Design", rows: int, threads: int) -> int:
        """What fitting allocates for `rows` in the splits. It never falls as `rows` grows."""
        return rows * ROW_BYTES + PIECE_COPIES * PIECE_BYTES

    def graph_bytes(self, design: "Design", nodes: int, entries: int, sparse_values: int | None) -> int:
        """What it holds of the whole graph. `sparse_values` counts the features' non-zeros; None if dense."""
        return 0

    def cache_bytes(self, shape: Shape, rows: int, itemsize: int, spare: int) -> int:
        """The disk that fitting takes, given `spare` bytes of memory beyond `working_bytes`."""
        return 0


@dataclass(frozen=True)
class Design:
    """All that it takes to build a model, but for what it learns."""

    spec: ModelSpec
    hyperparameters: dict[str, Any]
    shape: Shape
    label_hops: int  # the depth that it does read, which a store may limit
