"""`make bench`: our hop and CSR build beside their peers, in one run and with equal threads."""

import argparse
import os
import shutil
import subprocess
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy.sparse
from numba import njit

from benchmarks.accuracy.table import marked
from benchmarks.graphs import generate
from benchmarks.harness import (
    HOPSTREAM,
    MIB,
    launch,
    print_machine,
    print_table,
    scratch,
    state,
    timed,
)
from benchmarks.speed import peers
from benchmarks.speed.ceiling import ceiling_hop
from hopstream.stages.kernels.cpu import simd
from hopstream.stages.kernels.interface import MEASURES
from hopstream.stages.propagation.engine.statistics import summarise_chunk, summarise_hop
from hopstream.storage.rows import RowArray, chunk_height

SIGMA, TEMPERATURE, TURNS = 4.0, 10.0, 5
LARGER, START_UP, TIGHT_TURNS = 8 / 3, 256 * MIB, 2
NPA16, PLAIN32 = ["propagate.dtype=float16"], ["propagate.method=plain"]
OURS_NPA, OURS_PLAIN = "hopstream, NPA, float16", "hopstream, plain, float32"
OUR_KERNEL, CEILING = "hopstream, plain, kernel alone", "NPA in C, in memory"
PLAIN_PEERS = {"SciPy": peers.scipy_hop, "torch.sparse": peers.torch_hop, "MKL": peers.mkl_hop}


class Bench:
    def __init__(self, folder: Path, nodes: int, edges: int, threads: int, ceiling: Path) -> None:
        self.ceiling = ceiling
        self.folder, self.nodes, self.edges, self.threads = folder, nodes, edges, threads
        self.workdir = folder / "run"
        self.use_graph(128)

    def use_graph(self, width: int, size: float = 1, **shape: Any) -> None:
        shutil.rmtree(self.workdir, ignore_errors=True)
        nodes, edges = round(size * self.nodes), round(size * self.edges)
        self.source = generate(self.folder, nodes, edges, width, **shape)[:2]
        os.sync()

    def command(self, *settings: str) -> list[str]:
        fixed = [f"workdir={self.workdir}", f"propagate.sigma={SIGMA}", "resources.device=cpu"]
        return ["run", *self.source, *fixed, f"resources.threads={self.threads}", *settings]

    def build(self) -> float:
        shutil.rmtree(self.workdir, ignore_errors=True)
        launch([*self.command(), "--until", "graph"])
        return state(self.workdir)["measured"]["graph"]["seconds"]

    def propagate(self, hops: int, *settings: str, cores: int | None = None) -> float:
        """The whole command's seconds. Of an earlier one, only the graph is kept."""
        for made in ("hops.zarr", "cache"):
            shutil.rmtree(self.workdir / made, ignore_errors=True)
        os.sync()
        words = [*self.command(f"propagate.hops={hops}", *settings), "--until", "propagate"]
        return launch(words, cores=cores).seconds

    def each_hop(self, *settings: str, cores: int | None = None, hops: int = 3) -> list[float]:
        """The seconds of some hops in one run, each written durably. The first also reads its input."""
        self.propagate(hops, *settings, cores=cores)
        measured = state(self.workdir)["measured"]
        return [measured[f"hop {hop + 1}"]["seconds"] for hop in range(hops)]

    def hop(self, *settings: str) -> float:
        return median(self.each_hop(*settings))

    def added_hop(self, *settings: str) -> float:
        """A fourth of what hops 2 to 5 add to the whole command's time."""
        return (self.propagate(5, *settings) - self.propagate(1, *settings)) / 4

    def first_hop(self) -> np.ndarray:
        return RowArray(self.workdir / "hops.zarr/hop_1").read_rows()

    def adjacency(self) -> scipy.sparse.csr_array:
        nodes = len(np.load(self.folder / "features.npy", mmap_mode="r"))
        return peers.symmetrised(np.load(self.folder / "edges.npy"), nodes)


def agreeing(found: np.ndarray, ours: np.ndarray, tolerance: float) -> str:
    expected = ours[::16].astype(np.float64)
    if not (error := np.linalg.norm(found[::16] - expected) / np.linalg.norm(expected)) < tolerance:
        raise SystemExit(f"The results differ by {error:.1e}.")
    return f"{error:.0e}"


def against_the_ceiling(bench: Bench) -> None:
    """Our two timings and the C's take turns, since a shared host's speed wanders."""
    if not bench.ceiling.exists():
        return
    matrix, features = peers.normalised(bench.adjacency()), np.load(bench.folder / "features.npy")
    in_c = ceiling_hop(bench.ceiling, bench.folder, matrix, features, SIGMA, bench.threads)
    bench.propagate(1, *NPA16)
    agreeing(in_c(), bench.first_hop(), 2e-3)
    turns = [
        (bench.hop(*NPA16), median(timed(in_c)[0] for _ in range(3)), bench.added_hop(*NPA16))
        for _ in range(TURNS)
    ]
    ours, theirs, added = np.transpose(turns)
    print_table(
        ["A float16 NPA hop", "Seconds, by turn", "Over the C; at most 1.4"],
        [
            [name, ", ".join(f"{each:.2f}" for each in times), at_most(1.4, median(times / theirs))]
            for name, times in {"In C": theirs, "As a stage": ours, "Added to the command": added}.items()
        ],
    )


