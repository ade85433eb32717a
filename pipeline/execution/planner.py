"""A job's plan: its stages, what finishing them takes, and whether it can run here."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hopstream.config.reuse import apply_like_settings
from hopstream.config.settings import Settings
from hopstream.execution.calibration import with_measured_speeds
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.job import Goal
from hopstream.jobs.recipes import Recipes
from hopstream.questions import is_published, question_of, steps_for
from hopstream.stages.dataset import Dataset, Sizes, Source
from hopstream.stages.kernels.devices import require_device
from hopstream.stages.sources.choose import choose_source
from hopstream.steps.counts import counted
from hopstream.steps.step import Step
from hopstream.steps.train import training_libraries
from hopstream.storage import column_groups
from hopstream.storage.artefact import is_sealed
from hopstream.storage.errors import BudgetError, InputError
from hopstream.storage.machine.file_system import abilities, folder_bytes, nearest_existing
from hopstream.storage.machine.libraries import Libraries
from hopstream.storage.machine.runtime import Runtime, show_bytes, too_little_memory
from hopstream.storage.preparation import Preparation
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.fitting.suitability import require_runs_on_types
from hopstream.training.models import spec_of
from hopstream.training.settings import LIGHTEST_MODEL, TrainSettings

# A source that is read sooner than this is read before a budget is refused, to give the exact figure.
QUICK_READING_SECONDS = 30
GENEROUS_NODES, GENEROUS_WIDTH, GENEROUS_CLASSES = 1 << 20, 8192, 64


def source_of(
    settings: Settings, until: str = "train", like: Preparation | None = None
) -> tuple[Settings, Source]:
    """The settings with the model and `propagate.like` filled in, and their source."""
    settings, like = apply_like_settings(settings.for_run(until), like)
    settings = question_of(settings).adapted(settings)
    keep = settings.propagate.keep if isinstance(settings.propagate.keep, Path) else None
    source = choose_source(settings.source, keep, like)
    if getattr(source, "is_typed", False) and settings.source.labelled:
        require_runs_on_types(spec_of(settings.train))
    return settings, source


def make_plan(
    settings: Settings,
    source: Source,
    dataset: Dataset | None,
    runtime: Runtime,
    goal: Goal,
    searching: bool = False,
    other_libraries: Libraries | None = None,
) -> "Plan":
    """`dataset` is None if the source is still to be read. A search propagates again after it has trained.

    `other_libraries` are those of the other models that it trains.
    """
    sizes = source.sizes()
    runtime = with_measured_speeds(runtime, sizes, settings.workdir)
    held = (training_libraries(settings) if searching else {}) | (other_libraries or {})
    sizes = counted(sizes, dataset) if dataset else sizes
    return Plan(settings, sizes, dataset, runtime, goal, searching, held)


def require_room_to_read(settings: Settings, source: Source, runtime: Runtime, goal: Goal) -> None:
    """Before a source is downloaded or converted, refuses what is already sure to fail."""
    plan = make_plan(settings, source, None, runtime, goal)
    # Neither earlier work nor an unknown number of labelled rows can be counted yet.
    fewest = replace(plan.sizes, split_rows=plan.sizes.split_rows or 1)
    refusal = replace(
        plan, sizes=fewest, goal=Goal("graph") if plan.workdir.artefact_folders() else goal
    ).refusal()
    if isinstance(refusal, BudgetError):
        reading = plan.forecast.stages[0]
        if reading.least_memory <= runtime.memory and (reading.seconds or 0) < QUICK_READING_SECONDS:
            return  # the refusal that follows gives the exact figure
        refusal = plan.refusal()
    if refusal:
        raise refusal


@dataclass(frozen=True)
class Plan:
    settings: Settings
    sizes: Sizes
    dataset: Dataset | None
    runtime: Runtime
    goal: Goal
    searching: bool
    held_libraries: Libraries

    @property
    def workdir(self) -> WorkdirView:
        return WorkdirView(self.settings.workdir)

    @cached_property
    def steps(self) -> list[Step]:
        return steps_for(self.settings, self.goal)

    @cached_property
    def forecast(self) -> Forecast:
        settings, forecast = self.settings, Forecast(self.settings, self.sizes, self.dataset, self.runtime)
        if self.dataset:
            recipes = Recipes(settings, self.dataset, self.workdir)
            published = is_published(recipes, self.goal)
            reused = steps_for(settings, Goal("graph")) if self.searching else self.steps
            forecast.idle = set().union(*(step.idle(recipes, published) for step in reused))
        forecast.held_libraries = self.held_libraries
        for step in self.steps:
            for estimate in step.estimates(forecast):  # each may depend on those before it
                forecast.stages.append(estimate)
        return forecast

    def disk_by_stage(self, skipping: set[str]) -> dict[str, int]:
        peaks, held = {}, 0
        for stage in self.forecast.stages:
            if stage.name not in skipping:
                peaks[stage.name] = held + stage.peak_disk
                held += stage.kept_disk
        return peaks

    def disk_needed(self) -> int:
        """Free space that finishing takes, given what is done or begun."""
        begun = [folder for folder in self.workdir.artefact_folders() if not is_sealed(folder)]
        begun += self.workdir.artefact_folders("spill", column_groups.KIND)
        sizes = self.forecast.sizes
        is_read = sizes.exact and not (sizes.download_bytes or sizes.fitting_bytes)
        peaks = self.disk_by_stage(self.forecast.idle | ({"source"} if is_read else set()))
        return max(0, max(peaks.values(), default=0) - folder_bytes(*begun))

    def refusal(self) -> InputError | None:
        """Why `run` would stop, as far as that can be told before any work."""
        try:
            require_device(self.forecast.runtime)
            for step in self.steps:
                step.check()
            self._require_memory()
            self._require_disk()
        except InputError as error:
            return error
        return None

    def _hungriest_stage(self) -> Estimate | None:
        todo = [stage for stage in self.forecast.stages if stage.name not in self.forecast.idle]
        return max(todo, key=lambda stage: stage.least_memory, default=None)

    def _enough_memory(self) -> int:
        """A budget that will not be refused later. What is still to be read is taken to be large."""
        plan = self
        if not self.dataset and self.sizes.staged_bytes:
            plan = replace(self, sizes=_generous(self.sizes, self.settings))
        stage = plan._hungriest_stage()
        return stage.least_memory if stage else 0

    def _with_lightest_model(self) -> "Plan | None":
        """If the model is the default one, which the user may not need, and the lightest could run."""
        is_default = self.goal.reaches("train") and self.settings.train.model == TrainSettings().model
        if not is_default or self.settings.source.random_features == 0:  # it needs features
            return None
        lighter = replace(self, settings=self.settings.with_model(LIGHTEST_MODEL))
        try:
            for step in lighter.steps:
                step.check()
        except InputError:
            return None
        return lighter

    def _require_memory(self) -> None:
        stage, budget = self._hungriest_stage(), self.runtime.memory
        if stage is None or stage.least_memory <= budget:
            return
        advice = self.sizes.reader_advice or stage.memory_advice
        if lighter := self._with_lightest_model():
            needed = show_bytes(lighter._enough_memory())
            advice = (
                f"Or set train.model={LIGHTEST_MODEL}, which needs {needed} and is less accurate. {advice}"
            )
        raise too_little_memory(f"the {stage.name} stage", self._enough_memory(), budget, advice)

    def _require_disk(self) -> None:
        if no_locks := abilities(self.workdir.path).no_locks:
            raise no_locks
        sizes, propagate = self.forecast.sizes, self.settings.propagate
        root, download = nearest_existing(self.settings.source.root), sizes.download_bytes
        here = nearest_existing(self.workdir.path)
        apart = download if root.stat().st_dev != here.stat().st_dev else 0
        remedies = [
            "Free some space",
            f"move workdir{' or source.root' if download else ''} to a larger disk",
        ]
        remedies += ["set propagate.dtype=float16"] if propagate.dtype == "float32" else []
        remedies += ["set propagate.keep=splits"] if propagate.keep == "all" and sizes.labelled else []
        remedies += [f"set train.model={LIGHTEST_MODEL}"] if self._with_lightest_model() else []
        for folder, needed in ((root, apart), (here, self.disk_needed() - apart)):
            if needed > (free := shutil.disk_usage(folder).free):
                raise InputError(
                    f"This run needs {needed / 1e9:,.2f} GB more on the disk of {folder}, but "
                    f"{free / 1e9:,.2f} GB are free. {', or '.join(remedies)}."
                )

    def as_dict(self) -> dict[str, Any]:
        forecast, disk, refusal = self.forecast, self.disk_by_stage(set()), self.refusal()
        shown = ("name", "least_memory", "memory", "reads", "writes", "seconds", "detail")
        stages = [
            {key: getattr(stage, key) for key in shown}
            | {"disk": disk[stage.name], "finished": stage.name in forecast.idle}
            for stage in forecast.stages
        ]
        return {
            "workdir": str(self.workdir.path),
            **{key: getattr(forecast.sizes, key) for key in ("nodes", "edges", "width", "exact")},
            "budget": forecast.runtime.memory,
            "threads": forecast.runtime.threads,
            "stages": stages,
            "peak_memory": max(stage.memory for stage in forecast.stages),
            "peak_disk": max(disk.values()),
            "disk_needed": self.disk_needed(),
            "disk_free": shutil.disk_usage(nearest_existing(self.workdir.path)).free,
            "refusal": refusal and str(refusal),
            "advice": forecast.advice,
        }


def _generous(sizes: Sizes, settings: Settings) -> Sizes:
    """Estimates are low, so that they refuse no run. These are meant to be above the truth."""
    nodes = max(2 * sizes.nodes, min(2 * sizes.edges, GENEROUS_NODES))
    is_width_unknown = sizes.width == 1 and settings.source.has_features
    width = GENEROUS_WIDTH if is_width_unknown else sizes.width
    return replace(sizes, nodes=nodes, width=width, classes=sizes.classes or GENEROUS_CLASSES)
