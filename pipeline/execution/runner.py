"""Runs a job's steps in order, doing only what is out of date."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from hopstream.config.loading import as_overrides
from hopstream.config.settings import Settings
from hopstream.execution.meter import Meter
from hopstream.execution.outlook import Outlook
from hopstream.execution.planner import make_plan, require_room_to_read, source_of
from hopstream.execution.retraining import keep_replaced, set_aside
from hopstream.jobs.job import Goal, Job
from hopstream.jobs.recipes import Recipes, describe_change
from hopstream.questions import steps_for
from hopstream.stages.dataset import Dataset, Source
from hopstream.stages.sources.contents import record_contents
from hopstream.stages.sources.rereading import columns_read
from hopstream.steps.publish import PublishStep
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir

log = logging.getLogger("hopstream")
Result = TypeVar("Result")
Measured = Callable[[str], AbstractContextManager[Any]]  # surrounds the work of a stage


def run_job(settings: Settings, runtime: Runtime, until: str = "train") -> dict[str, Any] | None:
    """The metrics, if the run gets as far as training."""
    settings, source = source_of(settings, until)
    for step in steps_for(settings, Goal(until)):
        step.check()
    with Workdir.locked(settings.workdir) as workdir:
        if metrics := run_source(settings, source, workdir, runtime, Goal(until)):
            keep_replaced(workdir, runtime)
        return metrics


def run_source(
    settings: Settings, source: Source, workdir: Workdir, runtime: Runtime, goal: Goal
) -> dict[str, Any] | None:
    """As `run_job`, given what `source_of` returns and the workdir's lock."""
    return repairing(workdir, lambda: _run_steps(settings, source, workdir, runtime, goal))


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


def _run_steps(
    settings: Settings, source: Source, workdir: Workdir, runtime: Runtime, goal: Goal
) -> dict[str, Any] | None:
    measured: Measured = nullcontext if goal.only else Meter(workdir).stage
    dataset, explained = _open(settings, source, workdir, runtime, goal, measured), {""}
    plan = make_plan(settings, source, dataset, runtime, goal)
    if refusal := plan.refusal():
        raise refusal
    recipes = Recipes(settings, dataset, workdir)
    # New data is expected to differ, and no report shows its figures.
    stages = {} if goal.only else {each.name: each for step in plan.steps for each in step.stages(recipes)}
    outlook = Outlook([stage for stage in plan.forecast.stages if stage.name not in plan.forecast.idle])

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        """Says which change causes a stage's work, and measures it."""
        if name in stages:
            recipe = stages[name].recipe(recipes)
            change = describe_change(workdir.recall("recipes", name) or recipe, recipe)
            if change not in explained:
                log.info("Redoing %s and what depends on it: %s.", name, change)
                explained.add(change)
            workdir.remember("recipes", name, recipe)
        with measured(name), outlook.stage(name):
            yield

    if not (goal.only or {each.name for each in plan.forecast.stages} <= plan.forecast.idle):
        set_aside(workdir, settings.train.model if goal.reaches("train") else None)
    job = Job(recipes, workdir, plan.forecast.runtime, workdir.store_path, stage)
    named = settings.with_model(settings.train.model)  # so that the record does not depend on a default
    workdir.update_state(settings=as_overrides(named), plan=None if goal.only else plan.as_dict())
    inputs = record_contents(settings.source, workdir)
    workdir.discard_unused_inputs()
    for step in plan.steps:
        step.run(job)
        if isinstance(step, PublishStep):  # a model copies this, and reads new data alike
            reading = {"source": as_overrides(settings).get("source", {}), "columns": columns_read(source)}
            workdir.remember("store", "reading", reading)
            workdir.remember("store", "inputs", inputs)
    if job.members and not goal.only:
        workdir.update_state(recipes={name: each.recipe(recipes) for name, each in stages.items()})
    if goal.reaches("train"):
        workdir.discard_unused()
        durable.remove_folder(workdir.scratch)
    return job.metrics


def _open(
    settings: Settings, source: Source, workdir: Workdir, runtime: Runtime, goal: Goal, measured: Measured
) -> Dataset:
    try:
        is_read = source.peek(workdir) is not None
        source.sizes()
    except InputError:
        if settings.source.dataset is None:
            source.open(workdir, runtime)  # its refusal also names the faults that only reading shows
        raise
    if is_read:
        return source.open(workdir, runtime)
    require_room_to_read(settings, source, runtime, goal)
    with measured("source"):
        return source.open(workdir, runtime)
