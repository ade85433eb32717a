"""Answers a request about nodes: all of them, some that are listed, or the highest without a known label."""

import logging
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.config.request import Request
from hopstream.explaining.explainer import Explainer
from hopstream.explaining.output import Explanation
from hopstream.stages.sources.contents import require_inputs_unchanged
from hopstream.stages.sources.join.revisions import file_stamp
from hopstream.steps.store_graph import graph_for
from hopstream.storage.artefact import spot_reads
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import known
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import id_names
from hopstream.storage.rows import METADATA, TEXT_CHUNK_ROWS
from hopstream.storage.schema import LABELS, NODE_IDS
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.matrices import spans
from hopstream.training.data.store import Store, locate
from hopstream.training.data.targets import Labels
from hopstream.training.predicting.prediction import Scorer, location_of, open_stores, scoring
from hopstream.training.saved.model_folder import SavedModel

if TYPE_CHECKING:
    from hopstream.stages.sources.listed import Listed

log = logging.getLogger("hopstream")


def predict_nodes(
    workdir: Workdir,
    model: SavedModel,
    request: Request,
    runtime: Runtime,
    new_data: Mapping[str, Any],
    stores: Sequence[str],
) -> None:
    if request.at is not None:
        raise InputError(
            "The model was trained on labels without dates, so it cannot predict as of one. Leave out "
            "`--at`; or train with source.labels.time or source.labels.ahead."
        )
    trained_on = location_of(model.stores[0], workdir)
    if new_data:
        from hopstream.scoring.new_data import scoring_new_data

        with scoring_new_data(workdir, model, request, runtime, new_data) as scorer:
            _answer(scorer, request, _labelled_ids(HopStore(Path(trained_on))) if request.top else ())
        return
    if not stores and (home := WorkdirView.holding(trained_on)):
        require_inputs_unchanged(
            workdir if home.path == workdir.path else home,  # which has read its state already
            "Repeat `hopstream run` to train on it, or give new edges or features to predict as "
            f"source settings. To score the earlier data, add `--store {trained_on}`.",
        )
    version = _store_version(workdir, model, runtime) if not stores else None
    opened, predictor = model.ready.get(version) or (open_stores(workdir, model, stores), None)
    inputs = [workdir.state().get("settings"), model.stores]
    request.check_output(inputs, [each.location for each in opened], model.class_names or ())
    location = locate(stores[0]) if stores else trained_on
    graph = graph_for(model.design.spec.settings, location, workdir, runtime)
    with scoring(model, opened, workdir, runtime, graph) as scorer:
        if version and predictor is None:
            model.ready.clear()
            model.ready[version] = opened, scorer.predictor
        _answer(replace(scorer, predictor=predictor or scorer.predictor), request)


def _store_version(workdir: Workdir, model: SavedModel, runtime: Runtime) -> Any:
    """While this stays the same, a model can keep its open store and its parsed trees and networks."""
    store = workdir.store()
    if store is None or model.design.spec.uses_graph or any(each["location"] for each in model.stores):
        return None
    return file_stamp(store.path / METADATA), runtime.threads, runtime.device


def _answer(scorer: Scorer, request: Request, labelled: Iterable[np.ndarray] = ()) -> None:
    """`labelled` gives the ids of further nodes whose label is known, beside those in the scored store."""
    store = scorer.store
    if request.reasons is not None:
        return request.reasons.extend(_explanations(scorer, request))
    rows = _listed_rows(scorer, request)
    if request.top is None:
        request.write(scorer.predictions(rows, request.embeddings))
        return
    is_open = ~_are_labelled(store, labelled)
    if is_open.all():
        log.warning("No labels are known here, so all nodes are ranked. Give them as source.labels.")
    rows = np.flatnonzero(is_open) if rows is None else np.unique(rows[is_open[rows]])
    if not len(rows):
        raise InputError("`--top` ranks the nodes without a known label, but there are none. Leave it out.")
    request.write(scorer.ranking(rows, request.top, request.embeddings))


def _listed_rows(scorer: Scorer, request: Request) -> np.ndarray | None:
    store, reading = scorer.store, scorer.model.stores[0].get("reading") or {}
    is_text = store.ids(np.arange(1)).dtype.kind == "T"
    listed = request.listed({"node_id": id_names(reading)}, is_text)
    return rows_of(store, listed) if listed else None


@spot_reads()
def _explanations(scorer: Scorer, request: Request) -> list[Explanation]:
    """A loaded model keeps its explainer."""
    rows, explainer = _listed_rows(scorer, request), scorer.model.ready.get(Explainer)
    if explainer is None or explainer.store is not scorer.store:
        explainer = scorer.model.ready[Explainer] = Explainer(scorer)
    return [explainer.of_model(request.target)] if rows is None else explainer.of_rows(rows, request.target)


def rows_of(store: Store, listed: "Listed") -> np.ndarray:
    """A few ids are looked for by bisection, since hopstream stores them in order. Others take a pass."""
    wanted, sample = listed.columns["node_id"], store.ids(np.arange(1))
    if len(wanted) * TEXT_CHUNK_ROWS < store.rows:
        with suppress(ValueError, OverflowError):  # an id that is not of the store's type
            ids = wanted.astype(sample.dtype)
            found = (
                bisect_left(range(store.rows - 1), each, key=lambda row: store.ids(np.array([row]))[0])
                for each in ids
            )
            rows, back = np.unique(list(found), return_inverse=True)
            if (store.ids(rows)[back].astype("T") == wanted.astype("T")).all():
                return rows[back]
    return listed.rows_among(store.id_batches(), of=f"the graph's {store.rows:,} scored nodes")


def _labelled_ids(store: HopStore) -> Iterator[np.ndarray]:
    if LABELS in store.members:
        batches = (store.array(name).batches(size=TEXT_CHUNK_ROWS) for name in (NODE_IDS, LABELS))
        yield from (ids[known(labels)] for ids, labels in zip(*batches, strict=True))


def _are_labelled(store: Store, others: Iterable[np.ndarray]) -> np.ndarray:
    from hopstream.stages.sources.listed import positions

    found = np.zeros(store.rows, bool)
    if store.labels:
        labels = Labels(store)
        for rows in spans(store.rows, TEXT_CHUNK_ROWS):
            found[rows] = known(labels.take(rows))
    if batches := list(others):
        rows = positions(np.concatenate(batches), store.id_batches())
        found[rows[rows >= 0]] = True
    return found
