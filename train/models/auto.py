"""The automatic model: the series that it asks for, and the sizes of its candidates."""

import json
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from hopstream.storage.machine.libraries import LIGHTGBM, OPTIMISER, Libraries, torch_libraries
from hopstream.training.models.any_series import AnySeriesSpec
from hopstream.training.models.neural import FIRST_STEP_BYTES, THREAD_BYTES, WINDOW_BYTES
from hopstream.training.models.spec import AUTO_PREFIX, Design, LargeGraph, Shape, Wanted, judged_rows
from hopstream.training.settings import TrainSettings
from hopstream.training.tree_sizes import OwnTrees, tree_bytes


class Effort(NamedTuple):
    components: int  # of wide features
    epochs: int
    epoch_rows: int  # an epoch ends after this many
    trees: int  # of all classes together
    tree_rate: float
    tree_rows: int
    repeats: int  # of the trees and networks, each time twice as wide
    extras: bool  # each direction of the edges, and a network without the graph
    saves_passes: bool = True  # on a large graph


EFFORTS = {
    "quick": Effort(128, 12, 1 << 15, 600, 0.3, 20_000, 1, False),
    "standard": Effort(256, 30, 1 << 17, 2400, 0.15, 50_000, 1, True),
    "thorough": Effort(256, 60, 1 << 20, 6000, 0.07, 200_000, 2, True, saves_passes=False),
}
DEEP_HOPS, SHALLOW_HOPS = 12, 4
# On a large graph. Six plain hops reach about as far as twelve of NPA.
NEAR_HOPS, FAR_HOPS, LABEL_CODES = 3, 6, 32
# A network reads this many raw features at most. More are hashed.
RAW_COLUMNS = 8192
TREE_HOP_COLUMNS = 1024  # the same for trees, of each of two hops
TREE_VALUES = 1 << 20  # rows × classes
MOST_CANDIDATES = 20
# The trees of a forecast read so many columns. With fewer they take more rows, up to so many times as many.
DATED_COLUMNS, DATED_ROWS_FACTOR = 2048, 4

MEAN = {"method": "plain", "r": 0, "self_loops": "none"}
DEEP, SPREAD = AUTO_PREFIX + "deep", AUTO_PREFIX + "spread"
NEAR, NEAR_LABELS = AUTO_PREFIX + "near", AUTO_PREFIX + "near-labels"


