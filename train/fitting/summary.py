"""The account that ends every training: its facts for metrics.json, and its lines for people."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import DamageError
from hopstream.storage.labels.coding import known
from hopstream.storage.machine.durable import parsing_json
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.fitting.assessment import Assessment
from hopstream.training.fitting.baselines import NO_GRAPH, PREVIOUS
from hopstream.training.fitting.problem import Problem
from hopstream.training.tasks.metrics import METRICS, reported_metric

SPLIT_KINDS = {"random": "Random split", "date": "Split by date", "given": "Given split"}
MOST_NAMES = 3
# Beside the previous model: how it compares with the one that replaced it.
COMPARISON = "comparison.json"


def summary_facts(problem: Problem, last: Assessment) -> dict[str, Any]:
    """`last` is of the test split, or else of the validation split."""
    sources, labels, types = problem.sources, problem.labels, TypeSchema.of(problem.sources.dataset)
    counted = ("train", *problem.scored)
    return {
        "labels": sources.label_columns,
        "answer": problem.task.in_words(problem.shares, labels.class_names),
        "nodes": sources.store.rows,
        "node_type": types and types.labelled,
        "split": sources.split_kind,
        "sizes": {name: int(known(labels.take(problem.splits[name])).sum()) for name in counted},
        "standard_error": last.standard_error,
        "highest": {"count": len(last.highest), "right": sum(last.highest)},
    }


def summary_lines(result: dict[str, Any], workdir: Path) -> list[str]:
    """`result` is metrics.json. One of an earlier release lacks the facts, and gets only the scores."""
    facts, split = result.get("summary"), "test" if result["test"] else "valid"
    lines = _score_table(result, split)
    if facts:
        lines = [_opening(facts), *lines, *_remarks(result, split)]
    return lines + closing_lines(result, workdir, "--output scores.csv")


def closing_lines(result: dict[str, Any], workdir: Path, options: str) -> list[str]:
    return [
        *_retraining(result, workdir),
        f"Next: hopstream predict {shlex.quote(_shortest(workdir))} {options}",
    ]


def _opening(facts: dict[str, Any]) -> str:
    names = [" ".join(str(name).split()) for name in facts["labels"]]
    what = ", ".join(names[:MOST_NAMES]) + ", ..." * (len(names) > MOST_NAMES) or "the labels"
    nodes = f"{facts['node_type']} nodes" if facts["node_type"] else "nodes"
    sizes = ", ".join(f"{count:,} {name}" for name, count in facts["sizes"].items())
    return (
        f"Predicting {what} ({facts['answer']}) for {facts['nodes']:,} {nodes}. "
        f"{SPLIT_KINDS[facts['split']]}: {sizes}."
    )


def _score_table(result: dict[str, Any], split: str) -> list[str]:
    metric, baselines = METRICS[result["metric"]], result.get("baselines", {})
    scores = {f"This model ({result['model']})": result[split]["mean"]}
    if NO_GRAPH in baselines:
        scores["Without the graph"] = baselines[NO_GRAPH][split]
    if PREVIOUS in baselines:
        scores["The last period's answer"] = baselines[PREVIOUS][split]
    if constant := baselines.get("majority") or baselines.get("mean"):
        scores["Always the same answer"] = constant[split]
    heading = f"{'test' if split == 'test' else 'validation'} {metric.title or result['metric']}"
    return score_table(heading, scores, result)


def score_table(heading: str, scores: dict[str, float], result: dict[str, Any]) -> list[str]:
    """The model's score comes first."""
    metric = reported_metric(result["metric"])
    left, right = max(map(len, scores)), max(len(metric.format(score)) for score in scores.values())
    rows = [f"  {name:<{left}} {metric.format(score):>{right}}" for name, score in scores.items()]
    if "summary" in result:
        rows[0] += f" ± {metric.format(result['summary']['standard_error'])}"
    return [f"  {'':<{left}} {heading}", *rows]


def _remarks(result: dict[str, Any], split: str) -> list[str]:
    highest, scores = result["summary"]["highest"], result[split]
    if highest["count"]:
        verb = "is" if highest["right"] == 1 else "are"
        remarks = [f"Of the {highest['count']} highest scores, {highest['right']} {verb} right."]
    else:
        error = METRICS["mae"].format(result["metrics"][split]["mae"])
        remarks = [f"On average, a prediction is off by {error}."]
    if len(scores["runs"]) > 1:
        spread = METRICS[result["metric"]].format(scores["std"])
        remarks.append(f"The score is the mean of {len(scores['runs'])} runs, which spread by {spread}.")
    if split != "test":
        remarks.append("The validation nodes made the choices, so this is a little high. Add a test split.")
    return remarks


def _retraining(result: dict[str, Any], workdir: Path) -> list[str]:
    lines = []
    with suppress(DamageError, OSError), parsing_json(WorkdirView(workdir).previous / COMPARISON) as found:
        kept = "The previous model is kept as `--model previous`"
        if found["of"] == fingerprint(result["valid"]) and "reason" in found:
            lines.append(f"{kept}. It is not compared, as {found['reason']}.")
        elif found["of"] == fingerprint(result["valid"]):
            new, old = map(METRICS[result["metric"]].format, found["scores"])
            nodes = f"{found['count']:,} test {found['noun']}s that neither has learned from"
            lines.append(f"{kept}. On {nodes}, it scores {old} and this one {new}.")
    if "refit" in result:
        lines.append(f"After scoring, the model was fitted again on all {result['refit']:,} labels.")
    return lines


def _shortest(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
