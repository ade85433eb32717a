"""Where the question about nodes predicts: from new files, or from a store that is finished."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hopstream.config.request import Request
from hopstream.scoring.nodes import answer_nodes, labelled_ids, require_undated
from hopstream.stages.sources.contents import require_inputs_unchanged
from hopstream.stages.sources.join.revisions import file_stamp
from hopstream.steps.store_graph import graph_for
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import METADATA
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.store import locate
from hopstream.training.predicting.prediction import location_of, open_stores, scoring
from hopstream.training.saved.model_folder import SavedModel


def predict_nodes(
    workdir: Workdir,
    model: SavedModel,
    request: Request,
    runtime: Runtime,
    new_data: Mapping[str, Any],
    stores: Sequence[str],
) -> None:
    require_undated(request)
    trained_on = location_of(model.stores[0], workdir)
    if new_data:
        from hopstream.scoring.new_data import scoring_new_data

        with scoring_new_data(workdir, model, request, runtime, new_data) as scorer:
            answer_nodes(scorer, request, labelled_ids(HopStore(Path(trained_on))) if request.top else ())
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
        answer_nodes(replace(scorer, predictor=predictor or scorer.predictor), request)


def _store_version(workdir: Workdir, model: SavedModel, runtime: Runtime) -> Any:
    """While this stays the same, a model can keep its open store and its parsed trees and networks."""
    store = workdir.store()
    if store is None or model.design.spec.uses_graph or any(each["location"] for each in model.stores):
        return None
    return file_stamp(store.path / METADATA), runtime.threads, runtime.device
