"""Scoring new files with a saved model. Their hops are made in a workdir inside the model's cache."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.config.in_memory import GivenArrays
from hopstream.config.loading import typed_settings
from hopstream.config.request import Request
from hopstream.config.settings import Settings
from hopstream.execution.planner import Plan, make_plan, source_of
from hopstream.execution.runner import run_source
from hopstream.jobs.job import Goal, Subset
from hopstream.scoring.drift import warn_of_drift
from hopstream.scoring.nodes import answer_nodes, labelled_ids
from hopstream.scoring.settings import (
    check_targets,
    files_of,
    new_data_settings,
    rows_are_trained_nodes,
    without_targets,
)
from hopstream.stages.dataset import Source
from hopstream.stages.sources.new_data import NewData, NoTrainingNodeError, TrainedLabels
from hopstream.stages.sources.rereading import names_its_nodes, require_trained_ids
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import BudgetError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.libraries import PROPAGATING, TABLES
from hopstream.storage.machine.runtime import Runtime, too_little_memory
from hopstream.storage.preparation import Preparation
from hopstream.storage.schema import DEFAULT_SERIES, LABELS, split_member
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import OwnMatrix
from hopstream.training.data.opening import open_store
from hopstream.training.fitting.problem import libraries_for
from hopstream.training.predicting.prediction import location_of, open_stores, scoring, scoring_bytes
from hopstream.training.saved.model_folder import SavedModel

log = logging.getLogger("hopstream")


def predict_new_data(
    workdir: Workdir, model: SavedModel, request: Request, runtime: Runtime, new_data: Mapping[str, Any]
) -> None:
    """`new_data` holds the user's `source` settings, and perhaps `propagate.keep`."""
    arrays, trained = GivenArrays(new_data), _Trained.of(workdir, model)
    given, like = _source_settings(new_data, arrays), trained.preparation
    request.check_output([given, like.reading], [like.store.path, workdir.new_data], model.class_names or ())
    check_targets(given, like.reading, trained.propagates_labels)
    settings = new_data_settings(given, arrays, like, workdir.new_data)
    settings = settings.model_copy(update={"train": trained.model.design.spec.settings})
    settings, source = source_of(settings, like=like)
    declined = given["source"].get("labels", True) is None
    wanted = (trained.propagates_labels or settings.propagate.keep == "splits") and not declined
    require_trained_ids(source, like.reading["columns"], files_of(given["source"]))
    if wanted and not (names_its_nodes(source) or rows_are_trained_nodes(given, settings.source, like)):
        log.warning(
            "The new graph has no ids, so the training labels are not used. If its rows begin with the "
            "trained graph's nodes, in their order, set source.features.id=row or source.edges.first_id=0."
        )
        wanted = False
    with Workdir.locked(workdir.new_data) as new:
        propagate = partial(trained.propagate, settings, source, request.embeddings, new, runtime)
        try:
            scorer = propagate(trained.labels() if wanted else None)
        except NoTrainingNodeError:
            log.warning("None of the model's training nodes is in the new graph. Check the ids.")
            scorer = propagate(None)
        warn_of_drift(like, Preparation.of(new.path))
        graph = graph_for(scorer.design.spec.settings, new.store_path, new, runtime)
        stores = open_stores(workdir, scorer, [new.store_path])
        with scoring(scorer, stores, workdir, runtime, graph) as ready:
            answer_nodes(ready, request, labelled_ids(open_store(like.store.path)))
        new.discard_unused()
        durable.remove_folder(new.scratch)


def _source_settings(new_data: Mapping[str, Any], arrays: GivenArrays) -> dict[str, Any]:
    given: dict[str, Any] = {"source": {}} | typed_settings([arrays.overrides])
    if other := next((key for key in given.get("propagate", ()) if key != "keep"), None):
        raise InputError(f"New data is propagated as in training. Leave out `propagate.{other}`.")
    if not isinstance(new_data.get("source", {}), Mapping):  # a PyG Data brings labels unasked
        given["source"] = without_targets(given["source"])
    return given


