"""What each verb does, given its settings. The command line and the Python API both end here."""

import logging
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hopstream.config.request import Request
from hopstream.config.settings import Settings
from hopstream.execution.planner import make_plan, source_of
from hopstream.execution.resources import make_runtime
from hopstream.explaining.output import Explanations, listed_rows
from hopstream.jobs.job import Goal
from hopstream.questions import recorded_question
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.migration import earlier_work
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import PREVIOUS, WorkdirView
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import locate, require_outside
from hopstream.training.data.targets import Targets
from hopstream.training.fitting.trainer import train_store
from hopstream.training.predicting.portable import is_stripped, save_file, unpack_file
from hopstream.training.saved.model_folder import SavedModel, load_model

log = logging.getLogger("hopstream")


def plan_job(settings: Settings) -> dict[str, Any]:
    settings, source = source_of(settings)
    dataset = source.peek(WorkdirView(settings.workdir))
    return make_plan(settings, source, dataset, make_runtime(settings.resources), Goal()).as_dict()


def train_on_store(store: str, settings: Settings, runtime: Runtime) -> dict[str, Any]:
    store = locate(store)
    require_outside(settings.workdir, [store, *settings.train.extra_stores], "Set workdir to another folder.")
    with Workdir.locked(settings.workdir) as workdir:
        workdir.require_room_for(settings.train.model)
        targets = _given_targets(store, settings, workdir, runtime)
        graph = graph_for(settings.train, store, workdir, runtime)
        metrics = train_store(store, settings.train, workdir, runtime, targets=targets, graph=graph)
        workdir.discard_unused_inputs()
    return metrics


def _given_targets(store: str, settings: Settings, workdir: Workdir, runtime: Runtime) -> Targets:
    seed, drawn = settings.source.seed, earlier_work(workdir).trained
    if settings.source.labels is None and settings.source.splits is None:
        return Targets(seed=seed, drawn=drawn)
    from hopstream.stages.sources.store_targets import store_ids, targets_for_store

    train = settings.train
    stores = [open_store(each, train.arrays, train.hop_axis) for each in (store, *train.extra_stores)]
    ids, ours = store_ids(stores[0].rows, stores[0].ids), [each.schema for each in stores if each.schema]
    labels, splits, names = targets_for_store(settings.source, ids, ours, workdir, runtime)
    amounts = labels is not None and labels.dtype.kind == "f"
    return Targets(labels, splits, names, seed, amounts, drawn)


@contextmanager
def model_at(path: Path, name: str | None = None) -> Iterator[tuple[WorkdirView, SavedModel]]:
    """A model and its workdir. That of a saved file is unpacked, and lasts as long as the context."""
    with ExitStack() as stack:
        if path.is_file():
            view = unpack_file(path, Path(stack.enter_context(TemporaryDirectory(prefix="hopstream-"))), name)
        else:
            view = WorkdirView.existing(path)
        if name == PREVIOUS and view.previous.exists():
            view, name = WorkdirView.existing(view.previous), None
        yield view, load_model(view, name)


def to_score(workdir: WorkdirView, new_data: Mapping[str, Any], stores: Sequence[str]) -> Mapping[str, Any]:
    """`new_data`, which has settings by section. A saved file has no store, so it always reads files."""
    if new_data and stores:
        raise InputError("Give either new files as source settings, or a finished store with `--store`.")
    return new_data or ({"source": {}} if is_stripped(workdir) and not stores else {})


def answer(
    view: WorkdirView,
    model: SavedModel,
    request: Request,
    runtime: Runtime,
    new_data: Mapping[str, Any],
    stores: Sequence[str] = (),
) -> None:
    """Without `new_data` or `stores`, the stores trained on are scored."""
    predict = pkgutil.resolve_name(recorded_question(model.stores[0]).predictor)
    with Workdir.locked(view.path, tidy=bool(new_data) or not model.ready) as workdir:
        predict(workdir, model, request, runtime, to_score(workdir, new_data, stores), stores)


def explain(
    view: WorkdirView, model: SavedModel, request: Request, runtime: Runtime, source: Any
) -> Explanations:
    """`source` is that of new data, or None."""
    output, found = request.output, Explanations()
    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{output} has no format that holds reasons. End its name in .csv or .parquet.")
    # With embeddings, new data gets every series, and those tell the distances apart.
    request = replace(request, rows=listed_rows(request.rows), embeddings=True, reasons=found)
    answer(view, model, request, runtime, {} if source is None else {"source": source})
    if output:
        found.write(output)
    return found


def save(view: WorkdirView, model: SavedModel, output: Path) -> None:
    from hopstream.scoring.labels import narrowed, propagates_labels

    with_labels = propagates_labels(narrowed(model, set()))
    with Workdir.locked(view.path) as workdir:
        require_outside(output, [workdir.store_path], "Choose another output.")
        save_file(workdir, model, output, with_labels)
    if with_labels:
        log.warning("%s holds the nodes' ids and labels, since the model propagates labels.", output)
    else:
        log.info("%s holds no node's id, label or features.", output)
