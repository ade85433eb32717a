"""Scoring a store's rows with a saved model."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import piece_rows, spans
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import Store, locate, require_outside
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


def predict(
    workdir: Workdir,
    output: Path,
    runtime: Runtime,
    *,
    stores: Sequence[str | Path] = (),
    model: model_folder.SavedModel | None = None,
    embeddings: bool = False,
    graph: GraphAccess | None = None,
) -> None:
    """Write predictions for all rows of `stores`. The defaults are the latest model and its own stores."""
    trained = model or model_folder.load_model(workdir)
    exports.check_output(output, [workdir.state().get("settings"), trained.stores], trained.class_names or ())
    shape, spec, task = trained.design.shape, trained.design.spec, trained.design.shape.task
    if embeddings and not spec.reads_hops and spec.needs_graph:
        raise InputError(f"{spec.name} combines no hops, so it has no embeddings. Leave that option out.")
    opened = open_stores(workdir, trained, stores)
    require_outside(output, [each.location for each in opened], "Choose another output.")
    embedded = max(shape.columns, shape.blocks * trained.design.hyperparameters.get("hidden", 0))
    size, count = piece_rows(2 * (16 + 2 * shape.classes + embeddings * embedded)), opened[0].rows

    def batches(predictor: Predictor) -> Iterator[dict[str, np.ndarray]]:
        with runtime.progress("Predicting", count, "rows") as advance:
            for rows in spans(count, size):
                batch = {"node_id": opened[0].ids(rows)}
                batch |= task.predictions(predictor.outputs(rows), predictor.offsets)
                yield batch | ({"embedding": predictor.embeddings(rows)} if embeddings else {})
                advance(len(rows))

    with _predictor(trained, opened, workdir, runtime, graph) as predictor:
        text = bool(opened[0].schema and opened[0].schema.dataset.get("text_classes"))
        exports.export(
            exports.Predictions(count, task, trained.class_names, batches(predictor), text), output
        )


def predicted_classes(
    workdir: Workdir, rows: np.ndarray, runtime: Runtime, *, graph: GraphAccess | None = None
) -> np.ndarray:
    """The latest model's decisions for `rows`, in their order, shaped as the labels are."""
    trained = model_folder.load_model(workdir)
    shape, (ascending, back) = trained.design.shape, np.unique(rows, return_inverse=True)
    found = [shape.task.decide(np.empty((0, shape.classes)))]
    with _predictor(trained, open_stores(workdir, trained, ()), workdir, runtime, graph) as predictor:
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


def _predictor(
    trained: model_folder.SavedModel,
    stores: list[Store],
    workdir: Workdir,
    runtime: Runtime,
    graph: GraphAccess | None,
) -> AbstractContextManager[Predictor]:
    design, spec = trained.design, trained.design.spec
    require_graph(spec, stores[0], graph)
    inputs = inputs_of(trained, stores)
    least = scoring_bytes(trained, runtime) + inputs.reader_memory
    runtime.working_memory("predicting", least, libraries_for(spec))
    return make_learner(design, inputs, workdir, runtime, graph).restored(trained, stores[0])
