"""Turns the `resources` settings into figures for this machine."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from hopstream.settings import ResourceSettings
from hopstream.storage.runtime import Progress, Runtime, no_progress, resident_bytes

# The rest is left to the page cache, which reading ahead and writing need, and to other programs.
AUTO_MEMORY_SHARE = 0.75
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def make_runtime(settings: ResourceSettings, progress: Progress = no_progress) -> Runtime:
    return Runtime(
        memory=_auto_memory() if settings.memory == "auto" else int(settings.memory),
        threads=_auto_threads() if settings.threads == "auto" else settings.threads,
        device=settings.device,
        device_memory=None if settings.device_memory == "auto" else int(settings.device_memory),
        scheduler=settings.scheduler,
        progress=progress,
    )


def _auto_memory() -> int:
    limits = [int(words[0]) for words in _cgroup_values("memory.max", "memory.limit_in_bytes")]
    return int(AUTO_MEMORY_SHARE * min([psutil.virtual_memory().available + resident_bytes(), *limits]))


def _auto_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in _cgroup_values("cpu.max"))])


def _cgroup_values(*names: str) -> Iterator[list[str]]:
    """The limits that containers and Slurm set, on this process's control groups and those above them."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            for file in (CGROUPS / controller / folder.relative_to("/") / name for name in names):
                if file.exists() and (words := file.read_text().split())[0].isdigit():
                    yield words
