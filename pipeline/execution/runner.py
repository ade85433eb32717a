"""Runs a job's stages in order, doing only what is out of date."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from hopstream.config.loading import as_overrides
from hopstream.config.reuse import adopt_like
from hopstream.config.settings import Settings
from hopstream.execution.meter import Meter
from hopstream.execution.planner import Plan
from hopstream.stages.dataset import Dataset, Source
from hopstream.stages.sources.user.choose import choose_source
from hopstream.steps.counts import counted
from hopstream.steps.estimates import Estimator
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes, label_hops_of
from hopstream.storage import durable
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.schema import LABELS, split_member
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.fitting.trainer import is_trained, train_store
from hopstream.training.models.needs import label_hops_needed, needs_graph

log = logging.getLogger("hopstream")
Result = TypeVar("Result")


def source_of(settings: Settings) -> tuple[Settings, Source]:
    """The settings with `propagate.like` filled in, and their source."""
    settings, scaling = adopt_like(settings)
    keep = settings.propagate.keep
    return settings, choose_source(settings.source, keep if isinstance(keep, Path) else None, scaling)


def make_plan(
    settings: Settings,
    source: Source,
    dataset: Dataset | None,
    runtime: Runtime,
    until: str = "train",
    alternating: bool = False,
) -> Plan:
    """`alternating` is for a search, which propagates again after it has trained."""
    workdir, sizes = WorkdirView(settings.workdir), source.sizes()
    finished, propagated = set(), False
    if dataset is not None:
        sizes = counted(sizes, dataset)
        recipes = Recipes(settings, dataset, workdir)
        finished = recipes.finished()
        if finished == recipes.by_stage().keys() and recipes.is_published():
            finished |= {"source"}
            finished |= {"train"} if is_trained(workdir.store_path, settings.train, workdir) else set()
        finished -= recipes.recomputed()
        if alternating:
            finished &= {"source", "graph"}
        propagated = finished >= recipes.by_stage().keys()
    stages = Estimator(settings, sizes, dataset, runtime, propagated, alternating).stages(until)
    return Plan(settings, sizes, runtime, stages, finished, workdir)


def run_job(settings: Settings, runtime: Runtime, until: str = "train") -> dict[str, Any] | None:
    """The metrics, if the run gets as far as training."""
    settings, source = source_of(settings)
    if until == "train":
        _require_label_hops_agree(settings)
    with Workdir.locked(settings.workdir) as workdir:
        return repairing(workdir, lambda: _run_stages(settings, source, workdir, runtime, until))


def _require_label_hops_agree(settings: Settings) -> None:
    """The trainer would refuse too, but only after the hops."""
    train, made = settings.train, label_hops_of(settings)
    if train.label_hops and label_hops_needed(train) not in (0, made) and not needs_graph(train):
        raise InputError(
            f"train.label_hops is {train.label_hops}, but propagate.label_hops is {made}. "
            "Make them equal, or set only one."
        )


def repairing(workdir: Workdir, work: Callable[[], Result]) -> Result:
    """Do `work`, starting it again whenever it comes upon another damaged file, which is then redone."""
    met: set[Path] = set()
    while True:
        try:
            workdir.forget_flagged_blocks()
            return work()
        except DamageError as error:
            if error.path in met or workdir.path not in error.path.parents:
                raise
            met.add(error.path)
            workdir.flag_damage([error])


def _run_stages(
    settings: Settings, source: Source, workdir: Workdir, runtime: Runtime, until: str
) -> dict[str, Any] | None:
    meter = Meter(workdir)
    known = source.peek(workdir)
    if known is None:
        # Before the source is read, neither earlier work nor the labelled rows can be counted.
        uncounted = source.sizes().split_rows is None
        sure_until = "propagate" if uncounted and until == "train" else until
        if (uncounted and settings.propagate.keep == "splits") or workdir.artefact_folders():
            sure_until = "graph"
        if refusal := make_plan(settings, source, None, runtime, sure_until).refusal():
            raise refusal
    with meter.stage("source") if known is None else nullcontext():
        dataset = source.open(workdir, runtime)
    plan = make_plan(settings, source, dataset, runtime, until)
    if refusal := plan.refusal():
        raise refusal
    job = Job(settings, dataset, workdir, runtime, meter)
    workdir.update_state(settings=as_overrides(settings), plan=plan.as_dict())
    workdir.discard_unused_inputs()
    _warn_unless_weighted_alike(settings, dataset)
    job.graph  # noqa: B018
    if until == "features" and "features" not in plan.finished:
        job.features()
    if until in ("graph", "features"):
        return None
    store = job.store(workdir.store_path)
    workdir.discard_published()
    workdir.update_state(damaged=[], recipes=job.recipes.by_stage())
    log.info("Hops 0 to %d are in %s.", settings.propagate.hops, store.path)
    if until == "propagate":
        return None
    metrics = _train(store, job) if _is_trainable(store) else None
    workdir.discard_unused()
    durable.remove_folder(workdir.scratch)
    return metrics


def _warn_unless_weighted_alike(settings: Settings, dataset: Dataset) -> None:
    theirs = settings.propagate.like and WorkdirView(settings.propagate.like).store()
    if theirs and theirs.schema.weighted != dataset.edges.weighted:
        log.warning(
            "Only one of this graph and that of propagate.like has edge weights, so that workdir's models "
            "will refuse to score it. See source.edges.weight."
        )


def _is_trainable(store: HopStore) -> bool:
    if LABELS not in store.members:
        log.info("There are no labels, so nothing is trained.")
    elif not len(store.array(split_member("train"))):
        log.info("No training node is among the kept rows, so nothing is trained.")
    else:
        return True
    return False


def _train(store: HopStore, job: Job) -> dict[str, Any]:
    settings, workdir = job.settings.train, job.workdir
    graph = None
    if needs_graph(settings):
        from hopstream.steps.store_graph import LentGraph

        graph = LentGraph(store, workdir, workdir, job.runtime)
    with job.stage("train", not is_trained(store.path, settings, workdir)):
        return train_store(store.path, settings, workdir, job.runtime, graph=graph)
