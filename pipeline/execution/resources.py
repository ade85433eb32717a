"""Turns the `resources` settings into figures for this machine."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from hopstream.config.settings import ResourceSettings
from hopstream.execution.failures import address_space_limit
from hopstream.storage.machine.runtime import MIB, Progress, Runtime, no_progress, resident_bytes

# The rest is left to the page cache, which reading ahead and writing need, and to other programs.
AUTO_MEMORY_SHARE = 0.75
# Address space that libraries, stacks and allocators reserve without making it resident.
RESERVED_BYTES = 1024 * MIB
RESERVED_BYTES_PER_THREAD = 128 * MIB
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def make_runtime(settings: ResourceSettings, progress: Progress = no_progress) -> Runtime:
    threads = _auto_threads() if settings.threads == "auto" else settings.threads
    return Runtime(
        memory=_auto_memory(threads) if settings.memory == "auto" else int(settings.memory),
        threads=threads,
        device=settings.device,
        device_memory=None if settings.device_memory == "auto" else int(settings.device_memory),
        scheduler=settings.scheduler,
        progress=progress,
        memory_limit=_memory_limit(),
    )


def _auto_memory(threads: int) -> int:
    limits = [psutil.virtual_memory().available + resident_bytes(), _memory_limit()]
    if limit := address_space_limit():
        limits.append(limit - RESERVED_BYTES - threads * RESERVED_BYTES_PER_THREAD)
    return int(AUTO_MEMORY_SHARE * max(0, min(limits)))


def _memory_limit() -> float:
    limits = [math.inf]
    for group in _control_groups():
        others = max(0, _unreclaimable_bytes(group) - resident_bytes())
        stated = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        limits += [limit - others for limit in stated]
    if mib := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm_cores() or 1):
        limits.append(mib * MIB)
    return min(limits)


def _auto_threads() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups():
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    if cores := _slurm_cores():
        limits.append(cores)
    if limit := address_space_limit():  # of which threads may reserve a quarter
        limits.append(max(1, limit // 4 // RESERVED_BYTES_PER_THREAD))
    return min(limits)


def _slurm(name: str) -> int:
    """0 if the variable is not set. Slurm's own 0 also means no limit."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _control_groups() -> Iterator[Path]:
    """The possible folders of this process's cgroups, of version 1 or 2, and of their ancestors."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        for mount in {controllers, *controllers.split(",")}:
            for folder in (Path(group), *Path(group).parents):
                yield CGROUPS / mount / folder.relative_to("/")


def _unreclaimable_bytes(group: Path) -> int:
    counts = dict(line.split() for line in _text(group / "memory.stat").splitlines())
    # In version 1, only the `total_` figures include the groups below.
    cached = (counts.get(f"total_{name}", counts.get(name, 0)) for name in ("active_file", "inactive_file"))
    return sum(_numbers(group, "memory.current", "memory.usage_in_bytes")) - sum(map(int, cached))


def _numbers(group: Path, *names: str) -> list[int]:
    """The figures in those files, without `max` and -1, which mean no limit."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