def at_most(target: float, ratio: float) -> str:
    return marked(f"{ratio:.2f}", ratio <= target)


def against_peers(bench: Bench) -> None:
    our_build = min(bench.build(), bench.build())
    scipy_build, adjacency = timed(bench.adjacency)
    matrix, features = peers.normalised(adjacency), np.load(bench.folder / "features.npy")
    seconds, errors = {OURS_PLAIN: bench.hop(*PLAIN32)}, {}

    def compare(name: str, hop: peers.Hop, tolerance: float, repeats: int = 2) -> None:
        seconds[name], found = timed(hop, repeats)
        errors[name] = agreeing(found, bench.first_hop(), tolerance)

    for name, peer in (PLAIN_PEERS | {OUR_KERNEL: peers.our_kernel}).items():
        compare(name, peer(matrix, features, bench.threads), 1e-4)
    seconds[OURS_NPA] = npa = bench.hop(*NPA16)
    compare("NPA in PyTorch", lambda: peers.torch_npa(matrix, features, SIGMA, TEMPERATURE), 2e-3, 1)
    fastest = min(seconds[name] for name in PLAIN_PEERS)
    ratios = [
        ("float16 NPA over the fastest peer's plain hop", 1 / 1.5, npa / fastest),
        ("The float32 plain kernel over the same", 1, seconds[OUR_KERNEL] / fastest),
        ("The float32 plain hop over the same", 1.3, seconds[OURS_PLAIN] / fastest),
        ("float16 NPA over NPA in PyTorch", 1 / 6, npa / seconds["NPA in PyTorch"]),
        (f"CSR build, {our_build:.1f} s, over SciPy's {scipy_build:.1f} s", 0.5, our_build / scipy_build),
    ]
    if bench.ceiling.exists():
        in_c = ceiling_hop(bench.ceiling, bench.folder, matrix, features, SIGMA, bench.threads)
        compare(CEILING, in_c, 2e-3)
    print_table(
        ["Hop", "Seconds", "Difference from ours"],
        [[k, f"{v:.2f}", errors.get(k, "")] for k, v in seconds.items()],
    )
    shown = [[name, f"{most:.2f}", at_most(most, ratio)] for name, most, ratio in ratios]
    print_table(["Ratio of times", "At most", "Measured"], shown)
    draw(seconds, bench.folder.parent / "speed.svg")


def from_files(bench: Bench) -> None:
    shutil.rmtree(bench.workdir, ignore_errors=True)
    ours = launch([*bench.command("propagate.hops=3", *PLAIN32), "--until", "propagate"]).seconds
    theirs, found = timed(lambda: peers.pyg_sign(bench.folder, 3, bench.threads))
    agreeing(found, RowArray(bench.workdir / "hops.zarr/hop_3").read_rows(), 1e-4)
    ratio = marked(f"{theirs / ours:.2f}", theirs >= 2 * ours)
    print(f"From .npy files to three plain hops: {ours:.1f} s. PyG: {theirs:.1f} s, {ratio} times that.\n")


