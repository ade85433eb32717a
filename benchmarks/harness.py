"""Running the command under watch, and printing tables."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from hopstream.storage.store import HopStore

HOPSTREAM = (sys.executable, "-m", "hopstream")
MIB = 1 << 20
# It asks to be the first that the system ends if memory runs out.
BALLAST = """
import pathlib, sys, numpy
pathlib.Path("/proc/self/oom_score_adj").write_text("1000")
held = numpy.ones(int(sys.argv[1]), numpy.uint8)
print(flush=True)
sys.stdin.read()
"""


@dataclass
class Outcome:
    status: int
    seconds: float
    peak_memory: int  # VmHWM, read from outside
    messages: str


def launch(
    words: Sequence[Any],
    program: Sequence[str] = HOPSTREAM,
    kill_when: Callable[[], bool] | None = None,
    cores: int | None = None,
    check: bool = True,
) -> Outcome:
    started, peak, killed = time.perf_counter(), 0, False
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([*program, *map(str, words)], stdout=log, stderr=log)
        if cores:
            os.sched_setaffinity(child.pid, sorted(os.sched_getaffinity(0))[:cores])
        while child.poll() is None:
            with suppress(OSError, IndexError):
                peak = 1024 * int(Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            if kill_when and (killed := killed or kill_when()):
                _kill_with_children(child.pid)
            time.sleep(0.02)
        log.seek(0)
        outcome = Outcome(child.returncode, time.perf_counter() - started, peak, log.read())
    if check and outcome.status and not killed:
        raise SystemExit(outcome.messages)
    return outcome


def _kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in (*psutil.Process(pid).children(recursive=True), psutil.Process(pid)):
            process.kill()


@contextmanager
def only_available(memory: int) -> Iterator[None]:
    """Takes the rest of the machine's memory, so that files are evicted from the page cache."""
    words = [sys.executable, "-c", BALLAST, str(max(0, psutil.virtual_memory().available - memory))]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ballast:
        ballast.stdout.readline()
        yield


def state(workdir: Path) -> dict[str, Any]:
    path = workdir / "workdir.json"
    return json.loads(path.read_text()) if path.exists() else {}


def print_scores(workdir: Path) -> None:
    metrics = json.loads((workdir / "metrics.json").read_text())
    for split in ("valid", "test"):
        print(f"{metrics['model']} {split} {metrics['metric']}: {100 * metrics[split]['mean']:.2f}")


def checksums(workdir: Path) -> dict[str, str]:
    """Of every chunk of the store, after reading them all to see that they hold."""
    store = HopStore(workdir / "hops.zarr")
    if damage := store.damage(thorough=True):
        raise damage[0]
    blocks = {name: store.artefact(name).blocks for name in store.members}
    return {f"{name}/{file}": block.checksum for name in blocks for file, block in blocks[name].items()}


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix="benchmark-") as name:
        yield Path(name).absolute()


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The best time, and the result."""
    times, result = [], None
    for _ in range(repeats):
        result, started = None, time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def print_machine() -> None:
    memory = psutil.virtual_memory().total / 2**30
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB. All graphs are generated.\n",
        flush=True,
    )
