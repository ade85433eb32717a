"""Measures three promises on a generated graph: the budget holds, same bits, and any stop is safe."""

import argparse
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.graphs import generate
from benchmarks.harness import MIB, checksums, launch, print_machine, print_table, scratch, state

UNTIL_HOPS = ("--until", "propagate", "resources.device=cpu")


def budget(folder: Path, nodes: int, edges: int, memory: str) -> None:
    rows = []
    for hub in (False, True):
        command = [
            "run",
            *generate(folder / "graph", nodes, edges, 128, hub=hub),
            "propagate.hops=2",
            *UNTIL_HOPS,
        ]
        found = []
        for limit in (memory, "auto"):
            outcome = launch([*command, f"workdir={folder / 'run'}", f"resources.memory={limit}"])
            stages = state(folder / "run")["measured"]
            found.append(checksums(folder / "run"))
            peaks = [stages[name]["memory"] for name in ("graph", "features", "hop 1", "hop 2")]
            same = "" if len(found) == 1 else "yes" if found[0] == found[1] else "NO"
            rows.append(["with a hub" if hub else "skewed", limit, *(peak // MIB for peak in peaks)])
            rows[-1] += [outcome.peak_memory // MIB, same]
            shutil.rmtree(folder / "run")
    print_table(["Graph", "Budget", "graph", "features", "hop 1", "hop 2", "Peak, MiB", "Same bits"], rows)


def finished_blocks(workdir: Path) -> dict[Path, int]:
    """The record of each block of the unfinished artefacts, and when it was written."""
    return {path: path.stat().st_mtime_ns for path in workdir.glob("*/[!.]*/.records/*.json")}


def kills(command: list[str], workdir: Path, expected: dict[str, str]) -> None:
    chance, hit, redone = random.Random(0), Counter[str](), 0
    while True:
        before, deadline = finished_blocks(workdir), []

        def due(before: dict[Path, int] = before, deadline: list[float] = deadline) -> bool:
            """A random moment after the first new block, so that no kill lands in start-up."""
            with suppress(OSError):
                if not deadline and finished_blocks(workdir).keys() - before.keys():
                    deadline.append(time.monotonic() + chance.uniform(0, 0.6))
            return bool(deadline) and time.monotonic() > deadline[0]

        memory = chance.choice(["480MiB", "640MiB", "auto"])
        outcome = launch([*command, f"workdir={workdir}", f"resources.memory={memory}"], kill_when=due)
        redone += sum(
            before.get(path, written) != written for path, written in finished_blocks(workdir).items()
        )
        if outcome.status == 0:
            break
        hit[state(workdir).get("running") or "between stages"] += 1
    same = checksums(workdir) == expected
    print(f"kill -9 in {dict(hit)}: {redone} finished blocks redone; same bits: {same}")


def full_disks(command: list[str], disk: Path, expected: dict[str, str]) -> None:
    def mount(options: str) -> bool:
        words = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", str(disk)]
        return subprocess.run(words, capture_output=True).returncode == 0

    disk.mkdir()
    if not mount("size=4g"):
        print("Full disk: not run, as it takes the right to mount a tmpfs.")
        return
    try:
        workdir, hit = disk / "run", []
        for stage in ("graph", "features", "hop 1", "hop 2"):

            def shrink(stage: str = stage) -> bool:
                usage = shutil.disk_usage(disk)
                if state(workdir).get("running") == stage and usage.free > 60 * MIB:
                    mount(f"remount,size={usage.used + 60 * MIB}")
                return False

            outcome = launch([*command, f"workdir={workdir}"], kill_when=shrink, check=False)
            if "No space left" in outcome.messages and "Traceback" not in outcome.messages:
                hit.append(state(workdir)["running"])
            mount("remount,size=4g")
        launch([*command, f"workdir={workdir}"])
        print(f"Disk filled in {hit}, each time one message; same bits: {checksums(workdir) == expected}")
    finally:
        subprocess.run(["umount", disk], check=True)


def stops(folder: Path, nodes: int, edges: int) -> None:
    command = ["run", *generate(folder / "graph", nodes, edges, 128), "propagate.hops=2", *UNTIL_HOPS]
    launch([*command, f"workdir={folder / 'calm'}"])
    expected = checksums(folder / "calm")
    kills(command, folder / "killed", expected)
    full_disks(command, folder / "disk", expected)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    parser.add_argument(
        "--nodes", type=int, default=4_000_000, help="stops are tried on a quarter of the graph"
    )
    parser.add_argument("--edges", type=int, default=58_000_000)
    parser.add_argument("--memory", default="1GiB")
    parser.add_argument("--only", choices=["budget", "stops"])
    options = parser.parse_args()
    print_machine()
    with scratch(options.folder) as place:
        if options.only != "stops":
            budget(place, options.nodes, options.edges, options.memory)
        if options.only != "budget":
            stops(place, options.nodes // 4, options.edges // 4)