def draw(seconds: dict[str, float], path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    names = sorted(seconds, key=lambda name: -seconds[name])
    axes = (figure := Figure(figsize=(7, 2.8), layout="constrained")).subplots()
    colours = ["#1f6fb2" if name.startswith("hopstream") else "#aab2ba" for name in names]
    axes.bar_label(axes.barh(names, [seconds[name] for name in names], color=colours), fmt="%.1f", padding=3)
    axes.set_xlabel("Seconds a hop, generated graph")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def against_itself(bench: Bench) -> None:
    free = bench.each_hop(*NPA16, hops=1)[0]
    single = bench.each_hop(*NPA16, "resources.threads=1", cores=1, hops=1)[0]
    rerun = timed(lambda: launch(bench.command("propagate.hops=1", *NPA16)), 3)[0]
    usage = timed(lambda: subprocess.run([*HOPSTREAM, "--help"], capture_output=True, check=True), 3)[0]
    rows = [
        [f"One thread on one core, {single:.1f} s, over {bench.threads}", "1.8", f"{single / free:.2f}"],
        ["`hopstream --help`", "0.5 s", f"{usage:.2f} s"],
        ["A rerun with nothing to do", "2 s", f"{rerun:.2f} s"],
    ]
    print_table(["", "Target", "Measured"], rows)


@njit(nogil=True)
def _measure_rows(rows: np.ndarray, measures: np.ndarray) -> None:
    for node in range(len(measures)):
        row = simd.pointer(rows, np.int64(rows.ctypes.data) + node % len(rows) * rows.strides[0])
        dot, left, right = simd.inner_products(row, row, rows.shape[1])
        measures[node, 0], measures[node, 1] = dot / np.sqrt(left * right), left


def statistics(bench: Bench) -> None:
    """They are always on, so their work is timed apart: each row's cosine and norm, and the histograms."""
    hop = bench.hop(*NPA16)
    rows = np.random.default_rng(0).normal(size=(64, 128)).astype(np.float32)
    measures, height = np.zeros((bench.nodes, MEASURES), np.float32), chunk_height(bench.nodes, 256)

    def gather() -> None:
        _measure_rows(rows, measures)
        starts = range(0, bench.nodes, height)
        notes = [summarise_chunk(measures[at : at + height], at, bench.nodes) for at in starts]
        summarise_hop(notes, bench.nodes, whole=True)

    seconds = timed(gather, 3)[0]
    print(f"Statistics: {seconds:.2f} s on one thread, {seconds / hop:.1%} of a {hop:.1f} s hop.\n")


def widths(bench: Bench) -> None:
    rows = []
    for width, share in ((32, 1), (100, 2), (768, 8)):
        bench.use_graph(width, 1 / share)
        matrix, features = peers.normalised(bench.adjacency()), np.load(bench.folder / "features.npy")
        npa, plain = bench.hop(*NPA16), bench.hop(*PLAIN32)
        theirs, ours = {}, bench.first_hop()
        for name, peer in PLAIN_PEERS.items():
            theirs[name], found = timed(peer(matrix, features, bench.threads))
            agreeing(found, ours, 1e-4)
        name = min(theirs, key=theirs.__getitem__)
        ratios = [f"{seconds:.2f} s, {theirs[name] / seconds:.2f}×" for seconds in (npa, plain)]
        rows.append([width, f"{len(features):,}", f"{theirs[name]:.2f} s, {name}", *ratios])
    print_table(["Width", "Nodes", "Fastest peer, plain", "float16 NPA", "float32 plain"], rows)


def renumbering(bench: Bench) -> None:
    """Does reverse Cuthill-McKee pay on a graph of 2,000 communities that hold 90% of its edges?"""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    bench.use_graph(128, 1 / 2, classes=2000, homophily=0.9)
    shuffled, adjacency = bench.hop(*NPA16), bench.adjacency()
    ordering, order = timed(lambda: reverse_cuthill_mckee(adjacency, symmetric_mode=True))
    position = np.argsort(order).astype(np.int32)
    np.save(bench.folder / "edges.npy", position[np.load(bench.folder / "edges.npy")])
    np.save(bench.folder / "features.npy", np.load(bench.folder / "features.npy")[order])
    (bench.folder / "GENERATED.txt").unlink()
    ordered = bench.hop(*NPA16)
    cost = ordering + state(bench.workdir)["measured"]["graph"]["seconds"]
    print(
        f"Renumbering: a hop goes from {shuffled:.2f} s to {ordered:.2f} s, "
        f"so six save {6 * (shuffled - ordered):.1f} s. "
        f"Ordering in memory and building the CSR again take {cost:.1f} s.\n"
    )


def tight_budget(bench: Bench) -> None:
    """Hops of a larger graph under a quarter of a hop's size, plus what the process holds at its start."""
    bench.use_graph(128, LARGER, dtype="float16")
    budget = f"resources.memory={START_UP + max(round(LARGER * bench.nodes) * 256 // 4, 160 * MIB)}"
    turns = [(bench.each_hop(*NPA16, budget), bench.each_hop(*NPA16)) for _ in range(TIGHT_TURNS)]
    tight, free = np.transpose(turns, (1, 0, 2))
    rows = []
    for name, hops, target in ("The first", slice(1), 2), ("Later ones", slice(1, None), 1.5):
        seconds = (f"{np.median(times[:, hops]):.1f}" for times in (tight, free))
        rows.append([name, *seconds, target, at_most(target, np.median(tight[:, hops] / free[:, hops]))])
    print_table(["Hop", "Seconds under a quarter", "With room", "At most", "Ratio"], rows)


SECTIONS = {
    "ceiling": against_the_ceiling,
    "peers": against_peers,
    "files": from_files,
    "itself": against_itself,
    "statistics": statistics,
    "widths": widths,
    "renumbering": renumbering,
    "tight": tight_budget,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files and speed.svg")
    parser.add_argument("--nodes", type=int, default=3_000_000)
    parser.add_argument("--edges", type=int, default=43_500_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--ceiling", type=Path, default=Path("../shared/ceiling.c"), help="left out if absent"
    )
    options = parser.parse_args()
    print_machine()
    with scratch(options.folder) as place:
        shared = Bench(place, options.nodes, options.edges, options.threads, options.ceiling)
        for section in SECTIONS:
            if section in options.only:
                SECTIONS[section](shared)
