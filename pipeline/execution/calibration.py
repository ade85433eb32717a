"""This machine's speeds, which are measured once for each number of threads and disk, when a job is large."""

import json
import logging
import os
import platform
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hopstream.stages.dataset import Sizes
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import DamageError
from hopstream.storage.machine import durable
from hopstream.storage.machine.file_system import nearest_existing
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.machine.speeds import Speeds

log = logging.getLogger("hopstream")

VERSION = 3  # raise this when a kernel's speed or a probe changes
# In edges × (columns + 64). A smaller job has no stage of ten seconds, so measuring would not pay.
LARGE_JOB = 16e9
LEAST_MEMORY = 1024 * MIB  # that measuring needs

_measured: dict[Path, Speeds] = {}


def with_measured_speeds(runtime: Runtime, sizes: Sizes, workdir: Path) -> Runtime:
    if sizes.edges * (sizes.width + 64) < LARGE_JOB:
        return runtime
    folder = nearest_existing(workdir)
    name = fingerprint([VERSION, platform.node(), runtime.threads, folder.stat().st_dev])
    if (path := _cache_folder() / f"speeds-{name}.json") not in _measured:
        if (saved := _saved(path)) is None and runtime.memory < LEAST_MEMORY:
            return runtime
        _measured[path] = saved or _measure(folder, runtime.threads, path)
    return replace(runtime, speeds=_measured[path])


def _cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("HOPSTREAM_CACHE_DIR") or shared / "hopstream")


def _saved(path: Path) -> Speeds | None:
    with suppress(DamageError, OSError, TypeError):
        return Speeds(**durable.read_json(path))
    return None


def _measure(folder: Path, threads: int, path: Path) -> Speeds:
    """In a process of its own, so that this one's memory stays as it is."""
    log.info("Measuring this machine's kernels and disk, once.")
    words = [sys.executable, "-P", "-m", "hopstream.execution.probes", str(folder), str(threads)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        log.warning("This machine could not be measured, so times are those of a typical one. %s", cause)
        return Speeds()
    speeds = Speeds(**json.loads(done.stdout))
    with suppress(OSError):  # it only saves time
        durable.write_json(path, speeds._asdict())
    return speeds
