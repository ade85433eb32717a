"""Plain hops of a scaled-down papers100M in bands and in slabs, with almost no page cache."""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.accuracy.table import marked
from benchmarks.graphs import generate
from benchmarks.harness import (
    MIB,
    checksums,
    launch,
    only_available,
    print_machine,
    print_table,
    scratch,
    state,
)
from benchmarks.scale import EDGES, LABELLED, NODES, planned

FORCING = (sys.executable, "-m", "benchmarks.forcing")
HOPS, SLAB_GROUPS = 4, (0, 2, 1)
# The budget is papers100M's, scaled down, and what a process holds at any size.
FULL_BUDGET, START_UP, PAGE_CACHE = 16 << 30, 384 * MIB, 640 * MIB
READS_WITHIN, CHOICE_WITHIN = 0.2, 0.15


def compare(folder: Path, share: int) -> None:
    nodes, budget, workdir = NODES // share, FULL_BUDGET // share + START_UP, folder / "run"
    print(f"## {nodes:,} nodes, {HOPS} plain hops of 128 float16 columns, {budget >> 20:,} MiB\n", flush=True)
    settings = generate(folder, nodes, EDGES // share, 128, "float16", labelled=LABELLED)
    settings += [f"workdir={workdir}", f"resources.memory={budget}", "resources.device=cpu"]
    settings += [
        f"propagate.{each}" for each in (f"hops={HOPS}", "method=plain", "dtype=float16", "keep=splits")
    ]
    launch(["run", *settings, "--until", "graph"])
    rows, totals, results = [], {}, []
    with only_available(budget + PAGE_CACHE):
        chosen = next(stage["detail"] for stage in planned(settings)["stages"] if stage["name"] == "hop 1")
        for groups in SLAB_GROUPS:
            launch([groups, "run", *settings, "--until", "propagate"], FORCING)
            found = state(workdir)
            hops = [
                (s, found["measured"][s["name"]])
                for s in found["plan"]["stages"]
                if s["name"].startswith("hop")
            ]
            name, ratio = (
                hops[0][0]["detail"],
                sum(m["read"] for _, m in hops) / sum(s["reads"] for s, _ in hops),
            )
            totals[name] = sum(measured["seconds"] for _, measured in hops)
            seconds = ", ".join(f"{m['seconds']:.0f} ({s['seconds']:.0f})" for s, m in hops)
            reads = ", ".join(f"{m['read'] / 1e9:.1f} ({s['reads'] / 1e9:.1f})" for s, m in hops)
            peaks = [max(measured[key] for _, measured in hops) for key in ("memory", "disk")]
            rows.append(
                [
                    name,
                    f"{totals[name]:.0f}",
                    seconds,
                    reads,
                    marked(f"{ratio:.2f}", abs(ratio - 1) <= READS_WITHIN),
                ]
            )
            rows[-1] += [marked(f"{peaks[0] // MIB:,}", peaks[0] <= budget), f"{peaks[1] / 1e9:.1f}"]
            results.append(checksums(workdir))
            for made in ("hops.zarr", "cache"):
                shutil.rmtree(workdir / made)
    headings = [
        "Strategy",
        "Seconds",
        "By hop (plan)",
        "GB read (plan)",
        "Over the plan",
        "Peak MiB",
        "Peak disk, GB",
    ]
    print_table(headings, rows)
    ratio = next(
        seconds
        for name, seconds in totals.items()
        if name == chosen or ("bands" in name and "bands" in chosen)
    )
    ratio /= min(totals.values())
    print(
        f"The plan chooses {chosen}: {marked(f'{ratio:.2f}', ratio <= 1 + CHOICE_WITHIN)} times the quickest."
    )
    print(f"The same bits: {'yes' if all(each == results[0] for each in results) else 'NO'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=int, default=12, help="papers100M's size over the graph's")
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options = parser.parse_args()
    print_machine()
    with scratch(options.folder) as place:
        compare(place, options.share)
