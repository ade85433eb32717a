"""What any model should beat: the commonest class or the mean, and a linear model that ignores the graph."""

import logging
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.storage.workdir import Workdir
from hopstream.training.candidates.lineup import linear_on
from hopstream.training.data.matrices import RowFunction
from hopstream.training.data.store import StoredSeries
from hopstream.training.fitting.candidate_fitter import CandidateFitter
from hopstream.training.fitting.problem import Problem
from hopstream.training.models.inputs import default_series
from hopstream.training.tasks.metrics import METRICS

log = logging.getLogger("hopstream")

NAMES = {
    "majority": "always the commonest class",
    "mean": "always the mean",
    "linear": "a linear model without the graph",
    "label_propagation": "label propagation",
}
# The linear model is fitted to this many training values at most, so that it adds little time.
LINEAR_VALUES = 1 << 24


def baseline_scores(problem: Problem, workdir: Workdir, runtime: Runtime) -> dict[str, dict[str, float]]:
    task, labels = problem.task, problem.labels.take(problem.splits["train"])
    constant = task.constant(labels, problem.design.shape.classes).astype(np.float32)
    scores = {task.constant_name: problem.scores(lambda rows: np.tile(constant, (len(rows), 1)))}
    try:
        own = default_series(problem.sources.store)
        scores["linear"] = problem.scores(_linear_model(problem, DEFAULT_SERIES, own, workdir, runtime))
    except InputError as error:  # the model itself may not read hop 0
        log.warning("The linear baseline is left out. %s", error)
    return scores


def path_scores(problem: Problem, workdir: Workdir, runtime: Runtime) -> dict[str, float]:
    """For each path that the model reads, the validation score of a linear model on that alone."""
    paths = {name: each for name, each in problem.sources.inputs.series.items() if each.info.along}
    return {
        name: problem.judged_score(_linear_model(problem, name, each, workdir, runtime)(problem.judged.rows))
        for name, each in paths.items()
    }


def _linear_model(
    problem: Problem, name: str, series: StoredSeries, workdir: Workdir, runtime: Runtime
) -> RowFunction:
    shape, held = problem.design.shape, {name: series}
    most_rows = LINEAR_VALUES // min(max(256, series.info.width), 1024)
    candidate = linear_on(name, min(series.hops), shape.classes)._replace(most_rows=most_rows)
    member, _ = CandidateFitter(problem, held, workdir, runtime).fit(candidate, problem.judged_loss)
    return member.outputs(held, shape, runtime.threads)


def winning_baseline(result: dict[str, Any]) -> str | None:
    """The best baseline, if it beats the model. `result` is metrics.json, which in 0.1.0 has none."""
    metric, own = METRICS[result["metric"]], result["valid"]["mean"]
    scores = {name: each["valid"] for name, each in result.get("baselines", {}).items()}
    best = max(scores, key=lambda name: metric.merit(scores[name]), default=None)
    return best if best and metric.merit(scores[best]) > metric.merit(own) + 1e-9 * abs(own) else None


def warn_if_beaten(result: dict[str, Any]) -> None:
    if best := winning_baseline(result):
        metric = METRICS[result["metric"]]
        advice = "The report compares them." if "candidates" in result else "Try train.model=auto."
        log.warning(
            "On validation data, %s scores %s and beats %s, which scores %s. %s",
            NAMES[best],
            metric.format(result["baselines"][best]["valid"]),
            result["model"],
            metric.format(result["valid"]["mean"]),
            advice,
        )
