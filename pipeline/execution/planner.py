"""A job's plan: its stages, what finishing them takes, and whether it can run here."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hopstream.config.reuse import apply_like_settings, member_of_like, without_features
from hopstream.config.settings import Settings
from hopstream.execution.calibration import with_measured_speeds
from hopstream.stages.dataset import Dataset, Source
from hopstream.stages.kernels.devices import require_device
from hopstream.stages.sources.user.choose import choose_source
from hopstream.stages.sources.user.reduced import with_reduction
from hopstream.steps import Step, steps_for
from hopstream.steps.counts import counted
from hopstream.steps.estimates import Forecast
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import is_published
from hopstream.steps.train import training_libraries
from hopstream.storage import column_groups
from hopstream.storage.artefact import MANIFEST
from hopstream.storage.errors import InputError
from hopstream.storage.file_system import abilities, folder_bytes, nearest_existing
from hopstream.storage.libraries import Libraries
from hopstream.storage.runtime import Runtime, too_little_memory
from hopstream.storage.schema import PROJECTION
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.fitting.suitability import require_runs_on_types
from hopstream.training.models import spec_of


def source_of(settings: Settings) -> tuple[Settings, Source]:
    """The settings with `propagate.like` filled in, and their source."""
    settings, like = apply_like_settings(settings)
    if not spec_of(settings.train).needs_features:
        settings = settings.model_copy(update={"source": without_features(settings.source)})
    keep = settings.propagate.keep if isinstance(settings.propagate.keep, Path) else None
    source: Source
    if settings.source.is_typed:
        from hopstream.stages.sources.typed.source import TypedSource

        source = TypedSource(settings.source, keep, like, partial(member_of_like, settings))
    else:
        source = choose_source(settings.source, keep, like)
        source = with_reduction(source, settings.source, member_of_like(settings, PROJECTION))
    if getattr(source, "is_typed", False) and settings.source.labelled:
        require_runs_on_types(spec_of(settings.train))
    return settings, source


def make_plan(
    settings: Settings,
    source: Source,
    dataset: Dataset | None,
    runtime: Runtime,
    until: str = "train",
    searching: bool = False,
    other_libraries: Libraries | None = None,
) -> "Plan":
    """`dataset` is None if the source is still to be read. A search propagates again after it has trained.

    `other_libraries` are those of the other models that it trains.
    """
    workdir, steps, sizes = WorkdirView(settings.workdir), steps_for(settings, until), source.sizes()
    runtime = with_measured_speeds(runtime, sizes, workdir.path)
    forecast = Forecast(settings, counted(sizes, dataset) if dataset else sizes, dataset, runtime)
    if dataset:
        recipes = Recipes(settings, dataset, workdir)
        published = is_published(steps_for(settings), recipes)
        reused = steps_for(settings, "graph") if searching else steps
        forecast.idle = set().union(*(step.idle(recipes, published) for step in reused))
    forecast.held_libraries = (training_libraries(settings) if searching else {}) | (other_libraries or {})
    for step in steps:
        forecast.stages += step.estimates(forecast)
    return Plan(settings, steps, forecast, workdir)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    steps: list[Step]
    forecast: Forecast
    workdir: WorkdirView

    def disk_by_stage(self, skipping: set[str]) -> dict[str, int]:
        peaks, held = {}, 0
        for stage in self.forecast.stages:
            if stage.name not in skipping:
                peaks[stage.name] = held + stage.peak_disk
                held += stage.kept_disk
        return peaks

    def disk_needed(self) -> int:
        """Free space that finishing takes, given what is done or begun."""
        begun = [folder for folder in self.workdir.artefact_folders() if not (folder / MANIFEST).exists()]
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

    def _require_memory(self) -> None:
        todo = [stage for stage in self.forecast.stages if stage.name not in self.forecast.idle]
        largest, budget = (
            max(todo, key=lambda stage: stage.least_memory, default=None),
            self.forecast.runtime.memory,
        )
        if largest and largest.least_memory > budget:
            advice = self.forecast.sizes.reader_advice or largest.memory_advice
            raise too_little_memory(f"the {largest.name} stage", largest.least_memory, budget, advice)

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