@dataclass(frozen=True)
class _Trained:
    """A model, and how the store that it was trained on was made."""

    model: SavedModel
    preparation: Preparation

    @classmethod
    def of(cls, workdir: WorkdirView, model: SavedModel) -> "_Trained":
        location = location_of(model.stores[0], workdir)
        by_hand = "Make each store for the new data yourself, and give it with `--store`."
        if len(model.stores) > 1:
            raise InputError(f"The model reads {len(model.stores)} stores (train.extra_stores). {by_hand}")
        if (home := WorkdirView.holding(location)) is None:
            raise InputError(f"No workdir holds {location}, so it is unknown how that was made. {by_hand}")
        try:
            open_stores(workdir, model, ())
        except InputError as error:
            raise InputError(
                f"New data is prepared as {location} was, but that store has been made again since "
                f"{model.design.spec.name} was trained. Repeat the `hopstream run` that trained it."
            ) from error
        like = Preparation.of(home.path)
        return cls(model, replace(like, reading=model.stores[0].get("reading") or like.reading))

    @property
    def label_series(self) -> set[str]:
        series = self.model.stores[0].get("series", {})
        return {name for name, info in series.items() if info["settings"]["of"] == "labels"}

    @property
    def propagates_labels(self) -> bool:
        return bool(self.label_series or self.model.design.label_hops or "smoothing" in self.model.arrays)

    def labels(self) -> TrainedLabels:
        """From the model if it holds them, as it may have been given others than the store's."""
        splits: dict[str, Callable[[], Iterable[np.ndarray]]]
        arrays, classes = self.model.arrays, (self.model.design.shape.classes, self.model.class_names)
        identity = self.model.recipe["labels or splits"]
        if seeding := arrays.get("seeding"):
            rows, labels = (
                {name: seeding[name] for name in SPLITS if name in seeding},
                seeding["train_labels"],
            )
        elif (smoothing := arrays.get("smoothing")) and not self.model.design.label_hops:
            rows, labels = {"train": smoothing["rows"]}, smoothing["labels"]
        else:
            store = self.preparation.store
            splits = {name: store.array(split_member(name)).batches for name in SPLITS}
            return TrainedLabels(identity, splits, store.array(LABELS).take, *classes)
        splits = {name: partial(list, [each]) for name, each in rows.items()}
        return TrainedLabels(
            identity, splits, lambda at: labels[np.searchsorted(rows["train"], at)], *classes
        )

    def propagate(
        self,
        settings: Settings,
        source: Source,
        embeds: bool,
        workdir: Workdir,
        runtime: Runtime,
        labels: TrainedLabels | None,
    ) -> SavedModel:
        """Make the hops that are read, and no others. Returns the model that reads just those."""
        model = self.model if embeds else _narrowed(self.model, set() if labels else self.label_series)
        new, goal = NewData(source, self.preparation, labels), Goal("propagate", _read_by(model))
        self._require_memory(make_plan(settings, new, None, runtime, goal))
        run_source(settings, new, workdir, runtime, goal)
        return model

    def _require_memory(self, plan: Plan) -> None:
        """Before the hops, refuse a budget that is too small to score them, with a figure for both."""
        forecast, design, runtime = plan.forecast, self.model.design, plan.forecast.runtime
        needed = forecast.base(libraries_for(design.spec) | PROPAGATING | TABLES)
        needed += scoring_bytes(self.model, runtime) + OwnMatrix.reader_memory
        if design.spec.needs_graph:
            nodes = forecast.sizes.nodes
            needed += design.spec.graph_bytes(design, nodes, forecast.layout.keys + nodes, 0)
        if needed > runtime.memory:
            for_hops = refusal.needed if isinstance(refusal := plan.refusal(), BudgetError) else 0
            raise too_little_memory("predicting", max(needed, for_hops), runtime.memory)


def _narrowed(model: SavedModel, lacking: set[str]) -> SavedModel:
    """With only the series on record that its predictions depend on."""
    if (used := model.design.spec.last_hops_used(model.arrays, lacking)) is None:
        return model
    (record,) = model.stores
    series = {name: info for name, info in record.get("series", {}).items() if name in used}
    return replace(model, stores=[record | {"series": series, "hops": used.get(DEFAULT_SERIES, 0)}])


def _read_by(model: SavedModel) -> Subset:
    spec, (record,) = model.design.spec, model.stores
    last = record["hops"] if spec.settings.hops is None else min(record["hops"], spec.settings.hops)
    reads_default = spec.reads_hops and DEFAULT_SERIES in (spec.settings.series or [DEFAULT_SERIES])
    return Subset(last if reads_default else 0, model.design.label_hops, record.get("series", {}))
