"""Scoring a store's rows with a saved model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import ONE_CLASS
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import piece_rows, spans
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import Store, locate
from hopstream.training.fitting.adjusted_learner import make_learner
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.problem import libraries_for, require_graph
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models.neural import SCORING_ROWS
from hopstream.training.predicting import exports
from hopstream.training.saved import model_folder
from hopstream.training.saved.provenance import (
    inputs_of,
    keep_recorded_series,
    require_current,
    require_made_alike,
)

# A batch of results on its way into a file, and the library that writes it.
WRITING_BYTES = 64 << 20


def location_of(record: dict[str, Any], workdir: WorkdirView) -> str:
    return record["location"] or str(workdir.store_path)


@dataclass(frozen=True)
class Scorer:
    """A model that is ready to score the rows of a store."""

    model: model_folder.SavedModel
    store: Store
    predictor: Predictor
    runtime: Runtime

    def predictions(
        self, rows: np.ndarray | None = None, embeddings: bool = False, **beside: np.ndarray
    ) -> exports.Predictions:
        """For `rows` in their order, or for all. `beside` are further columns of as many rows: `date`."""
        design = self.model.design
        spec, shape = design.spec, design.shape
        if embeddings and not spec.reads_hops and spec.needs_graph:
            raise InputError(f"{spec.name} combines no hops, so it has no embeddings. Leave that option out.")
        embedded = max(shape.columns, shape.blocks * design.hyperparameters.get("hidden", 0))
        size = piece_rows(2 * (16 + 2 * shape.classes + embeddings * embedded))
        count = self.store.rows if rows is None else len(rows)

        def batches() -> Iterator[dict[str, np.ndarray]]:
            with self.runtime.progress("Predicting", count, "rows") as advance:
                for places in spans(count, size):
                    ascending, back = np.unique(places if rows is None else rows[places], return_inverse=True)
                    batch = shape.task.predictions(self.predictor.outputs(ascending), self.predictor.offsets)
                    batch |= {"embedding": self.predictor.embeddings(ascending)} if embeddings else {}
                    keys = {"node_id": self.store.ids(ascending)[back]}
                    keys |= {name: values[places] for name, values in beside.items()}
                    yield keys | {name: values[back] for name, values in batch.items()}
                    advance(len(places))

        is_text = bool(self.store.schema and self.store.schema.dataset.get("text_classes"))
        return exports.Predictions(batches(), shape.task, self.model.class_names, is_text)

    def ranking(
        self, rows: np.ndarray, top: int, embeddings: bool = False, **beside: np.ndarray
    ) -> exports.Predictions:
        """As `predictions`, for the `top` of the `rows` by their `score`, with their `rank` from 1."""
        scores = np.concatenate([self._scores(batch) for batch in self.predictions(rows).batches])
        best = np.argsort(-scores, kind="stable")[:top]
        beside = {name: values[best] for name, values in beside.items()}
        return self.predictions(
            rows[best], embeddings, **beside, rank=np.arange(1, len(best) + 1), score=scores[best]
        )

    def _scores(self, batch: dict[str, np.ndarray]) -> np.ndarray:
        """Of two classes, the probability of the one to be found; of several, the highest; or the amount."""
        values = batch.get("probability", batch["prediction"]).reshape(len(batch["node_id"]), -1)
        is_binary = self.model.design.shape.task.kind is ONE_CLASS and values.shape[1] == 2
        return values[:, self.model.positive] if is_binary else values.max(axis=1)


@contextmanager
def scoring(
    trained: model_folder.SavedModel,
    stores: list[Store],
    workdir: Workdir,
    runtime: Runtime,
    graph: GraphAccess | None = None,
) -> Iterator[Scorer]:
    """`stores` come from `open_stores`. Of the `workdir`, only the scratch folder is used."""
    design, spec = trained.design, trained.design.spec
    require_graph(spec, stores[0], graph)
    inputs = inputs_of(trained, stores)
    least = scoring_bytes(trained, runtime) + inputs.reader_memory
    runtime.working_memory("predicting", least, libraries_for(spec))
    with make_learner(design, inputs, workdir, runtime, graph).restored(trained, stores[0]) as predictor:
        yield Scorer(trained, stores[0], predictor, runtime)


def predicted_classes(
    workdir: Workdir, rows: np.ndarray, runtime: Runtime, *, graph: GraphAccess | None = None
) -> np.ndarray:
    """The latest model's decisions for `rows`, in their order, shaped as the labels are."""
    trained = model_folder.load_model(workdir).as_scored()
    shape, (ascending, back) = trained.design.shape, np.unique(rows, return_inverse=True)
    found = [shape.task.decide(np.empty((0, shape.classes)))]
    with scoring(trained, open_stores(workdir, trained, ()), workdir, runtime, graph) as scorer:
        predictor = scorer.predictor
        for piece in spans(len(ascending), piece_rows(shape.classes)):
            found.append(shape.task.decide(predictor.outputs(ascending[piece]) + predictor.offsets))
    return np.concatenate(found)[back]


def open_stores(
    workdir: WorkdirView, trained: model_folder.SavedModel, given: Sequence[str | Path]
) -> list[Store]:
    settings = trained.design.spec.settings
    locations = trained_on = [location_of(record, workdir) for record in trained.stores]
    if given and list(map(locate, given)) != trained_on[:1]:
        if len(given) != len(trained_on):
            raise InputError(
                f"The model reads {len(trained_on)} store(s), not {len(given)}. Give one `--store` "
                f"for each of these, in this order: {', '.join(trained_on)}."
            )
        locations = list(map(locate, given))
    stores = [open_store(location, settings.arrays, settings.hop_axis) for location in locations]
    for opened, record, location in zip(stores, trained.stores, trained_on, strict=True):
        require_made_alike(opened, record, location)
        last = record["hops"] if settings.hops is None else min(record["hops"], settings.hops)
        reads_default = not settings.series or DEFAULT_SERIES in settings.series or opened is not stores[0]
        if trained.design.spec.reads_hops and reads_default and len(opened.hops) <= last:
            raise InputError(
                f"The model reads hop {last}, but {opened.location} ends at hop {len(opened.hops) - 1}. "
                f"Make it with propagate.hops={last}."
            )
        del opened.hops[last + 1 :]
        keep_recorded_series(opened, record, location, trained.design.spec.labels_optional)
    if not given:
        require_current(trained, stores)
    return stores


def scoring_bytes(trained: model_folder.SavedModel, runtime: Runtime) -> int:
    """The least memory for predicting, beside the libraries and the stores' readers."""
    return trained.design.spec.working_bytes(trained.design, SCORING_ROWS, runtime.threads) + WRITING_BYTES
