"""Forecasts from raw tables, beside history in pandas with LightGBM.

The protocol is rolling: an example sees every event strictly before its own date, in the test too.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.accuracy.graphs import Source, timed_run
from benchmarks.accuracy.table import marked
from benchmarks.harness import print_table

SEEDS = range(3)
MOST_SECONDS = 180
# How far a score may be behind the baseline's: in points of ROC-AUC, and as a share of the error.
POINTS_BEHIND, ERROR_ABOVE = 0.5, 0.01
F1_RELATIONS = {"results": "constructor", "qualifying": "constructor", "standings": "race"}


class Task(NamedTuple):
    """`examples` and `events` are for the baseline, in its own names."""

    source: Source
    metric: str
    examples: pd.DataFrame
    events: list[pd.DataFrame]
    span: pd.Timedelta
    least_gain: float = -POINTS_BEHIND


def formula_one(name: str, days: int, metric: str, data: Path, folder: Path) -> Task:
    files, relations, events = data / "timed/rel-f1", {}, []
    for table, far in F1_RELATIONS.items():
        ends = {"source": "driverId", "target": f"{far}Id", "source_type": "driver", "target_type": far}
        relations[table] = {"path": files / f"{table}.parquet", **ends}
        rows = pd.read_parquet(relations[table]["path"])
        rows = rows.rename(columns={"driverId": "node", f"{far}Id": "partner", "date": "time"})
        events.append(rows[[each for each in rows if not each.endswith("Id") or each == "statusId"]])
    labels = {"path": files / f"tasks/{name}/*.parquet", "id": "driverId", "column": "target", "time": "date"}
    source = {
        "nodes": {
            "driver": {"features": {"path": files / "drivers.parquet", "columns": ["dob", "nationality"]}}
        },
        "relations": relations,
        "labelled_type": "driver",
        "labels": labels | ({"kind": "number"} if metric == "mae" else {}),
        "splits": {"valid_from": "2005-01-01", "test_from": "2010-01-01"},
    }
    parts = {"train": "train", "valid": "val", "test": "test"}
    tables = [
        pd.read_parquet(files / f"tasks/{name}/{file}.parquet").assign(split=split)
        for split, file in parts.items()
    ]
    examples = pd.concat(tables, ignore_index=True).rename(columns={"driverId": "node"})
    return Task(source, metric, examples, events, pd.Timedelta(days=days))


def cdnow(data: Path, folder: Path) -> Task:
    from benchmarks.accuracy.history_baseline import labels_ahead

    file, span = data / "timed/cdnow/purchases.parquet", pd.Timedelta(days=91)
    events = pd.read_parquet(file).rename(columns={"customer": "node", "date": "time"})
    events["time"] = pd.to_datetime(events.time)
    source = {"edges": {"path": file, "source": "customer", "target": "none"}, "labels": {"ahead": "91d"}}
    return Task(source, "roc_auc", labels_ahead(events, span), [events], span)


def contagion(nodes: int, weeks: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Undated friendships, and purchases. One buys by habit, and more if friends bought last week."""
    random = np.random.default_rng(seed)
    friends = random.integers(nodes, size=(3 * nodes, 2))
    one, other = np.concatenate([friends, friends[:, ::-1]]).T
    habit, degrees = random.normal(-2.6, 0.6, nodes), np.maximum(1, np.bincount(one, minlength=nodes))
    bought, purchases = random.random(nodes) < 0.2, []
    for week in range(weeks):
        share = np.bincount(one, bought[other], nodes) / degrees
        bought = random.random(nodes) < 1 / (1 + np.exp(-habit - 4 * share))
        days = 7 * week + random.integers(7, size=bought.sum())
        amounts = random.lognormal(3, 1, len(days)).round(2)
        times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
        purchases.append(pd.DataFrame({"customer": np.flatnonzero(bought), "time": times, "amount": amounts}))
    return pd.DataFrame(friends, columns=["source", "target"]), pd.concat(purchases, ignore_index=True)


