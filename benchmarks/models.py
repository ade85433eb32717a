"""Every model with its defaults on Amazon Computers, and an `appnp` epoch beside PyG's APPNP."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch_geometric.nn import APPNP

import hopstream
from benchmarks.accuracy.graphs import GRAPHS, THREADS, Source, timed_run, warm_up
from benchmarks.accuracy.table import marked
from benchmarks.harness import print_table, scratch
from hopstream.training.models import MODELS

MOST_SECONDS, TIMED_EPOCHS = 180, 20


def pyg_epoch_seconds(source: Source, train: np.ndarray) -> float:
    """With our defaults: 64 hidden units, ten steps, and dropout of 0.5 on the inputs and units."""
    torch.set_num_threads(THREADS)
    features, labels = (
        torch.tensor(np.load(source["features"])),
        torch.tensor(np.load(source["labels"])).long(),
    )
    pairs = np.load(source["edges"])
    edges = torch.tensor(np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0).T).long()
    layers = torch.nn.Linear(features.shape[1], 64), torch.nn.Linear(64, int(labels.max()) + 1)
    perceptron = torch.nn.Sequential(
        torch.nn.Dropout(), layers[0], torch.nn.ReLU(), torch.nn.Dropout(), layers[1]
    )
    spread, optimiser = APPNP(10, 0.1, cached=True), torch.optim.Adam(perceptron.parameters())
    times = []
    for _ in range(TIMED_EPOCHS):
        started = time.perf_counter()
        optimiser.zero_grad()
        logits = spread.train()(perceptron.train()(features), edges)
        functional.cross_entropy(logits[train], labels[train]).backward()
        optimiser.step()
        with torch.no_grad():
            spread.eval()(perceptron.eval()(features), edges)
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def epochs_of(workdir: Path, model: str) -> int:
    runs: Any = json.loads((workdir / "models" / model / "history.json").read_text()).get("runs", [])
    return sum(len(run.get("train_loss", ())) for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="where the public graphs are"
    )
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options, rows = parser.parse_args(), []
    with scratch(options.folder) as folder:
        warm_up(folder)
        source, workdir = (
            GRAPHS["computers"].sources(options.data.absolute(), folder / "graph")[0],
            folder / "run",
        )
        hopstream.run(workdir=workdir, source=source, until="propagate", progress=False)
        for model in options.models:
            run = timed_run(workdir, source, train={"model": model})
            epochs, seconds = (
                epochs_of(workdir, model),
                marked(f"{run.seconds:.0f}", run.seconds < MOST_SECONDS),
            )
            rows.append([model, seconds, epochs or "", f"{run.score('valid'):.2f}"])
            print(*rows[-1], flush=True)
            if model == "appnp":
                ours, theirs = run.seconds / epochs, pyg_epoch_seconds(source, run.split["train"])
                print(f"An epoch: {ours:.3f} s, and {theirs:.3f} s in PyG: {theirs / ours:.1f}×.")
    print_table(["Model", "Seconds", "Epochs", "Validation accuracy"], rows)


if __name__ == "__main__":
    main()
