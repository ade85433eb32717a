"""Scoring a store's rows with a saved model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import RowFunction, spans
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import Store, locate, require_outside
from hopstream.training.fitting import saved
from hopstream.training.fitting.problem import require_graph
from hopstream.training.fitting.provenance import require_current, require_made_alike
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models import needs
from hopstream.training.models.hyperparameters import END_TO_END
from hopstream.training.models.inputs import Inputs, piece_rows
from hopstream.training.predicting import exports
from hopstream.training.settings import TrainSettings

# A batch of results on its way into a file, and the library that writes it.
WRITING_BYTES = 64 << 20


def how_trained(workdir: WorkdirView, model: str | None = None) -> tuple[TrainSettings, str]:
    """A saved model's settings, and the first store that it was trained on."""
    description = saved.describe(saved.find_model(workdir, model))
    return TrainSettings(**description["settings"]), _location(description["stores"][0], workdir)


def _location(record: dict[str, Any], workdir: WorkdirView) -> str:
    return record["location"] or str(workdir.store_path)


def predict(
    workdir: Workdir,
    output: Path,
    runtime: Runtime,
    *,
    store: str | Path | None = None,
    model: str | None = None,
    embeddings: bool = False,
    graph: GraphAccess | None = None,
    extra_stores: Sequence[str] = (),
) -> None:
    """Write the class and probabilities of every row of `store`, by default the one trained on."""
    exports.check_output(output)
    trained = saved.load_model(workdir, model)
    shape, settings = trained.design.shape, trained.design.settings
    if embeddings and settings.model in (*END_TO_END, "mlp_ppr"):
        raise InputError(
            f"{settings.model} combines no hops, so it has no embeddings. Leave that option out."
        )
    stores = _open_stores(workdir, trained, store, extra_stores)
    require_outside(output, [each.location for each in stores], "Choose another output.")
    embedded = max(shape.columns, shape.blocks * trained.design.tuning.hidden) if embeddings else 0
    size = piece_rows(2 * (16 + 2 * shape.classes + embedded))

    def batches(logits_of: RowFunction, embeddings_of: RowFunction) -> Iterator[dict[str, np.ndarray]]:
        from scipy.special import expit, softmax

        with runtime.progress("Predicting", stores[0].rows, "rows") as advance:
            for rows in spans(stores[0].rows, size):
                logits = logits_of(rows)
                yield {
                    "node_id": stores[0].ids(rows),
                    "prediction": _chosen(logits, shape),
                    "probability": expit(logits) if shape.multilabel else softmax(logits, axis=1),
                } | ({"embedding": embeddings_of(rows)} if embeddings else {})
                advance(len(rows))

    with _classifier(trained, stores, workdir, runtime, graph) as functions:
        exports.export(exports.Predictions(stores[0].rows, trained.class_names, batches(*functions)), output)


def predicted_classes(
    workdir: Workdir, rows: np.ndarray, runtime: Runtime, *, graph: GraphAccess | None = None
) -> np.ndarray:
    """The latest model's class for each of `rows`, in their order; if multi-label, 0 or 1 for each task."""
    trained = saved.load_model(workdir)
    shape = trained.design.shape
    ascending, back = np.unique(rows, return_inverse=True)
    found = [_chosen(np.empty((0, shape.classes)), shape)]
    with _classifier(trained, _open_stores(workdir, trained, None, ()), workdir, runtime, graph) as (
        logits,
        _,
    ):
        for piece in spans(len(ascending), piece_rows(shape.classes)):
            found.append(_chosen(logits(ascending[piece]), shape))
    return np.concatenate(found)[back]


def _chosen(logits: np.ndarray, shape: needs.Shape) -> np.ndarray:
    return (logits > 0).astype(np.int8) if shape.multilabel else logits.argmax(axis=1).astype(np.int32)


def _open_stores(
    workdir: WorkdirView, trained: saved.Trained, store: str | Path | None, extra_stores: Sequence[str]
) -> list[Store]:
    settings = trained.design.settings
    locations = trained_on = [_location(record, workdir) for record in trained.stores]
    if extra_stores or (store is not None and locate(store) != locations[0]):
        if len(extra_stores) != len(locations) - 1:
            raise InputError(
                f"The model reads {len(locations)} store(s), not {1 + len(extra_stores)}. Give one `--store` "
                f"for each of these, in this order: {', '.join(locations)}."
            )
        locations = [str(store or locations[0]), *extra_stores]
    stores = [open_store(location, settings.arrays, settings.hop_axis) for location in locations]
    for opened, record, location in zip(stores, trained.stores, trained_on, strict=True):
        require_made_alike(opened, record, location)
        last = record["hops"] if settings.hops is None else settings.hops
        if settings.model not in ("mlp", "mlp_ppr", *END_TO_END) and len(opened.hops) <= last:
            raise InputError(
                f"The model reads hop {last}, but {opened.location} ends at hop {len(opened.hops) - 1}. "
                f"Make it with propagate.hops={last}."
            )
        del opened.hops[last + 1 :]
    if store is None:
        require_current(trained, stores)
    return stores


@contextmanager
def _classifier(
    trained: saved.Trained, stores: list[Store], workdir: Workdir, runtime: Runtime, graph: GraphAccess | None
) -> Iterator[tuple[RowFunction, RowFunction]]:
    """The model's logits and its embeddings, as functions of ascending rows."""
    design = trained.design
    require_graph(design.settings, stores[0], graph)
    inputs = Inputs(stores, design.settings)
    working = needs.working_bytes(
        design.settings, design.tuning, design.shape, needs.SCORING_ROWS, runtime.threads
    )
    libraries = needs.libraries(design.settings, evaluator=False)
    runtime.working_memory("predicting", working + inputs.reader_memory + WRITING_BYTES, libraries)
    from hopstream.training.fitting.device import torch_session
    from hopstream.training.predicting.replay import Replay

    with torch_session(runtime) as device:
        yield Replay(trained, stores[0], inputs, graph, workdir, runtime, device).functions()
