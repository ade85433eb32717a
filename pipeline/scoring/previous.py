"""Scores a new model, and the one that it replaces, on test rows that neither has learned from."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.config.request import Request
from hopstream.scoring.forecasts import example_store
from hopstream.scoring.labels import narrowed, trained_labels
from hopstream.scoring.new_data import scoring_new_data
from hopstream.scoring.settings import files_of
from hopstream.stages.sources.contents import PATH_KEYS
from hopstream.stages.sources.listed import Listed, positions
from hopstream.stages.timeline import TIME, Clock
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import HopstreamError
from hopstream.storage.labels.coding import known
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import reading_of
from hopstream.storage.schema import DATES, LABELS, NODE_IDS, split_member
from hopstream.storage.store import SPLITS, HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import piece_rows, spans
from hopstream.training.predicting.exports import as_arrow
from hopstream.training.predicting.prediction import Scorer, open_stores, scoring
from hopstream.training.saved.model_folder import SavedModel
from hopstream.training.tasks.metrics import METRICS

log = logging.getLogger("hopstream")

# Beyond this, making the earlier model's hops again is too much work to do unasked.
MOST_EDGES = 100_000_000


@dataclass
class Comparison:
    """Of models of nodes. `earlier` is the `old` model's workdir."""

    workdir: Workdir
    new: SavedModel
    earlier: Workdir
    old: SavedModel
    runtime: Runtime

    noun = "node"

    def __post_init__(self) -> None:
        self.store, self.old_store = HopStore(self.workdir.store_path), HopStore(self.earlier.store_path)

    def result(self) -> dict[str, Any]:
        """The `scores` of both, and the `count` of test rows; or else the `reason` why there are none."""
        workdir, new, old, store = self.workdir, self.new.as_scored(), self.old, self.store
        if _predicted(new, store) != _predicted(old, self.old_store):
            return {"reason": "it predicts other labels"}
        rows, metric = store.array(split_member("test")).read_rows(), new.metrics["metric"]
        if len(rows):
            rows = rows[known(store.array(LABELS).take(rows)) & self._are_unlearned(rows)]
        if not len(rows):
            return {"reason": f"there is no test {self.noun} that it has not learned from"}
        counted = {"count": len(rows), "noun": self.noun}
        reported = [each.metrics.get("metrics", {}).get("test", {}).get(metric) for each in (new, old)]
        if _same_data(workdir, self.earlier, new, old) and None not in reported:
            return counted | {"scores": reported}
        if workdir.state()["plan"]["edges"] > MOST_EDGES:
            return {"reason": "the graph is large"}
        try:
            return counted | {"scores": self._scores(new, rows)}
        except (HopstreamError, OSError) as error:  # the new model is saved, whatever happens here
            log.debug("%s", error)
            return {"reason": "it cannot be scored on this data (see --verbose)"}
        finally:
            durable.remove_folder(self.earlier.cache)

    def _scores(self, new: SavedModel, rows: np.ndarray) -> list[float]:
        workdir, labels = self.workdir, self.store.array(LABELS).take(rows)
        graph = graph_for(new.design.spec.settings, self.store.path, workdir, self.runtime)
        with scoring(new, open_stores(workdir, new, ()), workdir, self.runtime, graph) as scorer:
            ours = _score(scorer, new, rows, labels)
        with _silenced(), self._old_scorer(rows) as (scorer, its_rows):
            return [ours, _score(scorer, new, its_rows, labels)]

    def _learned(self, member: str) -> Iterator[np.ndarray]:
        """Of the rows that the old model learned from. Validation rows count, since they made its choices."""
        for split in SPLITS if self.old.design.spec.settings.refit else ("train", "valid"):
            yield from map(
                self.old_store.array(member).take, self.old_store.array(split_member(split)).batches()
            )

    def _are_unlearned(self, rows: np.ndarray) -> np.ndarray:
        return positions(self.store.array(NODE_IDS).take(rows), self._learned(NODE_IDS)) < 0

    @contextmanager
    def _old_scorer(self, rows: np.ndarray) -> Iterator[tuple[Scorer, np.ndarray]]:
        """The old model on the new files and training labels, and where it has the store's `rows`."""
        keep = "all" if self.old.design.spec.uses_graph else "splits"
        files, labels = (
            _new_files(self.workdir) | {"propagate": {"keep": keep}},
            trained_labels(self.new, self.store),
        )
        with scoring_new_data(self.earlier, self.old, Request(), self.runtime, files, labels) as scorer:
            listed = Listed("The test nodes", {"node_id": self.store.array(NODE_IDS).take(rows)})
            yield scorer, listed.rows_among(scorer.store.id_batches())


class ForecastComparison(Comparison):
    noun = "example"

    def _are_unlearned(self, rows: np.ndarray) -> np.ndarray:
        """Those dated after all that the old model learned from, and after the spans of those labels."""
        last, dates = max(map(np.max, self._learned(DATES))), self.store.array(DATES).take(rows)
        return (dates > last) & (dates >= last + (self.old_store.schema.dataset[TIME]["span"] or 0))

    @contextmanager
    def _old_scorer(self, rows: np.ndarray) -> Iterator[tuple[Scorer, np.ndarray]]:
        ids, dates = (self.store.array(name).take(rows) for name in (NODE_IDS, DATES))
        clock = Clock(self.store.schema.dataset[TIME]["clock"])
        request = Request(rows=as_arrow({"node_id": ids, "date": clock.values(dates)}).to_pandas())
        old, files = narrowed(self.old, set()), _new_files(self.workdir)
        with (
            example_store(self.earlier, old, request, self.runtime, files) as asked,
            scoring(old, [asked.store], self.earlier, self.runtime) as scorer,
        ):
            yield scorer, asked.rows


def _predicted(model: SavedModel, store: HopStore) -> Any:
    shape, columns = model.design.shape, store.schema.dataset.get("label_columns")
    return store.schema.question, shape.task.kind, shape.classes, model.class_names, columns


def _same_data(workdir: WorkdirView, earlier: WorkdirView, new: SavedModel, old: SavedModel) -> bool:
    def files(home: WorkdirView) -> Any:
        return {
            setting: each.get("digest") for setting, each in (home.recall("store", "inputs") or {}).items()
        }

    return (
        files(workdir) == files(earlier) and new.recipe["labels or splits"] == old.recipe["labels or splits"]
    )


def _new_files(workdir: WorkdirView) -> dict[str, Any]:
    """The new run's files, to be read as the earlier model's were."""
    source = {
        f"{key}.{name}": Path(file[name])
        for key, file in files_of(reading_of(workdir)["source"]).items()
        for name in PATH_KEYS
        if file.get(name)
    }
    return {"source": source}


def _score(scorer: Scorer, new: SavedModel, rows: np.ndarray, labels: np.ndarray) -> float:
    """By the metric of the `new` model, for the class that it is to find."""
    metric, shape, predictor = METRICS[new.metrics["metric"]], scorer.model.design.shape, scorer.predictor
    task, (rows, back) = shape.task.finding(new.positive), np.unique(rows, return_inverse=True)
    pieces = (predictor.outputs(rows[piece]) for piece in spans(len(rows), piece_rows(4 * shape.classes)))
    reduced = np.concatenate([metric.reduce(task, outputs, predictor.offsets) for outputs in pieces])
    return metric.score(task, labels, reduced[back])


@contextmanager
def _silenced() -> Iterator[None]:
    """What `predict` would say of the earlier model's reading is not about this run."""
    quiet = logging.Filter("nothing")
    log.addFilter(quiet)
    try:
        yield
    finally:
        log.removeFilter(quiet)
