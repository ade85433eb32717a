"""Scores a new model, and the one that it replaces, on test nodes that neither has learned from."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.config.request import Request
from hopstream.scoring.labels import trained_labels
from hopstream.scoring.new_data import scoring_new_data
from hopstream.scoring.settings import files_of
from hopstream.stages.sources.contents import PATH_KEYS
from hopstream.stages.sources.listed import positions
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import HopstreamError, InputError
from hopstream.storage.labels.coding import known
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import reading_of
from hopstream.storage.schema import LABELS, NODE_IDS, split_member
from hopstream.storage.store import SPLITS, HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import piece_rows, spans
from hopstream.training.predicting.prediction import Scorer, open_stores, scoring
from hopstream.training.saved.model_folder import SavedModel
from hopstream.training.tasks.metrics import METRICS

log = logging.getLogger("hopstream")

# Beyond this, making the earlier model's hops again is too much work to do unasked.
MOST_ENTRIES = 200_000_000


def compare_nodes(
    workdir: Workdir, new: SavedModel, earlier: Workdir, old: SavedModel, runtime: Runtime
) -> dict[str, Any]:
    """The `scores` of both and their count of `nodes`; or else the `reason` why there are none."""
    store = HopStore(workdir.store_path)
    if _predicted(new, store) != _predicted(old, HopStore(earlier.store_path)):
        return {"reason": "it predicts other labels"}
    rows, metric = _unlearned_test_rows(store, HopStore(earlier.store_path), old), new.metrics["metric"]
    if not len(rows):
        return {"reason": "there is no test node that it has not learned from"}
    if _same_data(workdir, earlier, new, old) and metric in old.metrics.get("metrics", {}).get("test", ()):
        return {
            "nodes": len(rows),
            "scores": [each.metrics["metrics"]["test"][metric] for each in (new, old)],
        }
    if store.schema.graph["entries"] > MOST_ENTRIES:
        return {"reason": "the graph is large"}
    ids, labels, new = store.array(NODE_IDS).take(rows), store.array(LABELS).take(rows), new.as_scored()
    graph = graph_for(new.design.spec.settings, store.path, workdir, runtime)
    try:
        with _silenced():
            with scoring(new, open_stores(workdir, new, ()), workdir, runtime, graph) as scorer:
                scores = [_score(scorer, new, ids, labels)]
            files, known_now = _new_files(workdir, old), trained_labels(new, store)
            with scoring_new_data(earlier, old, Request(), runtime, files, known_now) as scorer:
                scores.append(_score(scorer, new, ids, labels))
    except HopstreamError as error:
        log.debug("%s", error)
        return {"reason": "it cannot be scored on this data (see --verbose)"}
    finally:
        durable.remove_folder(earlier.cache)
    return {"nodes": len(rows), "scores": scores}


def _predicted(model: SavedModel, store: HopStore) -> Any:
    shape = model.design.shape
    return shape.task.kind, shape.classes, model.class_names, store.schema.dataset.get("label_columns")


def _unlearned_test_rows(store: HopStore, earlier: HopStore, old: SavedModel) -> np.ndarray:
    """A model also learns from its validation nodes, since they make its choices."""
    rows = store.array(split_member("test")).read_rows()
    rows = rows[known(store.array(LABELS).take(rows))] if len(rows) else rows
    learned = SPLITS if old.design.spec.settings.refit else ("train", "valid")
    batches = (each for split in learned for each in earlier.array(split_member(split)).batches())
    return rows[positions(store.array(NODE_IDS).take(rows), map(earlier.array(NODE_IDS).take, batches)) < 0]


def _same_data(workdir: WorkdirView, earlier: WorkdirView, new: SavedModel, old: SavedModel) -> bool:
    def files(home: WorkdirView) -> Any:
        return {
            setting: each.get("digest") for setting, each in (home.recall("store", "inputs") or {}).items()
        }

    return (
        files(workdir) == files(earlier) and new.recipe["labels or splits"] == old.recipe["labels or splits"]
    )


def _new_files(workdir: WorkdirView, old: SavedModel) -> dict[str, Any]:
    """The new run's files, to be read as the earlier model's were."""
    source = {
        f"{key}.{name}": Path(file[name])
        for key, file in files_of(reading_of(workdir)["source"]).items()
        for name in PATH_KEYS
        if file.get(name)
    }
    return {"source": source, "propagate": {"keep": "all" if old.design.spec.uses_graph else "splits"}}


def _score(scorer: Scorer, new: SavedModel, ids: np.ndarray, labels: np.ndarray) -> float:
    """By the metric of the `new` model, for the class that it is to find."""
    metric, shape, predictor = METRICS[new.metrics["metric"]], scorer.model.design.shape, scorer.predictor
    if ((rows := positions(ids, scorer.store.id_batches())) < 0).any():
        raise InputError("The previous model does not read the same nodes from these files.")
    task, order = shape.task.finding(new.positive), np.argsort(rows)
    pieces = (
        predictor.outputs(rows[order[piece]]) for piece in spans(len(rows), piece_rows(4 * shape.classes))
    )
    reduced = np.concatenate([metric.reduce(task, outputs, predictor.offsets) for outputs in pieces])
    return metric.score(task, labels[order], reduced)


@contextmanager
def _silenced() -> Iterator[None]:
    """What `predict` would say of the earlier model's reading is not about this run."""
    quiet = logging.Filter("nothing")
    log.addFilter(quiet)
    try:
        yield
    finally:
        log.removeFilter(quiet)
