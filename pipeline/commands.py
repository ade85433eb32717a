"""What each verb does, given its settings. The command line and the Python API both end here."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from hopstream.config.request import Request
from hopstream.config.settings import Settings
from hopstream.execution.planner import make_plan, source_of
from hopstream.execution.resources import make_runtime
from hopstream.jobs.job import Goal
from hopstream.questions import recorded_question
from hopstream.steps.store_graph import graph_for
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.migration import earlier_work
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import locate, require_outside
from hopstream.training.data.targets import Targets
from hopstream.training.fitting.trainer import train_store
from hopstream.training.saved.model_folder import load_model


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


def answer(
    view: WorkdirView,
    request: Request,
    stores: Sequence[str],
    model: str | None,
    runtime: Runtime,
    new_data: Mapping[str, Any],
) -> None:
    """`new_data` has settings by section. Without any, or `stores`, the stores trained on are scored."""
    if new_data and stores:
        raise InputError("Give either new files as source settings, or a finished store with `--store`.")
    with Workdir.locked(view.path) as workdir:
        trained = load_model(workdir, model)
        predict = pkgutil.resolve_name(recorded_question(trained.stores[0]).predictor)
        predict(workdir, trained, request, runtime, new_data, stores)
