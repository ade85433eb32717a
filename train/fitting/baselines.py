"""What any model should beat: the same answer for every node, and the best model of a node's own columns."""

import logging
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.storage.workdir import Workdir
from hopstream.training.candidates.lineup import linear_on, own_trees
from hopstream.training.candidates.method import Candidate
from hopstream.training.data.matrices import RowFunction
from hopstream.training.data.store import StoredSeries
from hopstream.training.fitting.candidate_fitter import CandidateFitter
from hopstream.training.fitting.problem import Problem
from hopstream.training.models.inputs import default_series
from hopstream.training.tasks.metrics import reported_metric
from hopstream.training.tree_sizes import MOST_TREE_CLASSES

log = logging.getLogger("hopstream")

NO_GRAPH, PREVIOUS = "no_graph", "previous"
NAMES = {
    "majority": "always the commonest class",
    "mean": "always the mean",
    NO_GRAPH: "the best model without the graph",
    PREVIOUS: "the last period's answer",
    "linear": "a linear model without the graph",
    "label_propagation": "label propagation",
    "latest_partners": "the latest partners",
    "common_neighbours": "common neighbours",
    "item_cosine": "item cosine",
    "popularity": "popularity",
    "chance": "at random",
}
# The linear model is fitted to this many training values at most, so that it adds little time.
LINEAR_VALUES = 1 << 24

Scores = dict[str, float]  # by split


def baseline_scores(problem: Problem, workdir: Workdir, runtime: Runtime) -> dict[str, Scores]:
    task, classes, sources = problem.task, problem.design.shape.classes, problem.sources
    answer = task.constant(problem.labels.take(problem.splits["train"]), classes).astype(np.float32)
    constant = problem.scores(lambda rows: np.tile(answer, (len(rows), 1)))
    own = default_series(sources.store)
    if not own.has_own_columns:
        return {task.constant_name: constant, NO_GRAPH: constant, "linear": constant}
    candidates = [_linear(DEFAULT_SERIES, own, classes)]
    is_left_to_model = sources.spec.scores_without_graph and DEFAULT_SERIES in sources.inputs.series
    if classes <= MOST_TREE_CLASSES and not is_left_to_model:
        candidates += own_trees(sources.spec.own_trees, own.info.width, classes)[:1]
    try:
        models = [_fitted(problem, each, {DEFAULT_SERIES: own}, workdir, runtime) for each in candidates]
        scores = list(map(problem.scores, models))
    except InputError as error:  # the model itself may not read hop 0
        log.warning("There is no score without the graph. %s", error)
        return {task.constant_name: constant}
    best = max([constant, *scores], key=lambda each: problem.metric.merit(each["valid"]))
    return {task.constant_name: constant, NO_GRAPH: best, "linear": scores[0]}


def path_scores(problem: Problem, workdir: Workdir, runtime: Runtime) -> dict[str, float]:
    """For each path that the model reads, the validation score of a linear model on that alone."""
    scores, classes = {}, problem.design.shape.classes
    for name, series in problem.sources.inputs.series.items():
        if series.info.along:
            outputs = _fitted(problem, _linear(name, series, classes), {name: series}, workdir, runtime)
            scores[name] = problem.judged_score(outputs(problem.judged.rows))
    return scores


def _linear(name: str, series: StoredSeries, classes: int) -> Candidate:
    most_rows = LINEAR_VALUES // min(max(256, series.info.width), 1024)
    return linear_on(name, min(series.hops), classes)._replace(most_rows=most_rows)


def _fitted(
    problem: Problem, candidate: Candidate, held: dict[str, StoredSeries], workdir: Workdir, runtime: Runtime
) -> RowFunction:
    member, _ = CandidateFitter(problem, held, workdir, runtime).fit(candidate, problem.judged_loss)
    return member.outputs(held, problem.design.shape, runtime.threads)


def winning_baseline(result: dict[str, Any]) -> str | None:
    """The best baseline, if it beats the model. `result` is metrics.json, which in 0.1.0 has none."""
    metric, own = reported_metric(result["metric"]), result["valid"]["mean"]
    scores = {name: each["valid"] for name, each in result.get("baselines", {}).items()}
    best = max(scores, key=lambda name: metric.merit(scores[name]), default=None)
    return best if best and metric.merit(scores[best]) > metric.merit(own) + 1e-9 * abs(own) else None


def beaten_in_words(result: dict[str, Any]) -> str | None:
    """None for a mixture, which has weighed the baselines already and leaves nothing else to try."""
    if "candidates" in result or not (best := winning_baseline(result)):
        return None
    scores = result["baselines"][best]["valid"], result["valid"]["mean"]
    theirs, own = map(reported_metric(result["metric"]).format, scores)
    return (
        f"On validation data, {NAMES[best]} scores {theirs} and beats {result['model']}, which scores {own}. "
        "Try `train.model=auto`."
    )
