"""Measures the time, memory, disk and physical reads of each stage."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from hopstream.storage.machine.file_system import folder_bytes
from hopstream.storage.machine.runtime import peak_resident_bytes, resident_bytes
from hopstream.storage.workdir import Workdir

MEMORY_INTERVAL_SECONDS = 0.05
# Walking a large workdir takes a while, so it gets no more than this share of one thread.
DISK_WALK_SHARE = 0.005


def _physical_reads() -> int:
    with suppress(AttributeError, OSError, psutil.Error):  # not counted on macOS, nor in some containers
        return psutil.Process().io_counters().read_bytes
    return 0


class Meter:
    """Saves seconds and bytes under `measured` in the workdir's state. A stage entered twice accumulates."""

    def __init__(self, workdir: Workdir) -> None:
        self.workdir = workdir
        self.figures: dict[str, dict[str, float]] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        figures = self.figures.setdefault(name, {"seconds": 0, "memory": 0, "disk": 0, "read": 0})
        self.workdir.update_state(running=name)
        started, read, high_water = time.monotonic(), _physical_reads(), peak_resident_bytes()
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(figures, ended), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
        figures["seconds"] += time.monotonic() - started
        figures["read"] += _physical_reads() - read
        figures["disk"] = max(figures["disk"], folder_bytes(self.workdir.path))
        if (peak := peak_resident_bytes()) != high_water:
            figures["memory"] = max(figures["memory"], peak or 0)
        measured = self.workdir.state().get("measured", {}) | {name: figures}
        self.workdir.update_state(running=None, measured=measured)

    def _watch(self, figures: dict[str, float], ended: threading.Event) -> None:
        next_walk = 0.0
        while True:
            figures["memory"] = max(figures["memory"], resident_bytes())
            if (now := time.monotonic()) >= next_walk:
                spent = time.thread_time()
                figures["disk"] = max(figures["disk"], folder_bytes(self.workdir.path))
                next_walk = now + (time.thread_time() - spent) / DISK_WALK_SHARE
            if ended.wait(MEMORY_INTERVAL_SECONDS):
                return
