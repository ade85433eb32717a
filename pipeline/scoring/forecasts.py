"""Answers a request for forecasts: as of the end of the data or of a date, or for listed nodes and dates."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hopstream.config.in_memory import GivenArrays
from hopstream.config.loading import load_settings
from hopstream.config.request import Request
from hopstream.config.settings import Settings
from hopstream.execution.planner import source_of
from hopstream.jobs.job import Goal, Job, Subset
from hopstream.jobs.recipes import Recipes
from hopstream.questions import is_published
from hopstream.scoring.dates import asked_dates
from hopstream.scoring.labels import narrowed
from hopstream.scoring.new_data import source_settings
from hopstream.scoring.nodes import explain_nodes
from hopstream.scoring.settings import TARGET_FILES, new_source
from hopstream.series.ops.dated import AskedDates
from hopstream.stages.dataset import Dataset, Timeline
from hopstream.stages.events.history import History
from hopstream.stages.events.walks import in_node_order
from hopstream.stages.examples import id_batches
from hopstream.stages.sources.contents import require_inputs_unchanged
from hopstream.stages.sources.new_data import NewData
from hopstream.stages.sources.newer_labels import Coding
from hopstream.steps.forecast import PastStep
from hopstream.steps.publish import PublishStep
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import id_names
from hopstream.storage.workdir import Workdir
from hopstream.training.data.store import Store
from hopstream.training.predicting.portable import trained_preparation
from hopstream.training.predicting.prediction import open_stores, scoring
from hopstream.training.saved.model_folder import SavedModel

log = logging.getLogger("hopstream")

ASKED_STORE = "asked.zarr"
BATCH_NODES = 1 << 20


class Asked(NamedTuple):
    store: Store  # with a row for each different example
    rows: np.ndarray  # of each one that is asked, in the order asked
    dates: np.ndarray  # of those, as the output shows them


def predict_forecast(
    workdir: Workdir,
    model: SavedModel,
    request: Request,
    runtime: Runtime,
    new_data: Mapping[str, Any],
    stores: Sequence[str],
) -> None:
    if stores:
        raise InputError("A forecast is made from events, not from `--store`. Give them as source settings.")
    inputs = [workdir.state().get("settings"), model.stores, new_data]
    request.check_output(inputs, [workdir.store_path, workdir.new_data], model.class_names or ())
    model = model if request.embeddings else narrowed(model, set())
    # Reasons compare a node with all the others at that date.
    scored = request if request.reasons is None else replace(request, rows=None)
    with (
        example_store(workdir, model, scored, runtime, new_data) as (store, rows, dates),
        scoring(model, [store], workdir, runtime) as scorer,
    ):
        if request.reasons is not None:
            explain_nodes(scorer, request, date=dates[0])
        elif request.top:
            request.write(scorer.ranking(rows, request.top, request.embeddings, date=dates))
        else:
            request.write(scorer.predictions(rows, request.embeddings, date=dates))


@contextmanager
def example_store(
    workdir: Workdir, model: SavedModel, request: Request, runtime: Runtime, new_data: Mapping[str, Any]
) -> Iterator[Asked]:
    """The store lasts for the `with` block. If that is interrupted, the same request goes on with it."""
    with _events(workdir, model, runtime, new_data) as (recipes, home):
        timeline = recipes.dataset.timeline
        assert timeline is not None
        job = Job(recipes, home, runtime, home.scratch / ASKED_STORE)
        nodes, dates = _asked(request, model, timeline, job)
        *distinct, rows = in_node_order(nodes, dates)
        goal = Goal("propagate", Subset(0, 0, model.stores[0].get("series", {})))
        PastStep(recipes.settings, goal, asked := AskedDates.of(*distinct)).run(job)
        PublishStep(recipes.settings, goal).run(job)
        yield Asked(
            open_stores(workdir, model, [job.store_path])[0], rows, timeline.schema.clock.values(dates)
        )
        home.discard(home.locate(asked.kind, asked.recipe(recipes)))
        home.discard(*(array.path for _, array in job.members.values()))
        durable.remove_folder(home.scratch)


@contextmanager
def _events(
    workdir: Workdir, model: SavedModel, runtime: Runtime, new_data: Mapping[str, Any]
) -> Iterator[tuple[Recipes, Workdir]]:
    """The data, and the workdir that holds it sorted: the model's own, unless it must be read again."""
    if not new_data:
        remedy = "Repeat `hopstream run` to train on it, or give it to predict as a source setting."
        require_inputs_unchanged(workdir, remedy)
        open_stores(workdir, model, ())
        if recipes := _trained_data(workdir, model):
            yield recipes, workdir
            return
    settings, source = _new_source(workdir, model, new_data)
    with Workdir.locked(workdir.new_data) as home:
        yield Recipes(settings, source.open(home, runtime), home), home
        home.discard_unused()