class Auto(AnySeriesSpec):
    learner = "hopstream.training.learners.ensemble_learner:EnsembleLearner"
    needs_features, labels_optional = False, True
    reads_extra_stores, scores_without_graph, path_hops = False, True, SHALLOW_HOPS
    memory_advice = "A lower train.effort or train.hidden needs less."
    gated_series = {DEEP + "-labels": NEAR_LABELS, DEEP: NEAR}

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__(settings)
        self.calibrates, self.needs_every_row = True, False  # it skips train.smooth instead
        self.effort = effort = EFFORTS[settings.effort]
        self.pair_rows, columns = 8 * effort.tree_rows, TREE_HOP_COLUMNS * (1 + effort.extras)
        self.own_trees = OwnTrees(effort.trees, effort.tree_rate / 2, effort.tree_rows, columns, TREE_VALUES)

    def wanted_series(self, given: dict[str, Any], has_features: bool, large: LargeGraph | None) -> Wanted:
        large = large if self.effort.saves_passes else None
        depth = given.get("hops", FAR_HOPS if large else DEEP_HOPS)
        wanted = self._few_series(given, depth, large) if large else self._all_series(given, depth)
        return {
            AUTO_PREFIX + name: series | {"hops": min(depth, series["hops"])}
            for name, series in wanted.items()
            if (has_features or "of" in series) and (depth or name in ("deep", "degrees"))
        }

    def _all_series(self, given: dict[str, Any], depth: int) -> Wanted:
        features = {"components": self.effort.components, "dtype": given.get("dtype", "float16")}
        wanted: Wanted = {
            "deep": features | {"hops": depth, "stored_hops": [0, min(depth, SHALLOW_HOPS), depth]},
            "mean": features | MEAN | {"hops": 2},
            "sample": features | {"method": "sample", "hops": 1},
            "degrees": {"of": "degrees", "hops": 4},
            "sample-degrees": {"of": "degrees", "method": "sample", "hops": 1},
            "labels": {"of": "labels", "hops": 5},
            "sample-labels": {"of": "labels", "method": "sample", "hops": 2},
            "spread": {"of": "labels", "hops": 5, "r": 0.5, "folds": 1},
        }
        for direction in ("in", "out"):
            wanted |= self._one_way(direction, given, features, {"of": "labels"})
        return wanted

    def _few_series(self, given: dict[str, Any], depth: int, graph: LargeGraph) -> Wanted:
        """Pruning makes three hops cost about two passes, and all copies of the labels share each pass."""
        is_compact = given.get("dtype") == "float16" and graph.width <= self.effort.components
        features: dict[str, Any] = {"dtype": given.get("dtype", "float16")}
        features |= {} if is_compact else {"components": self.effort.components}
        labels: dict[str, Any] = {"of": "labels"}
        labels |= {} if graph.amounts else {"components": LABEL_CODES, "dtype": "float16"}
        beyond = list(range(NEAR_HOPS + 1, depth + 1))
        deep_labels = labels | {"hops": min(depth, FAR_HOPS), "stored_hops": beyond[:3]}
        deep = features | {"method": "plain", "hops": depth, "stored_hops": [0, *beyond[:1], depth]}
        # In this order the labels' hop 0 and the second CSR take disk beside as few whole hops as can be.
        wanted = {
            "sample": features | {"method": "sample", "hops": 1},
            "sample-degrees": {"of": "degrees", "method": "sample", "hops": 1},
            "degrees": {"of": "degrees", "hops": 2},
            "near": features | MEAN | {"hops": NEAR_HOPS},
            "sample-labels": labels | {"method": "sample", "hops": 2},
            "near-labels": labels | {"hops": NEAR_HOPS},
            "deep-labels": deep_labels,
            **self._one_way("out", given, features, labels),
            "deep": deep,
        }
        return {name: each for name, each in wanted.items() if beyond or not name.startswith("deep")}

    def _one_way(
        self, direction: str, given: dict[str, Any], features: dict[str, Any], labels: dict[str, Any]
    ) -> Wanted:
        if not self.effort.extras or "direction" in given:
            return {}
        kinds: Wanted = {"": features | MEAN, "-degrees": {"of": "degrees"}, "-labels": labels}
        return {direction + name: each | {"hops": 1, "direction": direction} for name, each in kinds.items()}

    def last_hops_used(self, arrays: Mapping[str, Any], lacking: Set[str]) -> dict[str, int] | None:
        if self.settings.hops is not None:  # it is checked against all the series
            return None
        for mixture in ("weights", "without_labels"):
            used: dict[str, int] = {}
            for number in np.flatnonzero(arrays["mixture"][mixture]):
                for series, hops, *_ in json.loads(arrays[f"member-{number}"]["candidate"].item())["blocks"]:
                    used[series] = max(used.get(series, 0), *hops)
            if lacking.isdisjoint(used):
                break
        return used

    def unless_told(self, readable: list[str]) -> list[str]:
        return readable

    def hyperparameters(self, train_rows: int, columns: int) -> dict[str, Any]:
        hidden = min(256, max(64, 1 << (train_rows // 256).bit_length()))
        network = {"hidden": hidden, "epochs": self.effort.epochs, "patience": 4, "weight_decay": 0.05}
        network["batch_size"] = min(max(256, 2 * hidden), -(-train_rows // 8))
        given = self.settings.model_dump(include={*network, "lr", "dropout"}, exclude_none=True)
        return network | given | ({"batch_size": train_rows} if given.get("batch_size") == "full" else {})

    def libraries(self) -> Libraries:
        return torch_libraries() | LIGHTGBM | OPTIMISER

    def dated_tree_rows(self, shape: Shape) -> int:
        factor = min(DATED_ROWS_FACTOR, max(1, DATED_COLUMNS // 2 // shape.columns))
        return factor * self.own_trees.most_rows(shape.classes)

    def table_columns(self, shape: Shape, rows: int) -> int:
        """An upper bound, from the columns of its series or else from the caps on its blocks."""
        mixed = 1500 + 24 * min(shape.classes, 128)
        return min(shape.columns + 8, max(mixed, RAW_COLUMNS * self.effort.extras))

    def working_bytes(self, design: Design, rows: int, threads: int) -> int:
        shape, sizes, repeats = design.shape, design.hyperparameters, self.effort.repeats
        columns, hidden = self.table_columns(shape, rows), sizes["hidden"] << (repeats - 1)
        # Weights, gradients, moments and averages, as they are fitted, judged and checkpointed.
        network = 48 * (columns + 3 * hidden + shape.classes) * hidden + min(
            2 * WINDOW_BYTES, 8 * rows * columns
        )
        batch_size = self.largest_batch(sizes["batch_size"], rows)
        network += 4 * batch_size * (3 * columns + 80 * hidden + 6 * shape.classes)
        tree_columns = min(columns, 600 + 2 * TREE_HOP_COLUMNS * bool(shape.amounts and self.effort.extras))
        trees = tree_bytes(min(rows, self.own_trees.most_rows(shape.classes)), tree_columns, shape.classes)
        if design.is_dated:
            tree_columns = min(shape.columns, DATED_COLUMNS)
            trees = tree_bytes(min(rows, self.dated_tree_rows(shape)), tree_columns, shape.classes)
        if design.has_pairs:
            trees = tree_bytes(min(rows, self.pair_rows), shape.columns, shape.classes)
        models = 2 * repeats * (6000 * max(self.effort.trees, 20 * shape.classes) + 8 * columns * hidden)
        labels = shape.classes if shape.multilabel or shape.amounts else 1  # of each judged row
        fits = 8 * MOST_CANDIDATES * min(rows, judged_rows(shape.classes)) * labels
        fixed = FIRST_STEP_BYTES + threads * THREAD_BYTES + models + fits
        return fixed + self.common_bytes(shape, rows, max(network, trees))
