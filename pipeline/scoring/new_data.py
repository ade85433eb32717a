"""Scoring new files with a saved model. Their hops are made in a workdir inside the model's cache."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from hopstream.config.in_memory import GivenArrays
from hopstream.config.loading import typed_settings
from hopstream.config.request import Request
from hopstream.config.settings import Settings
from hopstream.execution.planner import Plan, make_plan
from hopstream.execution.runner import run_source
from hopstream.jobs.estimates import Forecast
from hopstream.jobs.job import Goal, Subset
from hopstream.scoring.drift import warn_of_drift
from hopstream.scoring.labels import (
    label_series,
    narrowed,
    propagates_labels,
    trained_labels,
    with_the_stores_labels,
)
from hopstream.scoring.settings import (
    new_source,
    newer_labels,
    rows_are_trained_nodes,
    without_targets,
)
from hopstream.stages.dataset import Source
from hopstream.stages.sources.new_data import NewData, NoTrainingNodeError, TrainedLabels
from hopstream.stages.sources.newer_labels import Coding
from hopstream.stages.sources.rereading import names_its_nodes
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import BudgetError, InputError
from hopstream.storage.labels.coding import AMOUNTS, MANY_LABELS, ONE_CLASS
from hopstream.storage.machine import durable
from hopstream.storage.machine.libraries import PROPAGATING, TABLES
from hopstream.storage.machine.runtime import Runtime, too_little_memory
from hopstream.storage.preparation import Preparation
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import OwnMatrix
from hopstream.training.fitting.problem import libraries_for
from hopstream.training.predicting.portable import trained_preparation
from hopstream.training.predicting.prediction import Scorer, open_stores, scoring, scoring_bytes
from hopstream.training.saved.model_folder import SavedModel

log = logging.getLogger("hopstream")

# Hops of fewer values, with an edge counted as ten, take less time than waiting for the disk would.
QUICK_VALUES = 50_000_000
LABEL_KINDS = {ONE_CLASS: "class", MANY_LABELS: "multilabel", AMOUNTS: "number"}


@contextmanager
def scoring_new_data(
    workdir: Workdir,
    model: SavedModel,
    request: Request,
    runtime: Runtime,
    new_data: Mapping[str, Any],
    labels: TrainedLabels | None = None,
) -> Iterator[Scorer]:
    """`new_data` holds the user's `source` settings, and perhaps `propagate.keep`.

    `labels` take the place of those that the model was trained on.
    """
    arrays, like, shape = GivenArrays(new_data), trained_preparation(workdir, model), model.design.shape
    given = source_settings(new_data, arrays)
    coding = Coding(shape.task.kind, shape.classes, model.class_names)
    request.check_output([given, like.reading], [like.store.path, workdir.new_data], model.class_names or ())
    settings, source = new_source(given, arrays, like, model, workdir.new_data)
    reads_labels = propagates_labels(model) or settings.propagate.keep == "splits"
    for name, is_read in (("labels", reads_labels or request.top), ("splits", False)):
        if given["source"].get(name) and not is_read:
            log.warning("source.%s is not read, since the model does not need it to predict.", name)
            del given["source"][name]
    newer = newer_labels(given, arrays, settings, like, LABEL_KINDS[coding.kind])
    scoring_model = with_the_stores_labels(model) if newer or labels else model
    if reads_labels and given["source"].get("labels", True) is not None:
        labels = labels or _labels_to_match(model, like, given, settings, source)
    sizes = source.sizes()
    is_quick = sizes.edges * 10 + sizes.nodes * sizes.width < QUICK_VALUES
    with durable.disposable(workdir.new_data, is_quick), Workdir.locked(workdir.new_data) as new:
        propagate = partial(_propagate, scoring_model, settings, request.embeddings, new, runtime)
        try:
            model = propagate(NewData(source, like, coding, labels, newer))
        except NoTrainingNodeError:
            log.warning("None of the model's training nodes is in the new graph. Check the ids.")
            model = propagate(NewData(source, like, coding))
        warn_of_drift(like, Preparation.of(new.path))
        graph = graph_for(model.design.spec.settings, new.store_path, new, runtime)
        with scoring(model, open_stores(workdir, model, [new.store_path]), workdir, runtime, graph) as scorer:
            yield scorer
        new.discard_unused()
        durable.remove_folder(new.scratch)


def source_settings(new_data: Mapping[str, Any], arrays: GivenArrays) -> dict[str, Any]:
    given: dict[str, Any] = {"source": {}} | typed_settings([arrays.overrides])
    if other := next((key for key in given.get("propagate", ()) if key != "keep"), None):
        raise InputError(f"New data is propagated as in training. Leave out `propagate.{other}`.")
    if not isinstance(new_data.get("source", {}), Mapping):  # a PyG Data brings labels unasked
        given["source"] = without_targets(given["source"])
    return given


def _labels_to_match(
    model: SavedModel, like: Preparation, given: dict[str, Any], settings: Settings, source: Source
) -> TrainedLabels | None:
    labels = trained_labels(model, like.store)
    if labels and not (names_its_nodes(source) or rows_are_trained_nodes(given, settings.source, like)):
        log.warning(
            "The new graph has no ids, so the training labels are not used. If its rows begin with the "
            "trained graph's nodes, in their order, set source.features.id=row or source.edges.first_id=0."
        )
        return None
    return labels


def _propagate(
    model: SavedModel, settings: Settings, embeds: bool, workdir: Workdir, runtime: Runtime, new: NewData
) -> SavedModel:
    """Make the hops that are read, and no others. Returns the model that reads just those."""
    read = model if embeds else narrowed(model, set())
    if not (embeds or new.labels or new.newer) and label_series(read):
        read = narrowed(model, label_series(model))
    goal = Goal("propagate", _read_by(read))
    _require_memory(model, make_plan(settings, new, None, runtime, goal))
    run_source(settings, new, workdir, runtime, goal)
    return read


def _require_memory(model: SavedModel, plan: Plan) -> None:
    """Before the hops, refuse a budget that is too small to score them, with a figure for both."""
    design, runtime = model.design, plan.runtime
    forecast = Forecast(plan.settings, plan.sizes, None, runtime)  # without the stages, which take long
    needed = forecast.base(libraries_for(design.spec) | PROPAGATING | TABLES)
    needed += scoring_bytes(model, runtime) + OwnMatrix.reader_memory
    if design.spec.needs_graph:
        nodes = forecast.sizes.nodes
        needed += design.spec.graph_bytes(design, nodes, forecast.layout.keys + nodes, 0)
    if needed > runtime.memory:
        for_hops = refusal.needed if isinstance(refusal := plan.refusal(), BudgetError) else 0
        raise too_little_memory("predicting", max(needed, for_hops), runtime.memory)


def _read_by(model: SavedModel) -> Subset:
    spec, (record,) = model.design.spec, model.stores
    last = record["hops"] if spec.settings.hops is None else min(record["hops"], spec.settings.hops)
    reads_default = spec.reads_hops and DEFAULT_SERIES in (spec.settings.series or [DEFAULT_SERIES])
    return Subset(last if reads_default else 0, model.design.label_hops, record.get("series", {}))
