"""Answers a request for forecasts: as of the end of the data or of a date, or for listed nodes and dates."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hopstream.config.in_memory import GivenArrays
from hopstream.config.request import Request
from hopstream.config.settings import Settings
from hopstream.explaining.explainer import Explainer
from hopstream.explaining.forecasts import PastWording
from hopstream.explaining.output import Explanation
from hopstream.jobs.job import Goal, Job, Subset
from hopstream.scoring.dates import asked_dates
from hopstream.scoring.labels import narrowed
from hopstream.scoring.new_data import source_settings
from hopstream.scoring.opening import job_on_data
from hopstream.scoring.settings import TARGET_FILES, new_source
from hopstream.series.ops.dated import AskedDates
from hopstream.stages.dataset import Timeline
from hopstream.stages.events.history import History
from hopstream.stages.events.walks import in_node_order
from hopstream.stages.examples import id_batches
from hopstream.stages.sources.new_data import NewData
from hopstream.stages.sources.newer_labels import Coding
from hopstream.steps.forecast import PastStep
from hopstream.steps.publish import PublishStep
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import id_names
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import sample_rows
from hopstream.training.data.store import Store
from hopstream.training.explaining.attribution import SAMPLE_ROWS
from hopstream.training.predicting.portable import trained_preparation
from hopstream.training.predicting.prediction import open_stores, scoring
from hopstream.training.saved.model_folder import SavedModel

log = logging.getLogger("hopstream")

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
    if request.reasons is not None:
        with _events(workdir, model, runtime, new_data) as job:
            return request.reasons.extend(_explanations(workdir, model, request, job))
    with (
        example_store(workdir, model, request, runtime, new_data) as (store, rows, dates),
        scoring(model, [store], workdir, runtime) as scorer,
    ):
        if request.top:
            request.write(scorer.ranking(rows, request.top, request.embeddings, date=dates))
        else:
            request.write(scorer.predictions(rows, request.embeddings, date=dates))


@contextmanager
def example_store(
    workdir: Workdir, model: SavedModel, request: Request, runtime: Runtime, new_data: Mapping[str, Any]
) -> Iterator[Asked]:
    """The store lasts for the `with` block. If that is interrupted, the same request goes on with it."""
    with _events(workdir, model, runtime, new_data) as job:
        (nodes, dates), clock = _listed(request, model, job), _timeline(job).schema.clock
        if nodes is None:
            nodes = _known_nodes(dates, model, job)
            unseen = job.dataset.labelled_nodes - len(nodes)
            others = f"; {unseen:,} more have no event before then" * bool(unseen)
            log.info("Scoring %s nodes as of %s%s.", f"{len(nodes):,}", clock.show(dates), others)
        *distinct, rows = in_node_order(nodes, dates := np.full(len(nodes), dates))
        with _store_of(AskedDates.of(*distinct), workdir, model, job) as store:
            yield Asked(store, rows, clock.values(dates))


def _explanations(workdir: Workdir, model: SavedModel, request: Request, job: Job) -> list[Explanation]:
    """A node is compared with a sample of those that were known at its date."""
    listed, dates = _listed(request, model, job)
    asked = np.empty(0, np.int64) if listed is None else listed
    found: dict[int, list[Explanation]] = {}
    for date in np.unique(dates).tolist():
        usual = sample_rows(_known_nodes(date, model, job), SAMPLE_ROWS)
        places = np.flatnonzero(np.full(len(asked), dates) == date)
        nodes = np.union1d(usual, asked[places]).astype(np.uint32)
        examples, usual_rows = AskedDates.of(nodes, np.full(len(nodes), date)), nodes.searchsorted(usual)
        with (
            _store_of(examples, workdir, model, job) as store,
            scoring(model, [store], workdir, job.runtime) as scorer,
        ):
            explainer = Explainer(scorer, usual_rows)
            if listed is None:
                found[0] = [explainer.of_model(request.target)]
            with closing(PastWording(store, examples, usual_rows, job)) as wording:
                for place in places.tolist():
                    found[place] = explainer.of_rows(
                        nodes.searchsorted(asked[[place]]), request.target, wording
                    )
    return [each for place in sorted(found) for each in found[place]]


@contextmanager
def _store_of(asked: AskedDates, workdir: Workdir, model: SavedModel, job: Job) -> Iterator[Store]:
    home, settings = job.workdir, job.recipes.settings
    goal = Goal("propagate", Subset(0, 0, model.stores[0].get("series", {})))
    PastStep(settings, goal, asked).run(job)
    PublishStep(settings, goal).run(job)
    yield open_stores(workdir, model, [job.store_path])[0]
    home.discard(home.locate(asked.kind, asked.recipe(job.recipes)))
    home.discard(*(array.path for _, array in job.members.values()))
    durable.remove_folder(home.scratch)


def _events(
    workdir: Workdir, model: SavedModel, runtime: Runtime, new_data: Mapping[str, Any]
) -> AbstractContextManager[Job]:
    return job_on_data(workdir, model, runtime, bool(new_data), lambda: _new_source(workdir, model, new_data))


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


def _timeline(job: Job) -> Timeline:
    assert job.dataset.timeline is not None
    return job.dataset.timeline


def _listed(request: Request, model: SavedModel, job: Job) -> tuple[np.ndarray | None, Any]:
    """The numbers of any nodes that are listed, and the `asked_dates`."""
    dataset, schema, reading = job.dataset, _timeline(job).schema, model.stores[0]["reading"]
    labels, ids = reading["source"]["labels"], dataset.node_ids
    wanted = {"node_id": id_names(reading), "date": [str(labels.get("time", "date"))]}
    listed = request.listed(wanted, bool(ids and ids.dtype.kind == "T"), labels.get("dates"))
    dates = asked_dates(request, listed, schema, schema.period)
    return listed.rows_among(id_batches(ids, dataset.labelled_nodes)) if listed else None, dates


def _known_nodes(at: float, model: SavedModel, job: Job) -> np.ndarray:
    """Those seen before the date. A table may also have labelled nodes that only their features show."""
    timeline, has_label_file = _timeline(job), "path" in model.stores[0]["reading"]["source"]["labels"]
    node_type, count, clock = timeline.labelled, job.dataset.labelled_nodes, timeline.schema.clock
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
    return np.flatnonzero(seen)
