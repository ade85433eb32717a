"""A job's plan: its stages, what finishing them takes, and whether it can run here."""

import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hopstream.config.settings import Settings
from hopstream.execution.meter import folder_bytes
from hopstream.stages.dataset import Sizes
from hopstream.stages.kernels.devices import require_device
from hopstream.steps.estimates import Stage
from hopstream.storage.artefact import MANIFEST
from hopstream.storage.errors import InputError
from hopstream.storage.file_system import Abilities, abilities, nearest_existing
from hopstream.storage.runtime import Runtime, too_little_memory
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import is_url, locate
from hopstream.training.models.hyperparameters import END_TO_END
from hopstream.training.models.needs import leaner_models


@dataclass(frozen=True)
class Plan:
    settings: Settings
    sizes: Sizes
    runtime: Runtime
    stages: list[Stage]
    finished: set[str]
    workdir: WorkdirView

    @cached_property
    def _file_system(self) -> Abilities:
        return abilities(self.workdir.path)

    def disk_by_stage(self, skipping: set[str]) -> dict[str, int]:
        peaks, held = {}, 0
        for stage in self.stages:
            if stage.name not in skipping:
                peaks[stage.name] = held + stage.peak_disk
                held += stage.kept_disk
            if stage.published and "source" not in self.finished and not self._file_system.hard_links:
                # Publishing then copies the new store's arrays, and those that the old store is to lose.
                copies = max(stage.published, folder_bytes(self.workdir.store_path))
                peaks[stage.name] = max(peaks.get(stage.name, 0), held + copies)
        return peaks

    def disk_needed(self) -> int:
        """Free space that finishing takes, given what is done or begun."""
        begun = [folder for folder in self.workdir.artefact_folders() if not (folder / MANIFEST).exists()]
        begun += self.workdir.artefact_folders("spill")
        skipping = self.finished | (
            {"source"} if self.sizes.exact and not self.sizes.download_bytes else set()
        )
        return max(0, max(self.disk_by_stage(skipping).values(), default=0) - folder_bytes(*begun))

    def refusal(self) -> InputError | None:
        """Why `run` would stop, as far as that can be told before any work."""
        try:
            require_device(self.runtime)
            if self.stages[-1].name == "train":  # which would find these out only after every hop
                self._require_hops_for_model()
                self._require_extra_stores()
            self._require_memory()
            self._require_disk()
        except InputError as error:
            return error
        return None

    def _require_hops_for_model(self) -> None:
        train, propagate = self.settings.train, self.settings.propagate
        if train.model in (*END_TO_END, "mlp_ppr"):
            if propagate.keep != "all":
                raise InputError(f"{train.model} needs the features of all nodes. Set propagate.keep=all.")
        elif train.model != "mlp" and (train.hops or 0) > propagate.hops:
            raise InputError(
                f"train.hops is {train.hops}, but propagate.hops is {propagate.hops}. "
                "Lower the one or raise the other."
            )

    def _require_extra_stores(self) -> None:
        for location in map(locate, self.settings.train.extra_stores):
            if not is_url(location) and not Path(location).exists():
                raise InputError(f"{location} does not exist. Check train.extra_stores.")
            open_store(location, self.settings.train.arrays, self.settings.train.hop_axis)

    def _require_memory(self) -> None:
        todo = [stage for stage in self.stages if stage.name not in self.finished]
        largest = max(todo, key=lambda stage: stage.least_memory, default=None)
        if largest and largest.least_memory > self.runtime.memory:
            other = leaner_models(self.settings.train) if largest.name == "train" else ""
            raise too_little_memory(
                f"the {largest.name} stage", largest.least_memory, self.runtime.memory, other
            )

    def _require_disk(self) -> None:
        if self._file_system.no_locks:
            raise self._file_system.no_locks
        root, download = nearest_existing(self.settings.source.root), self.sizes.download_bytes
        here = nearest_existing(self.workdir.path)
        apart = download if root.stat().st_dev != here.stat().st_dev else 0
        propagate = self.settings.propagate
        remedies = [
            "Free some space",
            f"move workdir{' or source.root' if download else ''} to a larger disk",
        ]
        remedies += ["set propagate.dtype=float16"] if propagate.dtype == "float32" else []
        remedies += ["set propagate.keep=splits"] if propagate.keep == "all" and self.sizes.labelled else []
        for folder, needed in ((root, apart), (here, self.disk_needed() - apart)):
            if needed > (free := shutil.disk_usage(folder).free):
                raise InputError(
                    f"This run needs {needed / 1e9:,.2f} GB more on the disk of {folder}, but "
                    f"{free / 1e9:,.2f} GB are free. {', or '.join(remedies)}."
                )

    def as_dict(self) -> dict[str, Any]:
        disk, refusal = self.disk_by_stage(set()), self.refusal()
        shown = ("name", "least_memory", "memory", "reads", "seconds", "detail")
        stages = [
            {key: asdict(stage)[key] for key in shown}
            | {"disk": disk[stage.name], "finished": stage.name in self.finished}
            for stage in self.stages
        ]
        return {
            "workdir": str(self.workdir.path),
            **{key: getattr(self.sizes, key) for key in ("nodes", "edges", "width", "exact")},
            "budget": self.runtime.memory,
            "threads": self.runtime.threads,
            "stages": stages,
            "peak_memory": max(stage.memory for stage in self.stages),
            "peak_disk": max(disk.values()),
            "disk_needed": self.disk_needed(),
            "disk_free": shutil.disk_usage(nearest_existing(self.workdir.path)).free,
            "refusal": refusal and str(refusal),
        }