def _new_source(workdir: Workdir, model: SavedModel, new_data: Mapping[str, Any]) -> tuple[Settings, NewData]:
    arrays, like, shape = GivenArrays(new_data), trained_preparation(workdir, model), model.design.shape
    given = source_settings(new_data, arrays)
    if given.get("propagate") or any(map(given["source"].get, TARGET_FILES)):
        raise InputError(
            "A forecast reads only new events and features. Leave out source.labels, source.splits and "
            "propagate.keep; `--for` lists the rows to score."
        )
    if like.types:  # the labels may have implied it
        named = like.reading["source"] | {"labelled_type": like.types.labelled}
        like = replace(like, reading=like.reading | {"source": named})
    settings, source = new_source(given, arrays, like, model, workdir.new_data)
    return settings, NewData(source, like, Coding(shape.task.kind, shape.classes, model.class_names))


def _trained_data(workdir: Workdir, model: SavedModel) -> Recipes | None:
    """None if the files have moved, the workdir was cleaned, or no run of it made the model's store."""
    if model.stores[0]["location"]:
        return None
    try:
        settings, source = source_of(load_settings(overrides=[workdir.state()["settings"]]))
        dataset = source.peek(workdir)
    except InputError:
        return None
    recipes = dataset and Recipes(settings, dataset, workdir)
    return recipes if recipes and is_published(recipes, Goal()) else None


def _asked(
    request: Request, model: SavedModel, timeline: Timeline, job: Job
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' numbers and their dates."""
    dataset, schema, reading = job.dataset, timeline.schema, model.stores[0]["reading"]
    labels, ids = reading["source"]["labels"], dataset.node_ids
    wanted = {"node_id": id_names(reading), "date": [str(labels.get("time", "date"))]}
    listed = request.listed(wanted, bool(ids and ids.dtype.kind == "T"), labels.get("dates"))
    dates = asked_dates(request, listed, schema, schema.period)
    if listed is None:
        nodes = _known_nodes(dates, dataset, timeline, job, has_label_file="path" in labels)
    else:
        nodes = listed.rows_among(id_batches(ids, dataset.labelled_nodes))
    return nodes, np.full(len(nodes), dates)


def _known_nodes(
    at: float, dataset: Dataset, timeline: Timeline, job: Job, has_label_file: bool
) -> np.ndarray:
    """Those seen before the date. A table may also have labelled nodes that only their features show."""
    node_type, count, clock = timeline.labelled, dataset.labelled_nodes, timeline.schema.clock
    has_features = job.recipes.settings.source.has_features
    if has_label_file and has_features and node_type not in timeline.schema.dated_types:
        seen = np.ones(count, bool)
    else:
        history = History(timeline, node_type, [], job.workdir, job.runtime)
        batches = (
            np.arange(first, min(count, first + BATCH_NODES)) for first in range(0, count, BATCH_NODES)
        )
        seen = np.concatenate([history.seen(nodes, np.full(len(nodes), at)) for nodes in batches])
    if not seen.any():
        raise InputError(f"No node has been seen before {clock.show(at)}. Give a later `--at`.")
    others = f"; {count - seen.sum():,} more have no event before then" * (not seen.all())
    log.info("Scoring %s nodes as of %s%s.", f"{seen.sum():,}", clock.show(at), others)
    return np.flatnonzero(seen)
