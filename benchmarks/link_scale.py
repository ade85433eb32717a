"""Links on a generated graph and on one a tenth its size: train, then rank the top 20, under a budget."""

import argparse
import hashlib
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.graphs import Planted, write_npy
from benchmarks.harness import MIB, Outcome, checksums, launch, print_machine, print_table, scratch, state

COMMUNITY_NODES, EDGES_PER_NODE, NODES_PER_ASKED = 64, 10, 100
MOST_GROWTH = 13
# Each kill comes this many seconds into a stage.
KILLS = (("graph", 2), ("examples", 5), ("examples", 25), ("train", 10))


def generate(folder: Path, nodes: int) -> None:
    """Communities with skewed degrees, and a hub that is joined to half the nodes. It is asked for too."""
    graph = Planted(nodes, EDGES_PER_NODE * nodes, 1, classes=nodes // COMMUNITY_NODES, hub=True)
    with (folder / "edges.npy").open("wb") as file:
        write_npy(file, (graph.edges, 2), np.int32, graph.edge_batches())
    edges = np.load(folder / "edges.npy", mmap_mode="r")
    asked = np.unique(edges[-2 * nodes // NODES_PER_ASKED :, 0])
    asked = np.random.default_rng(0).permutation(asked)[: nodes // NODES_PER_ASKED - 1]
    np.save(folder / "asked.npy", np.append(asked, edges[0, 1]))


def killed_in(stage: str, seconds: float, words: list[Any], workdir: Path) -> Outcome:
    began: list[float] = []

    def is_due() -> bool:
        if not began and state(workdir).get("running") == stage:
            began.append(time.monotonic())
        return bool(began) and time.monotonic() - began[0] > seconds

    return launch(words, kill_when=is_due)


def measure(folder: Path, budget: str, kills: bool) -> dict[str, Any]:
    workdir, output, memory = folder / "run", folder / "top.parquet", f"resources.memory={budget}"
    run = [
        "run",
        f"source.edges={folder / 'edges.npy'}",
        "source.labels.kind=links",
        f"workdir={workdir}",
        memory,
    ]
    stopped = [killed_in(*each, run, workdir) for each in KILLS if kills]
    trained = launch(run)
    ranked = launch(
        ["predict", workdir, "--top", 20, "--for", folder / "asked.npy", "--output", output, memory]
    )
    print("\n".join(trained.messages.splitlines()[-8:]), flush=True)
    print({name: round(each["seconds"]) for name, each in state(workdir)["measured"].items()}, flush=True)
    found = {
        "train": sum(each.seconds for each in (*stopped, trained)),
        "rank": ranked.seconds,
        "peak": max(each.peak_memory for each in (*stopped, trained, ranked)),
        "kills": sum(each.status < 0 for each in stopped),
        "result": (checksums(workdir), hashlib.sha256(output.read_bytes()).hexdigest()),
    }
    shutil.rmtree(workdir)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000_000)
    parser.add_argument("--budget", default="2GiB")
    parser.add_argument(
        "--no-kills", action="store_true", help="Leave out the run that is killed and resumed."
    )
    parser.add_argument("--folder", type=Path, default=Path("runs"))
    options = parser.parse_args()
    print_machine()
    runs = []
    for nodes, kills in (
        (options.nodes // 10, [False]),
        (options.nodes, [False, True][: 2 - options.no_kills]),
    ):
        with scratch(options.folder) as folder:
            generate(folder, nodes)
            runs += [{"nodes": nodes} | measure(folder, options.budget, each) for each in kills]
    rows = [
        [
            f"{each['nodes']:,}",
            each["kills"],
            f"{each['train']:.0f}",
            f"{each['rank']:.0f}",
            each["peak"] // MIB,
        ]
        for each in runs
    ]
    print_table(["Nodes", "Kills", "Training, s", "Ranking, s", "Peak, MiB"], rows)
    small, large = (each["train"] + each["rank"] for each in runs[:2])
    print(f"Ten times the graph takes {large / small:.1f} times as long; at most {MOST_GROWTH}.")
    if runs[-1]["result"] != runs[1]["result"]:
        raise SystemExit("The run that was killed has another result.")
    if not options.no_kills:
        print("The run that was killed has the same store and the same ranking.")


if __name__ == "__main__":
    main()