def neighbours(data: Path, folder: Path) -> Task:
    from benchmarks.accuracy.history_baseline import labels_ahead

    friends, purchases = contagion(5000, 20)
    friends.to_parquet(folder / "friends.parquet")
    purchases.to_parquet(folder / "purchases.parquet")
    relations = {
        "friends": {"path": folder / "friends.parquet", "source_type": "customer", "target_type": "customer"},
        "purchases": {
            "path": folder / "purchases.parquet",
            "source": "customer",
            "target": "none",
            "source_type": "customer",
        },
    }
    source = {"relations": relations, "labels": {"ahead": "7d", "relation": "purchases"}}
    events, span = purchases.rename(columns={"customer": "node"}), pd.Timedelta(days=7)
    return Task(source, "roc_auc", labels_ahead(events, span), [events], span, least_gain=5)


TASKS: dict[str, Callable[[Path, Path], Task]] = {
    "driver-dnf": partial(formula_one, "driver-dnf", 30, "roc_auc"),
    "driver-top3": partial(formula_one, "driver-top3", 30, "roc_auc"),
    "driver-position": partial(formula_one, "driver-position", 60, "mae"),
    "cdnow": cdnow,
    "neighbours": neighbours,
}


def baseline_score(task: Task, part: str) -> float:
    from sklearn.metrics import mean_absolute_error, roc_auc_score

    from benchmarks.accuracy.history_baseline import history, predictions

    inputs = pd.concat([history(task.examples, events, task.span) for events in task.events], axis=1)
    objective, score = ("l1", mean_absolute_error) if task.metric == "mae" else ("binary", roc_auc_score)
    rows = (task.examples.split == part).to_numpy()
    return fmean(
        score(task.examples.target[rows], predictions(inputs, task.examples, objective, seed)[rows])
        for seed in SEEDS
    )


def run(names: list[str], data: Path, folder: Path, part: str) -> None:
    print(f"## Forecasts: mean {part} scores of three seeds, by the rolling protocol\n", flush=True)
    rows = []
    for name in names:
        task = TASKS[name](data, folder)
        runs = [
            timed_run(folder / name, task.source, train={"metric": task.metric, "seed": seed})
            for seed in SEEDS
        ]
        shutil.rmtree(folder / name)
        if (count := (task.examples.split == part).sum()) != len(runs[0].split[part]):
            raise SystemExit(
                f"{name}: the baseline has {count} examples, but the run {len(runs[0].split[part])}."
            )
        ours, theirs = fmean(each.metrics[part]["mean"] for each in runs), baseline_score(task, part)
        own = fmean(each.metrics["baselines"]["no_graph"][part] for each in runs)
        if task.metric == "mae":
            shown = [marked(f"{ours:.3f}", ours <= theirs * (1 + ERROR_ABOVE)), f"{own:.3f}", f"{theirs:.3f}"]
        else:
            is_met = 100 * (ours - theirs) >= task.least_gain
            shown = [marked(f"{100 * ours:.1f}", is_met), f"{100 * own:.1f}", f"{100 * theirs:.1f}"]
        cuts = [cut for each in runs for cut in each.metrics["cuts"] if cut["split"] == part]
        sizes = [cut["examples"] for cut in cuts]
        rates = (
            f"{np.average([cut[key] for cut in cuts], weights=sizes):.3f}" for key in ("true", "predicted")
        )
        seconds = marked(f"{runs[0].seconds:.0f}", runs[0].seconds <= MOST_SECONDS)
        rows.append([name, task.metric, *shown, *rates, seconds])
        print(" | ".join(rows[-1]), flush=True)
    print()
    scores = ["Default", "Without the graph", "History and LightGBM"]
    print_table(["Task", "Metric", *scores, "True mean", "Predicted mean", "Seconds"], rows)
