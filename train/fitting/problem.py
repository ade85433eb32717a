"""A training job's data, opened and checked before torch is loaded."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hopstream.storage.errors import BudgetError, InputError
from hopstream.storage.labels.coding import known
from hopstream.storage.machine.libraries import (
    EVALUATOR,
    LIGHTGBM,
    OPTIMISER,
    PROPAGATING,
    Libraries,
    still_to_load,
)
from hopstream.storage.machine.runtime import Runtime
from hopstream.training.data.matrices import Matrix, RowFunction, piece_rows, sample_rows
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import Store
from hopstream.training.data.targets import Labels, Targets, read_splits, replaces_any, targets_identity
from hopstream.training.fitting.suitability import has_both_answers, require_learnable, require_suitable
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models import spec_of
from hopstream.training.models.inputs import ModelInputs
from hopstream.training.models.neural import WINDOW_BYTES
from hopstream.training.models.spec import Design, ModelSpec, Shape, judged_rows
from hopstream.training.settings import LIGHTEST_MODEL, TrainSettings
from hopstream.training.tasks.classification import Classification
from hopstream.training.tasks.metrics import METRICS
from hopstream.training.tasks.multiclass import Multiclass
from hopstream.training.tasks.ogb_evaluator import OGB_METRICS, ogb_scorer
from hopstream.training.tasks.warp import Warp
from hopstream.training.tree_sizes import MOST_TREE_CLASSES

log = logging.getLogger("hopstream")

# Raised when the same settings would train another model, so that older results are not taken as current.
RECIPE_VERSION = 1


class ModelSources:
    """The stores of a job. Opening them reads no rows."""

    def __init__(self, store: str | Path, settings: TrainSettings, targets: Targets | None = None) -> None:
        self.settings, self.spec, self.targets = settings, spec_of(settings), targets
        self.stores = [
            open_store(s, settings.arrays, settings.hop_axis) for s in (store, *settings.extra_stores)
        ]
        if replaces_any(targets):  # label series come from the store's own training split
            others = {name: each for name, each in self.stores[0].series.items() if each.info.of != "labels"}
            self.stores[0] = replace(self.stores[0], series=others)
        self.store = self.stores[0]
        self.inputs = ModelInputs(self.stores, self.spec)
        self.dataset: dict[str, Any] = self.store.schema.dataset if self.store.schema else {}
        # The store's label hops come from its own training split, which may be another's test split.
        usable = {} if replaces_any(targets) else self.store.label_hops
        self.label_hops = self.spec.label_hops
        if self.label_hops and settings.label_hops is None and self.label_hops not in usable:
            self.label_hops = max(usable, default=self.label_hops if self.spec.needs_graph else 0)
        self.stored_label_hop: Matrix | None = usable.get(self.label_hops) if self.label_hops else None

    @property
    def label_columns(self) -> list[str]:
        """The names in the user's table, if the labels are the store's and it knows them."""
        is_given = self.targets and self.targets.labels is not None
        return [] if is_given else self.dataset.get("label_columns", [])

    @property
    def split_kind(self) -> str:
        """`random`, `date` or `given`."""
        if self.targets and self.targets.splits:
            return "given"
        targets = (self.store.schema.inputs.targets if self.store.schema else None) or {}
        is_drawn = not self.store.splits or isinstance(targets.get("source.splits"), str)
        return self.dataset.get("split", "random" if is_drawn else "given")

    def recipe(self) -> dict[str, Any]:
        """What a trained model depends on. Moving a store of ours changes none of it."""
        stored = self.stored_label_hop
        uses_graph = self.spec.uses_graph or (self.label_hops and stored is None)
        given = self.settings.model_dump(
            mode="json", exclude={"extra_stores", "model"}, exclude_defaults=True
        )
        # Stored recipes name every model but the lightest.
        model = {} if self.settings.model == LIGHTEST_MODEL else {"model": self.settings.model}
        return {
            "version": RECIPE_VERSION,
            "settings": model | given,
            "hops": self.inputs.identity,
            "labels or splits": targets_identity(self.store, self.targets),
            "label hops": stored.identity if stored else self.label_hops,
            "graph": self.store.schema.inputs._asdict() if uses_graph and self.store.schema else None,
            "propagation": [store.propagation for store in self.stores],
            "metric": [self.dataset.get("metric"), self.dataset.get("evaluator")],
        }


def libraries_for(spec: ModelSpec, evaluator: bool = False) -> Libraries:
    """What the process loads to fit or run a model."""
    libraries = spec.libraries() | LIGHTGBM | (EVALUATOR if evaluator else {})
    return libraries | (PROPAGATING if spec.uses_graph else {}) | (OPTIMISER if spec.calibrates else {})


def training_bytes(design: Design, width: int, rows: int, threads: int) -> int:
    """What fitting the model or its baselines allocates, for `rows` in the splits and hops of `width`."""
    spec, shape = design.spec, design.shape
    trees = spec.own_trees.working_bytes(rows, width, shape.classes) + WINDOW_BYTES
    trees += rows * spec.row_bytes(shape)
    if not spec.scores_without_graph:  # they are then done before the model's libraries load
        trees = (trees - still_to_load(spec.libraries())) * (shape.classes <= MOST_TREE_CLASSES)
    return max(spec.working_bytes(design, rows, threads), trees)


def require_graph(spec: ModelSpec, store: Store, graph: GraphAccess | None) -> None:
    if spec.needs_every_row and spec.settings.smooth and (graph is None or store.rows != graph.nodes):
        raise InputError(
            f"train.smooth needs the graph and every node, which {store.location} does not hold. "
            "Use `hopstream run` with the edges and propagate.keep=all, or unset it."
        )
    if spec.needs_graph and graph is None:
        on_hops = "choose a model that reads hops alone, such as sgc"
        other = "unset train.rlu_epochs" if spec.rounds > 1 else on_hops
        raise InputError(
            f"{spec.name} needs the graph, which {store.location} does not hold. "
            f"Use `hopstream run` with the edges, or {other}."
        )
    if spec.needs_all_nodes and graph and store.rows != graph.nodes:
        raise InputError(
            f"{spec.name} needs the features of all {graph.nodes:,} nodes, but {store.location} keeps "
            f"{store.rows:,}. Set propagate.keep=all."
        )


class Judged(NamedTuple):
    """The validation rows on which choices are made, and their labels."""

    rows: np.ndarray
    labels: np.ndarray


class Problem:
    """`splits` are the rows that training reads; `scored` names those whose score is reported."""

    is_refit = False

    def __init__(self, sources: ModelSources, graph: GraphAccess | None, on_test: bool) -> None:
        self.sources, self.settings, self.graph = sources, sources.settings, graph
        spec, store = sources.spec, sources.store
        require_graph(spec, store, graph)
        self._check_label_hops()
        self.labels = Labels(store, sources.targets)
        self.splits = read_splits(store, sources.targets, self.labels)
        require_suitable(self.settings, self.labels.amounts)
        require_learnable(spec, self.labels, self.splits, store)
        tested = on_test and known(self.labels.take(self.splits["test"])).any()
        self.scored = ["valid", "test"] if tested else ["valid"]
        if not tested and spec.rounds == 1:
            del self.splits["test"]
        self.rows = sum(map(len, self.splits.values()))
        shape = self._shape(train_labels := self.labels.take(self.splits["train"]))
        hyperparameters = spec.hyperparameters(len(train_labels), shape.columns)
        is_dated = bool(store.dates and not store.other_ids)
        self.design = Design(
            spec, hyperparameters, shape, sources.label_hops, is_dated, bool(store.other_ids)
        )
        self.shares = shape.task.shares(train_labels, shape.classes)
        # A forecast of "any order" ranks those who will order, even if most will.
        is_yes_or_no = is_dated and self.labels.class_names in (None, ["0", "1"], ["False", "True"])
        self.task = shape.task.finding(1) if is_yes_or_no else shape.task.for_shares(self.shares)
        self.metric_name = self._choose_metric()
        self.metric = METRICS[self.metric_name]
        self.evaluator = None if self.labels.amounts else sources.dataset.get("evaluator")

    def _shape(self, train_labels: np.ndarray) -> Shape:
        stored, labels = self.sources.stored_label_hop, self.labels
        seed_columns = labels.classes * labels.kind.seed_terms if self.sources.label_hops else 0
        targets = train_labels.T if labels.amounts else ()
        warps = [Warp.fitted(amounts[~np.isnan(amounts)])._asdict() for amounts in targets]
        return Shape.of(
            self.sources.inputs.block_widths,
            classes=labels.classes,
            label_width=stored.shape[1] if stored else seed_columns,
            multilabel=labels.multilabel,
            amounts=warps or None,
        )

    def _choose_metric(self) -> str:
        sources, usual = self.sources, None if self.labels.amounts else self.sources.dataset.get("metric")
        named = self.settings.metric or usual or self._suitable_metric()
        if (name := OGB_METRICS.get(named, named)) not in METRICS:
            raise InputError(f"{sources.store.location} names the unknown metric {named}. Set train.metric.")
        return name

    def _suitable_metric(self) -> str:
        """A ranking cannot be scored on a split that lacks the rare class."""
        name = self.design.shape.task.metric_for(self.shares)
        if len(self.shares) == 2 and self.design.is_dated:
            # Rates drift, and a forecast is mostly used to rank. The precision of a common class flatters.
            ranks_common = isinstance(self.task, Multiclass) and self.shares[self.task.positive] > 0.5
            name = "roc_auc" if name == "accuracy" or ranks_common else name
        scored = (self.labels.take(self.splits[split]) for split in self.scored)
        return "f1" if METRICS[name].ranks and not all(map(has_both_answers, scored)) else name

    def on_all_labels(self) -> "Problem":
        """For `train.refit`. Its validation rows are among the training rows, so they must decide nothing."""
        rows = np.sort(np.concatenate(list(self.splits.values())))
        whole = copy.copy(self)
        whole.splits = {"train": rows[known(self.labels.take(rows))], "valid": self.judged.rows}
        whole.scored, whole.rows, whole.is_refit = ["valid"], sum(map(len, whole.splits.values())), True
        return whole

    def require_memory(self, runtime: Runtime) -> int:
        """What the budget leaves beyond the least that training needs. Refuses one that is too small."""
        spec = self.design.spec.with_settings(metric=self.metric_name)
        least = training_bytes(
            replace(self.design, spec=spec), self.sources.store.width, self.rows, runtime.threads
        )
        least += self.sources.inputs.reader_memory
        # The splits are among the bytes counted for each row, and are in memory already.
        least -= sum(rows.nbytes for rows in self.splits.values())
        libraries = libraries_for(spec, bool(self.evaluator))
        return runtime.working_memory(f"training {spec.name}", least, libraries, spec.memory_advice) - least

    def spare_memory(self, runtime: Runtime) -> int:
        """Once work has begun, a part of the least memory is in use already, so this refuses no budget."""
        try:
            return self.require_memory(runtime)
        except BudgetError:
            return 0

    @cached_property
    def final_score(self) -> Callable[[np.ndarray, np.ndarray], float]:
        """A function of labels and reduced outputs: OGB's own, where it has one."""
        official = self.evaluator and ogb_scorer(self.evaluator, self.metric_name)
        return official or partial(self.metric.score, self.task)

    @cached_property
    def judged(self) -> Judged:
        rows = self.splits["valid"]
        labels = self.labels.take(rows)
        rows, highest = rows[known(labels)], np.fmax.reduce(labels.reshape(len(rows), -1), 1)[known(labels)]
        sample = sample_rows(np.arange(len(rows)), judged_rows(self.design.shape.classes))
        if not np.ptp(highest[sample]):  # it may have missed a rare class, which a ranking needs
            sample = np.union1d(sample, [highest.argmin(), highest.argmax()])
        return Judged(rows[sample], self.labels.take(rows[sample]))

    def judged_score(self, outputs: np.ndarray) -> float:
        return self.metric.score(self.task, self.judged.labels, self.metric.reduce(self.task, outputs))

    def judged_merit(self, outputs: np.ndarray) -> float:
        return self.metric.merit(self.judged_score(outputs))

    def judged_loss(self, outputs: np.ndarray) -> float:
        """What picks among a model's epochs or penalties. The least is best."""
        if self.task.heavy_tailed:
            return self.task.mean_loss(outputs, self.judged.labels)
        return -self.judged_merit(outputs)

    def decision_merit(self, decisions: np.ndarray) -> float:
        """A metric that ranks leaves the judged rows' decisions to macro F1."""
        metric = METRICS["f1"] if self.metric.ranks else self.metric
        return metric.merit(metric.score(self.task, self.judged.labels, decisions))

    def scores(self, outputs: RowFunction, offsets: np.ndarray | float = 0) -> dict[str, float]:
        """The score on each scored split of a model that gives these outputs."""
        scores, size = {}, piece_rows(4 * self.design.shape.classes)
        for split in self.scored:
            rows = self.splits[split]
            reduced = [
                self.metric.reduce(self.task, outputs(rows[at : at + size]), offsets)
                for at in range(0, len(rows), size)
            ]
            scores[split] = self.final_score(self.labels.take(rows), np.concatenate(reduced))
        return scores

    def class_weights(self, given: str | tuple[float, ...] | None) -> np.ndarray | None:
        if given is None or not isinstance(self.task, Classification):
            return None
        labels, classes = self.labels.take(self.splits["train"]), self.design.shape.classes
        if not isinstance(given, tuple):
            return self.task.balanced_weights(labels, classes)
        if len(given) != classes:
            raise InputError(
                f"train.class_weight has {len(given)} weights, but there are {classes} "
                f"{self.task.kind.plural}. Give one each."
            )
        if not self.labels.multilabel and not np.array(given)[labels].any():
            raise InputError("train.class_weight is 0 for every training node. Give some class a weight.")
        return np.array(given)

    def _check_label_hops(self) -> None:
        sources = self.sources
        if sources.label_hops and sources.stored_label_hop is None and self.graph is None:
            raise InputError(
                f"train.label_hops is {sources.label_hops}, but {sources.store.location} has no "
                f"label_hop_{sources.label_hops} made from these training labels. Make one with `hopstream "
                "run` and train.model=gamlp, or set train.label_hops=0."
            )
        makes_own = sources.spec.rounds > 1 or (sources.label_hops and sources.stored_label_hop is None)
        if self.settings.refit and makes_own:
            raise InputError(
                "train.refit cannot follow a training that propagates labels itself, as with "
                "train.rlu_epochs. Unset one of the two."
            )
        if sources.spec.label_hops and not sources.label_hops:
            log.warning(
                "%s has no propagated labels for this training split, so gamlp trains on the hops alone.",
                sources.store.location,
            )
