"""`auto` on a large generated graph: its time beside `sgc`'s, its budget, and kills."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.accuracy.table import marked
from benchmarks.graphs import generate
from benchmarks.harness import launch, state

WIDTH, LABELLED, BUDGET_GIB, EDGES_PER_NODE = 128, 0.014, 2, 14.5
KILL_SHARE = 0.3  # of a stage's uninterrupted time


class Large(NamedTuple):
    nodes: int
    classes: int
    homophily: float
    dtype: str  # of the hops
    most_ratio: float  # of `auto`'s time to `sgc`'s


# On the second, few edges join nodes of one class, so depth pays.
LARGE_GRAPHS = {
    "10m": Large(10_000_000, 8, 0.6, "float32", 3),
    "3m": Large(3_000_000, 40, 0.33, "float16", 4),
}


class Finished(NamedTuple):
    seconds: float
    peak_memory: int
    stages: dict[str, float]
    scores: dict[str, Any]
    arrays: dict[str, Any]


def model_arrays(workdir: Path) -> dict[str, Any]:
    return {
        f"{path.relative_to(workdir)}/{key}": (array.dtype, array.shape, array.tobytes())
        for path in workdir.glob("models/**/*.npz")
        for key, array in np.load(path).items()
    }


def finish(title: str, command: list[str], workdir: Path, part: str) -> Finished:
    """Run to the end, print the cost, and delete the workdir."""
    outcome = launch([*command, f"workdir={workdir}"])
    metrics = json.loads((workdir / "metrics.json").read_text())
    stages = {name: figures["seconds"] for name, figures in state(workdir)["measured"].items()}
    scores = {name: metrics[name] for name in ("valid", "test", "metrics")}
    finished = Finished(outcome.seconds, outcome.peak_memory, stages, scores, model_arrays(workdir))
    shutil.rmtree(workdir)
    print(
        f"{title}: {outcome.seconds:.0f} s, peak memory {outcome.peak_memory / 2**30:.2f} GiB, "
        f"{part} accuracy {100 * metrics[part]['mean']:.2f}"
    )
    print(
        "Seconds:", ", ".join(f"{name} {took:.0f}" for name, took in stages.items()), end="\n\n", flush=True
    )
    return finished


def some_way_into(workdir: Path, stage: str, seconds: float) -> Callable[[], bool]:
    deadline = float("inf")

    def due() -> bool:
        nonlocal deadline
        now = state(workdir)
        if now.get("running") == stage or stage in now.get("measured", {}):
            deadline = min(deadline, time.monotonic() + seconds)
        return time.monotonic() >= deadline

    return due


def kill_repeatedly(command: list[str], workdir: Path, stages: dict[str, float]) -> list[int]:
    """In three of the series and twice in training. Returns the peak memory of each killed process."""
    series, peaks = [name for name in stages if name.startswith("series")], []
    for stage in (series[0], series[len(series) // 3], series[2 * len(series) // 3], "train", "train"):
        due = some_way_into(workdir, stage, KILL_SHARE * stages[stage])
        outcome = launch([*command, f"workdir={workdir}"], kill_when=due)
        if outcome.status == 0:
            print(f"The run ended before the kill in {stage}.", flush=True)
            break
        peaks.append(outcome.peak_memory)
        hit = state(workdir).get("running") or "a gap between stages"
        print(f"Killed in {hit}, after {outcome.seconds:.0f} s.", flush=True)
    return peaks


def run(folder: Path, graph: Large, part: str, kills: bool) -> None:
    nodes, edges = graph.nodes, int(EDGES_PER_NODE * graph.nodes)
    print(f"## Generated: {nodes:,} nodes, {edges:,} edges, {graph.classes} classes\n", flush=True)
    files = generate(
        folder / "generated", nodes, edges, WIDTH, "float16", graph.classes, graph.homophily, LABELLED
    )
    command = ["run", *files, "propagate.keep=splits", "train.metric=accuracy"]
    command += [f"resources.memory={BUDGET_GIB}GiB", "resources.device=cpu"]
    command += ["propagate.dtype=float16"] * (graph.dtype == "float16")
    sgc = finish("SGC", [*command, "train.model=sgc"], folder / "sgc", part)

    auto = finish("Auto", command, folder / "auto", part)
    ratio = auto.seconds / sgc.seconds
    print(f"Auto's time over SGC's: {marked(f'{ratio:.1f}', ratio <= graph.most_ratio)}\n", flush=True)
    if kills:
        check_promises(command, folder / "killed", auto, part)


def check_promises(command: list[str], workdir: Path, auto: Finished, part: str) -> None:
    peaks = kill_repeatedly(command, workdir, auto.stages)
    resumed = finish("Auto, after the last kill", command, workdir, part)
    peak = max(auto.peak_memory, resumed.peak_memory, *peaks)
    same_arrays = bool(auto.arrays) and resumed.arrays == auto.arrays
    checks = {
        f"Within the budget, at {peak / 2**30:.2f} GiB": peak <= BUDGET_GIB << 30,
        f"The same {len(auto.arrays)} model arrays after {len(peaks)} kills": bool(peaks) and same_arrays,
        "The same scores": resumed.scores == auto.scores,
    }
    for check, held in checks.items():
        print(f"{check}: {'yes' if held else 'NO'}", flush=True)
    if not all(checks.values()):
        raise SystemExit("A check of the budget or of the result failed.")
