"""A generated graph of ogbn-papers100M's size, or a share of it, through every stage under a budget."""

import argparse
import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.graphs import generate
from benchmarks.harness import launch, print_machine, print_scores, print_table, scratch, state
from benchmarks.spot_check import SpotCheck
from hopstream.stages.graph.build import open_graph
from hopstream.storage.errors import DamageError
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir

NODES, EDGES, LABELLED = 111_059_956, 1_615_685_872, 0.014
# The share of the nodes and edges, the width (None: what the disk allows), and the budget.
RUNS = {"full": (1, None, "8GiB"), "quarter": (4, 128, "4GiB"), "fortieth": (40, 128, "4GiB")}
HOPS = 3
SAMPLED_ROWS = 200
SPARE_DISK = 8e9


def widest(folder: Path) -> int:
    """The source's edges, the CSR and per-node arrays, then the source's features and two hops."""
    room = shutil.disk_usage(folder).free - SPARE_DISK - 16 * EDGES - 52 * NODES
    if (width := min(128, int(room / (6 * NODES)) // 16 * 16)) < 32:
        raise SystemExit("The full size needs about 62 GB of free disk. Choose another --folder.")
    return width


def midway(workdir: Path) -> bool:
    if state(workdir).get("running") != "hop 2":
        return False
    begun = next(workdir.glob("cache/hop-*/.records/c%2F*"), None)
    time.sleep(0.5)  # listing the records often would slow the run
    with suppress(OSError, DamageError):  # the hop was sealed meanwhile
        return bool(begun) and len(list(begun.parent.iterdir())) > RowArray(begun.parents[1]).chunks // 2
    return False


def check_rows(folder: Path, workdir: Workdir) -> None:
    store = workdir.store()
    settings, nodes = store.schema.propagation, store.schema.nodes
    kept = store.array("node_id").read_rows()
    positions = np.sort(np.random.default_rng(0).choice(len(kept), SAMPLED_ROWS, replace=False))
    check = SpotCheck(folder / "edges.npy", nodes, kept[positions])
    full = next(array for array in map(RowArray, workdir.cache.glob("hop-*")) if len(array) == nodes)
    last_full = next(hop for hop in range(HOPS + 1) if store.array(f"hop_{hop}").info == full.info)
    features = np.load(folder / "features.npy", mmap_mode="r")
    offsets = open_graph(store.schema.inputs.graph, workdir).csr.offsets.take(check.sample)
    for hop, previous in {1: features.__getitem__, last_full + 1: full.take}.items():
        expected = check.step(previous, settings["sigma"], settings["temperature"])
        errors = np.linalg.norm(store.array(f"hop_{hop}").take(positions) - expected, axis=1)
        worst = np.max(errors / np.linalg.norm(expected, axis=1))
        beyond = np.count_nonzero(offsets >= 2**31)
        print(f"Hop {hop}: {SAMPLED_ROWS} rows, {beyond} beyond entry 2^31, worst relative error {worst:.1e}")
        if worst >= 2e-3:
            raise SystemExit("The rows do not match the reference.")


def report(plan: dict[str, Any], measured: dict[str, Any]) -> None:
    rows = [
        [
            stage["name"],
            f"{found['seconds']:.0f}" + (f" ({stage['seconds']:.0f})" if stage["seconds"] else ""),
            f"{found['memory'] / 2**30:.2f} ({stage['memory'] / 2**30:.2f})",
            f"{found['disk'] / 1e9:.2f} ({stage['disk'] / 1e9:.2f})",
            f"{found['read'] / 1e9:.1f} ({stage['reads'] / 1e9:.1f})",
            stage["detail"],
        ]
        for stage in plan["stages"]
        if (found := measured.get(stage["name"]))
    ]
    print_table(["Stage", "Seconds (plan)", "Peak GiB", "Peak disk, GB", "GB from disk", "Plan"], rows)
    disk = max(found["disk"] for found in measured.values())
    print(f"The plan's peak disk is {plan['peak_disk'] / disk:.3f} of the measured one.")


def planned(settings: list[str]) -> dict[str, Any]:
    messages = launch(["plan", *settings, "--json"]).messages
    return json.loads(messages[messages.index("{") :])


def run(name: str, folder: Path) -> None:
    share, width, memory = RUNS[name]
    nodes, edges, width = NODES // share, EDGES // share, width or widest(folder)
    print(f"## {nodes:,} nodes, {edges:,} edges, {width} float16 columns, {memory}\n", flush=True)
    workdir = folder / "run"
    settings = generate(folder, nodes, edges, width, "float16", labelled=LABELLED)
    settings += [f"workdir={workdir}", f"resources.memory={memory}", "resources.device=cpu"]
    settings += [f"propagate.hops={HOPS}", "propagate.dtype=float16", "propagate.keep=splits"]
    settings += ["train.model=sgc", "train.epochs=3"]
    plan = planned(settings)
    started, peaks = time.perf_counter(), []
    if name == "full":
        killed = launch(["run", *settings], kill_when=lambda: midway(workdir))
        peaks.append(killed.peak_memory)
        finished = sum(stage["seconds"] for stage in state(workdir)["measured"].values())
        print(f"Status {killed.status}, {killed.seconds - finished:.0f} s into hop 2, whose row is the rest.")
    outcome = launch(["run", *settings])
    print(*(line for line in outcome.messages.splitlines() if "resuming" in line), sep="\n")
    print_scores(workdir)
    peak = max([*peaks, outcome.peak_memory])
    print(f"{time.perf_counter() - started:.0f} s in all, peak memory {peak / 2**30:.2f} GiB\n")
    report(plan, state(workdir)["measured"])
    check_rows(folder, Workdir(workdir))
    print(flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=RUNS)
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options = parser.parse_args()
    print_machine()
    for chosen in options.runs:
        with scratch(options.folder) as place:
            run(chosen, place)
