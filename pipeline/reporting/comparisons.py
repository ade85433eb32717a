"""A model against its baselines. Backquotes mark settings and commands."""

from typing import NamedTuple

from hopstream.reporting.findings import Finding
from hopstream.reporting.models import Model
from hopstream.reporting.series import path_in_words
from hopstream.training.fitting.baselines import NAMES, beaten_in_words, winning_baseline
from hopstream.training.tasks.metrics import reported_metric


class Baseline(NamedTuple):
    name: str
    scores: dict[str, float]  # by split
    wins: bool  # it is the best, and better than the model, on validation data


def shown(score: float, metric: str) -> str:
    """A share as a percentage, and a score of amounts as it is."""
    return reported_metric(metric).format(score) if reported_metric(metric).of_amounts else f"{score:.1%}"


def shown_change(change: float, metric: str) -> str:
    """A change of a share is in percentage points."""
    return (
        reported_metric(metric).format(change)
        if reported_metric(metric).of_amounts
        else f"{100 * change:z.1f}"
    )


def baselines(model: Model) -> list[Baseline]:
    winner, scored = winning_baseline(model.metrics), model.metrics.get("baselines", {})
    return [Baseline(NAMES[name].capitalize(), scores, name == winner) for name, scores in scored.items()]


def judge_baselines(model: Model) -> Finding | None:
    warning = beaten_in_words(model.metrics)
    return Finding(f"A baseline beats {model.name}", warning, True) if warning else None


def paths(model: Model) -> list[tuple[str, str, float]]:
    """Each path's name, its description and its own score, the best first."""
    made, metric = model.description["stores"][0]["series"], reported_metric(model.metrics["metric"])
    ranked = sorted(model.metrics["paths"].items(), key=lambda pair: -metric.merit(pair[1]))
    return [(name, path_in_words(made[name]["settings"]), score) for name, score in ranked]
