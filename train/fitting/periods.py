"""What a forecast adds to the account of a training: its periods, and its scores and rates cut by cut."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import Matrix, in_pieces, piece_rows, sample_rows
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.problem import Problem
from hopstream.training.fitting.summary import summary_lines
from hopstream.training.tasks.classification import Classification

# A split with more dates is reported in this many runs of them.
MOST_CUTS = 12
MOST_TRAINING_ROWS, MOST_CUT_VALUES = 10_000, 1 << 21
TITLES = {"train": "Trained on", "valid": "validated on", "test": "tested on"}

ShowTime = Callable[[float], str]


def _dates(problem: Problem, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows of a split, and their dates."""
    rows, dates = problem.splits[split], problem.sources.store.dates
    assert dates is not None
    rows = rows[problem.labels.kind.known(problem.labels.take(rows))]
    return rows, dates.take(rows)


def period_facts(problem: Problem, show: ShowTime) -> dict[str, Any]:
    periods, store = {}, problem.sources.store
    for split in ("train", *problem.scored):
        dates = np.unique(_dates(problem, split)[1])
        periods[split] = {"first": show(dates[0]), "last": show(dates[-1]), "dates": len(dates)}
    ids = store.ids(np.arange(store.rows))
    nodes = 1 + int(np.count_nonzero(ids[1:] != ids[:-1]))
    return {"periods": periods, "nodes": nodes, "sampled": problem.sources.dataset["sampled"]}


def repeated_scores(problem: Problem, previous: Matrix) -> dict[str, float] | None:
    """The scores of each node's last answer, or the usual one where it has none. None if no node has one."""
    task, classes = problem.task, problem.design.shape.classes
    if not problem.labels.kind.known(previous.take(problem.splits[problem.scored[-1]])).any():
        return None
    usual = task.expected(task.constant(problem.labels.take(problem.splits["train"]), classes)[None])

    def outputs(rows: np.ndarray) -> np.ndarray:
        answers = task.targets(previous.take(rows), classes)
        return task.outputs_of(np.where(np.isnan(answers), usual, answers))

    return problem.scores(outputs)


def scores_by_cut(problem: Problem, predictor: Predictor, show: ShowTime) -> list[dict[str, Any]]:
    cuts = []
    for split in ("train", *problem.scored):
        rows, dates = _dates(problem, split)
        most = MOST_TRAINING_ROWS if split == "train" else MOST_CUT_VALUES // problem.design.shape.classes
        for run in np.array_split(distinct := np.unique(dates), min(MOST_CUTS, len(distinct))):
            own = rows[(dates >= run[0]) & (dates <= run[-1])]
            about = {"split": split, "first": show(run[0]), "last": show(run[-1]), "examples": len(own)}
            cuts.append(about | _figures(problem, predictor, sample_rows(own, most)))
    return cuts


def _figures(problem: Problem, predictor: Predictor, rows: np.ndarray) -> dict[str, float | None]:
    """A rate is the share of the class to be found, or the mean of the first task or amount."""
    task, labels, classes = problem.task, problem.labels.take(rows), problem.design.shape.classes
    outputs, score = in_pieces(predictor.outputs, rows, piece_rows(4 * classes)), None
    with suppress(InputError):  # there is only one class to rank
        score = problem.metric.score(task, labels, problem.metric.reduce(task, outputs, predictor.offsets))
    if isinstance(task, Classification):
        column = task.ranked_classes(classes).start or 0
        true, predicted = task.targets(labels, classes)[:, column], task.expected(outputs)[:, column]
    else:
        true, predicted = labels[:, 0], task.decide(outputs + predictor.offsets)[:, 0]
    if not (known := ~np.isnan(true)).any():
        return {"score": score, "true": None, "predicted": None}
    return {"score": score, "true": float(true[known].mean()), "predicted": float(predicted[known].mean())}


def forecast_lines(result: dict[str, Any], workdir: Path) -> list[str]:
    facts, (opening, *others) = result["summary"], summary_lines(result, workdir)
    periods = ", ".join(
        f"{TITLES[split]} {_period(facts['periods'][split])}" for split in TITLES if split in facts["periods"]
    )
    if facts["periods"]["train"] == facts["periods"]["valid"]:
        periods = f"As of {_period(facts['periods']['train'])}"
    lines = [opening, periods + (f", each looking {facts['ahead']} ahead." if facts["ahead"] else ".")]
    if sampled := facts["sampled"]:
        wholes = ", ".join(f"{count:,} {split}" for split, count in sampled.items())
        lines.append(f"The examples are a random sample of {wholes}.")
    return lines + others


def _period(period: dict[str, Any]) -> str:
    if period["dates"] == 1:
        return period["first"]
    return f"{period['dates']:,} dates from {period['first']} to {period['last']}"
