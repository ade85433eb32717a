"""Whether explanations find a planted cause, whether their first reason matters, and what they cost."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import hopstream
from benchmarks.accuracy.graphs import THREADS, timed_run
from benchmarks.accuracy.planted import CAUSES, Planted, column_at
from benchmarks.accuracy.table import marked
from benchmarks.graphs import generate
from benchmarks.harness import launch, print_table, timed
from hopstream.explaining.explainer import Explainer
from hopstream.explaining.output import Explanations
from hopstream.explaining.topics import FAR
from hopstream.storage.machine.file_system import folder_bytes
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import SAMPLED_NEIGHBOURS
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import Matrix, MemoryMatrix
from hopstream.training.predicting.prediction import Scorer, open_stores, scoring
from hopstream.training.saved.model_folder import load_model

NODES, EXPLAINED, STAND_INS = 4000, 100, 64
WIDE = {
    f"Distance {distance}, among {columns} columns": partial(column_at, distance, extra_columns=columns - 6)
    for columns in (100, 400)
    for distance in range(3)
}


@contextmanager
def loaded(workdir: Path) -> Iterator[Scorer]:
    with Workdir.locked(workdir) as locked:
        model = load_model(locked)
        with scoring(model, open_stores(locked, model, ()), locked, Runtime(4 << 30, THREADS)) as scorer:
            yield scorer


def judged(planted: Planted, explanations: Explanations) -> tuple[float, int, int]:
    """The share whose first reason is the cause; the nodes that are named; and those at another distance."""
    named = misplaced = 0
    for each in explanations:
        distances = planted.distances(each.row["node_id"])
        for reason in each.reasons:
            named += len(reason.nodes)
            misplaced += int((distances[reason.nodes] != reason.distance).sum())
    return np.mean([planted.is_cause(each.reasons[0]) for each in explanations]), named, misplaced


def planted_causes(folder: Path) -> None:
    print(
        f"## Generated graphs of {NODES:,} nodes: {EXPLAINED} test nodes that the cause decides\n", flush=True
    )
    rows = []
    for name, plant in (CAUSES | WIDE).items():
        planted = plant(folder / "planted", NODES)
        run = timed_run(folder / "planted" / "run", planted.source)
        nodes = np.intersect1d(planted.decided, run.split["test"])[:EXPLAINED]
        found, named, misplaced = judged(planted, hopstream.explain(folder / "planted" / "run", nodes))
        rows.append(
            [name, f"{run.score('test'):.1f}", marked(f"{found:.0%}", found >= 0.9), named, misplaced]
        )
        print(*rows[-1], flush=True)
        shutil.rmtree(folder / "planted")
    print()
    print_table(["Cause", "Test accuracy", "First reason", "Nodes named", "At another distance"], rows)


def score_without(scorer: Scorer, row: int, column: int | str, distance: int) -> float:
    """The mean score when a reason's stored columns are those of other accounts. It uses no attribution.

    `column` is a position in a narrow table, or `labels` or `degrees`, which go at every distance.
    """
    store = scorer.store
    others = np.sort(np.random.default_rng(row).choice(store.rows, STAND_INS, replace=False))

    def altered(matrix: Matrix, of: str, hop: int, is_sampled: bool) -> Matrix:
        width = matrix.shape[1] // (SAMPLED_NEIGHBOURS if is_sampled else 1)
        columns = np.arange(matrix.shape[1]) % width
        if of == "features":
            gone = (columns == column) & (min(hop, FAR) == distance)
        else:  # the third column of degrees is the norm of the features
            gone = (of == column) & ((of == "labels") | (columns < 2))
        return MemoryMatrix(matrix.name, np.where(gone, matrix.take(others), matrix.take(np.array([row]))))

    series = {
        name: each._replace(
            hops={k: altered(hop, each.info.of, k, each.info.sampled) for k, hop in each.hops.items()}
        )
        for name, each in store.series.items()
    }
    hops = [altered(hop, "features", k, False) for k, hop in enumerate(store.hops)]
    with scoring(scorer.model, [replace(store, hops=hops, series=series)], None, scorer.runtime) as without:
        (batch,) = without.predictions().batches
    return float(batch["probability"][:, scorer.model.positive].mean())


def fraud(data: Path, folder: Path) -> None:
    from benchmarks.accuracy.fraud import accounts_and_trust

    print("## Bitcoin OTC: how far the probability moves without a reason\n", flush=True)
    accounts, trust = accounts_and_trust(data)
    accounts.to_csv(folder / "accounts.csv", index=False)
    trust.to_csv(folder / "trust.csv", index=False)
    labels = {"path": folder / "accounts.csv", "column": "fraud"}
    source = {"edges": folder / "trust.csv", "features": folder / "accounts.csv", "labels": labels}
    test = np.searchsorted(accounts.id, timed_run(folder / "fraud", source).split["test"])
    names = list(accounts.columns.drop(["id", "fraud"]))
    every = [
        ("labels", 0),
        ("degrees", 0),
        *((at, distance) for at in range(len(names)) for distance in range(FAR + 1)),
    ]
    with loaded(folder / "fraud") as scorer:
        explainer, rows = Explainer(scorer), []
        highest = test[np.argsort(-scorer.predictor.outputs(test) @ [-1, 1])[:20]]
        for title, chosen in (
            ("The 20 highest", highest),
            ("20 at random", np.random.default_rng(0).choice(test, 20)),
        ):
            first, random = [], []
            for row, each in zip(chosen, explainer.of_rows(chosen), strict=True):
                moves = {reason: abs(score_without(scorer, row, *reason) - each.score) for reason in every}
                text, column, distance, *_ = each.reasons[0]
                first.append(moves[(names.index(column), distance) if column else every["label" not in text]])
                random.append(np.mean(list(moves.values())))
            ratio = np.mean(first) / np.mean(random)
            rows.append(
                [title, f"{np.mean(first):.4f}", f"{np.mean(random):.4f}", marked(f"{ratio:.1f}", ratio >= 3)]
            )
        print(Explanations([*explainer.of_rows(highest[[0, 9, 19]]), explainer.of_model()]), end="\n\n")
    print_table(["Test accounts", "The first reason", f"Any of the {len(every)}", "Ratio"], rows)


def speed(data: Path, folder: Path) -> None:
    files = data / "user-files" / "twitch-engb"
    labels = {"path": files / "ENGB_target.csv", "id": "new_id", "column": "mature"}
    timed_run(
        folder / "twitch",
        {"edges": files / "ENGB_edges.csv", "features": files / "ENGB.json", "labels": labels},
    )
    model = hopstream.load(folder / "twitch")
    model.predict(nodes=[0])
    times = [timed(partial(model.explain, node))[0] for node in np.random.default_rng(0).choice(7126, 30)]
    print(
        f"## Twitch ENGB, in a loaded model\n\nThe first explanation takes {times[0]:.2f} s. Of "
        f"{len(times) - 1} more, the median takes {median(times[1:]):.2f} s, "
        f"and the slowest {max(times[1:]):.2f} s.\n"
    )


def reads(folder: Path, nodes: int) -> None:
    """Bytes are those that the process asks for, whether or not the page cache holds them."""
    print(f"## Generated: {nodes:,} nodes and {10 * nodes:,} edges, every row kept\n", flush=True)
    files, workdir = generate(folder / "generated", nodes, 10 * nodes, 8, labelled=0.02), folder / "large"
    launch(["run", *files, "train.effort=quick", "resources.device=cpu", f"workdir={workdir}"])
    with loaded(workdir) as scorer:
        counter, rows = psutil.Process().io_counters, []
        before = counter().read_chars
        seconds, explainer = timed(partial(Explainer, scorer))
        rows.append(
            ["The references, once", f"{(counter().read_chars - before) / 1e6:.1f}", f"{seconds:.2f}"]
        )
        for row in np.random.default_rng(0).choice(nodes, (3, 1)):
            before = counter().read_chars
            seconds, _ = timed(partial(explainer.of_rows, row))
            rows.append([f"Node {row[0]}", f"{(counter().read_chars - before) / 1e6:.1f}", f"{seconds:.2f}"])
    print_table(["", "MB read", "Seconds"], rows)
    command = launch(["explain", workdir, nodes // 2])
    print(
        f"The store has {folder_bytes(workdir / 'hops.zarr') / 1e6:,.0f} MB, and the graph "
        f"{folder_bytes(workdir / 'graph') / 1e6:,.0f} MB. `hopstream explain` takes {command.seconds:.1f} s "
        f"in all, and {command.peak_memory >> 20} MiB.\n"
    )
