"""`auto` timed beside the published GCN in PyG, on the first split of Amazon Computers."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch_geometric.nn import GCNConv

from benchmarks.accuracy.graphs import GRAPHS, THREADS, Source, timed_run
from benchmarks.accuracy.label_propagation import normalized_adjacency
from benchmarks.harness import print_table

LAYERS, HIDDEN, DROPOUT, LEARNING_RATE = 3, 512, 0.5, 0.001
MOST_EPOCHS, PATIENCE = 1000, 50


class GCN(torch.nn.Module):
    """Takes an adjacency that is normalised already, so that no epoch repeats that work."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        widths = [width] + [HIDDEN] * (LAYERS - 1)
        self.convolutions = torch.nn.ModuleList(GCNConv(each, HIDDEN, normalize=False) for each in widths)
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(HIDDEN) for _ in widths)
        self.head = torch.nn.Linear(HIDDEN, classes)

    def forward(self, values: torch.Tensor, adjacency: torch.Tensor) -> torch.Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            values = functional.dropout(norm(convolution(values, adjacency)).relu(), DROPOUT, self.training)
        return self.head(values)


class Fit(NamedTuple):
    seconds: float
    epochs: int
    scores: dict[str, float]  # at the best validation epoch
    cut_short: bool


def fit_gcn(source: Source, split: dict[str, np.ndarray], most_seconds: float) -> Fit:
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    started = time.perf_counter()
    features, labels = (
        torch.tensor(np.load(source["features"])),
        torch.tensor(np.load(source["labels"])).long(),
    )
    matrix = normalized_adjacency(np.load(source["edges"]), len(labels), self_loops=True)
    adjacency = torch.sparse_csr_tensor(
        matrix.indptr, matrix.indices, matrix.data, matrix.shape, dtype=torch.float32, check_invariants=True
    )
    model, train = GCN(features.shape[1], int(labels.max()) + 1), split["train"]
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    best, best_epoch = {"valid": -1.0}, 0
    for epoch in range(1, MOST_EPOCHS + 1):
        optimiser.zero_grad()
        functional.cross_entropy(model.train()(features, adjacency)[train], labels[train]).backward()
        optimiser.step()
        with torch.no_grad():
            right = (model.eval()(features, adjacency).argmax(dim=1) == labels).numpy()
        scores = {part: 100 * right[nodes].mean() for part, nodes in split.items()}
        if scores["valid"] > best["valid"]:
            best, best_epoch = scores, epoch
        seconds = time.perf_counter() - started
        if epoch % 25 == 0:
            print(
                f"GCN epoch {epoch}: {seconds:.0f} s, best validation score {best['valid']:.2f}", flush=True
            )
        finished = epoch == MOST_EPOCHS or epoch - best_epoch >= PATIENCE
        if finished or seconds >= most_seconds:
            break
    return Fit(seconds, epoch, best, not finished)


def run(data: Path, folder: Path, part: str, most_seconds: float) -> None:
    print("## Amazon Computers, first split: auto from an empty workdir, and a GCN in PyG\n", flush=True)
    source = GRAPHS["computers"].sources(data, folder / "computers")[0]
    auto = timed_run(folder / "run", source, train={"model": "auto", "metric": "accuracy"})
    shutil.rmtree(folder / "run")
    print(f"auto: {auto.seconds:.0f} s, {part} score {auto.score(part):.2f}", flush=True)
    gcn = fit_gcn(source, auto.split, most_seconds)
    print()
    print_table(
        ["Model", "Seconds", f"Accuracy, {part}", "Epochs"],
        [
            ["auto", f"{auto.seconds:.0f}", f"{auto.score(part):.2f}", ""],
            ["GCN", f"{gcn.seconds:.0f}", f"{gcn.scores[part]:.2f}", gcn.epochs],
        ],
    )
    caveat = " It was cut short, so this ratio is a lower bound." if gcn.cut_short else ""
    print(f"The GCN took {gcn.seconds / auto.seconds:.1f} times as long as auto.{caveat}\n", flush=True)
