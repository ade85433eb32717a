"""What the rest of hopstream may ask about a model before it is fitted."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import Libraries
from hopstream.storage.schema import DEFAULT_SERIES, SeriesInfo
from hopstream.training.data.matrices import PIECE_BYTES, PIECE_COPIES, Matrix, finite_rows
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks import TASKS, Task
from hopstream.training.tasks.metrics import METRICS
from hopstream.training.tasks.regression import Regression
from hopstream.training.tasks.warp import Warp
from hopstream.training.tree_sizes import BASELINE_TREES

# A row's place in the store and in a table, its label, and the sorting of these.
ROW_BYTES = 64
# An amount, its warped value and its prediction, and their copies while they are compared.
AMOUNT_BYTES = 56
# For each series and each extra store, the hops that a model reads from it.
Hops = list[list[Matrix]]
# By name, the settings of the series that a model asks for.
Wanted = dict[str, dict[str, Any]]
# The names of the series that `auto` asks for begin with this. Other models read them only if told to.
AUTO_PREFIX = "auto-"


def judged_rows(classes: int) -> int:
    """The most validation rows on which choices are made."""
    return min(50_000, max(1000, (1 << 20) // classes))


class LargeGraph(NamedTuple):
    """One on which passes over the edges take longer than training."""

    width: int  # of the features
    amounts: bool  # as its labels


@dataclass(frozen=True)
class Shape:
    """What a model is built for: `blocks` inputs of `width` columns, and perhaps propagated labels."""

    blocks: int
    width: int
    classes: int  # or tasks, or targets
    label_width: int = 0
    multilabel: bool = False
    amounts: list[dict[str, Any]] | None = None  # the `Warp` of each target
    widths: list[int] | None = None  # of each block, if not all have `width`

    @classmethod
    def of(cls, widths: list[int], **labels: Any) -> Self:
        return cls(len(widths), widths[0], widths=widths if len(set(widths)) > 1 else None, **labels)

    @property
    def block_widths(self) -> list[int]:
        return self.widths or [self.width] * self.blocks

    @property
    def columns(self) -> int:
        return sum(self.block_widths)

    @property
    def task(self) -> Task:
        if self.amounts:
            return Regression(Warp(**warp) for warp in self.amounts)
        return TASKS["multilabel" if self.multilabel else "multiclass"]


class ModelSpec:
    """By default, a model reads hops 0 to `train.hops` of one store, side by side."""

    learner: str  # "module:name" of its `Learner`, which is imported only to fit or predict
    reads_hops = True  # False: hop 0 alone
    reads_several_stores = False  # or several series
    reads_extra_stores = True  # False: several series, but of one store
    reads_paths = False  # the series along the paths of a typed graph
    path_hops = 0  # their greatest length, unless `propagate.hops` is set; 0: that setting's default
    needs_features = True
    labels_optional = False  # whether it can predict without the label series that it was trained on
    own_trees = BASELINE_TREES
    scores_without_graph = False  # whether its learner gives that baseline, if it reads the default series
    mixes_hops = False  # whether `combine` does arithmetic, and so gives float32
    needs_graph = False
    needs_all_nodes = False
    label_hops = 0  # the depth of the propagated training labels that it reads
    rounds = 1  # the fits that make up one run
    alpha = 0.1
    memory_advice = ""  # for a budget that is too small
    # On a large graph, each of these series is made only if the other's last hop gains on validation data.
    gated_series: dict[str, str] = {}

    def __init__(self, settings: TrainSettings) -> None:
        self.settings, self.name = settings, settings.model
        self.alpha = settings.alpha or self.alpha
        self.calibrates, self.needs_every_row = settings.calibrate, self.needs_all_nodes or settings.smooth

    def largest_batch(self, batch_size: int, rows: int) -> int:
        """A refit's full batch takes in the `rows` of every split."""
        return rows if self.settings.refit and self.settings.batch_size == "full" else batch_size

    def with_settings(self, **changes: Any) -> Self:
        return type(self)(self.settings.model_copy(update=changes))

    @property
    def uses_graph(self) -> bool:
        return self.needs_graph or self.settings.smooth

    def wanted_series(self, given: dict[str, Any], has_features: bool, large: LargeGraph | None) -> Wanted:
        """The series that a run makes for it. `given` has the user's `graph` and `propagate` settings."""
        return {}

    def can_read(self, series: SeriesInfo, width: int) -> bool:
        """`width` is that of the default series."""
        if series.along:
            return self.reads_paths
        is_whole = series.hops == list(range(len(series.hops)))
        return series.of == "features" and is_whole and series.width == width

    def series_read(self, held: Mapping[str, SeriesInfo]) -> list[str]:
        """`held` are the store's series, which begin with the default one."""
        readable = [name for name, each in held.items() if self.can_read(each, held[DEFAULT_SERIES].width)]
        if not (named := list(dict.fromkeys(self.settings.series))):
            paths = [name for name in readable if held[name].along]
            return list(dict.fromkeys(self.unless_told(readable) + paths))
        if wrong := [name for name in named if name not in readable]:
            cause, remedy = "the store lacks, or made from other labels", "add it to propagate.series"
            if wrong[0] in held:
                cause, remedy = f"{self.name} cannot read", "use lightgbm or auto, which read any series"
            raise InputError(
                f"train.series names {wrong[0]}, which {cause}. Choose among {', '.join(readable)}; "
                f"or {remedy}."
            )
        if sum(not held[name].along for name in named) > 1 and not self.reads_several_stores:
            raise InputError(
                f"{self.name} reads one series. Shorten train.series, or choose sign or lightgbm."
            )
        least, most = max(held[name].hops[0] for name in named), max(held[name].hops[-1] for name in named)
        if self.reads_hops and self.settings.hops is not None and not least <= self.settings.hops <= most:
            raise InputError(
                f"train.hops is {self.settings.hops}, but for train.series it must be from {least} to "
                f"{most}. Change it, or unset it."
            )
        return named

    def last_hops_used(self, arrays: Mapping[str, Any], lacking: Set[str]) -> dict[str, int] | None:
        """By series, the last hop that a fitted model's predictions depend on; None for all that it reads.

        `lacking` are the series that cannot be made.
        """
        return None

    def unless_told(self, readable: list[str]) -> list[str]:
        users = [name for name in readable if not name.startswith(AUTO_PREFIX)]
        return users if self.reads_several_stores else users[:1]

    def select(self, hops: Hops) -> Hops:
        """The hops that it reads, out of hops 0 to `train.hops`."""
        return hops

    def block_widths(self, counts: list[int], widths: list[int]) -> list[int]:
        """Those of `combine`'s result, given the number and the width of the hops of each series or store."""
        return [width for count, width in zip(counts, widths, strict=True) for _ in range(count)]

    def combine(self, hops: Hops, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The model's (rows, columns) input for ascending `rows`."""
        blocks = [finite_rows(hop, rows, dtype) for store in hops for hop in store]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def hyperparameters(self, train_rows: int, columns: int) -> dict[str, Any]:
        """The `train` settings that it uses, with defaults for nulls. They never follow the budget."""
        return {}

    def tunable(self, hyperparameters: dict[str, Any]) -> list[str]:
        """The hyperparameters that `tune` searches."""
        return []

    def libraries(self) -> Libraries:
        return {}

    def row_bytes(self, shape: Shape) -> int:
        """What it holds for each row of the splits. A ranking needs all of a row's outputs."""
        if shape.amounts:
            return ROW_BYTES + AMOUNT_BYTES * shape.classes
        ranked = shape.multilabel or shape.classes == 2 or METRICS[self.settings.metric or "accuracy"].ranks
        return ROW_BYTES + 12 * shape.classes * ranked

    def judging_bytes(self, shape: Shape, rows: int) -> int:
        """What it takes to calibrate or blend the outputs of the validation rows that decide choices."""
        return 64 * min(rows, judged_rows(shape.classes)) * shape.classes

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
    is_dated: bool = False  # whether it is being fitted to nodes at dates
    has_pairs: bool = False  # or to pairs of nodes

    @property
    def calibrates(self) -> bool:
        return self.spec.calibrates or self.shape.task.heavy_tailed

    @property
    def adjusts(self) -> bool:
        return self.calibrates or self.spec.settings.smooth
