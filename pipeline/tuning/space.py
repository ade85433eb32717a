"""What `tune` searches, and which settings it tries next. Does no I/O."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from hopstream.config.settings import Settings
from hopstream.stages.propagation.engine.operator import rule_recipe, uses_sigma
from hopstream.stages.propagation.sigma import HIGH_HOMOPHILY_SHARPNESS, LOW_HOMOPHILY_SHARPNESS, sigma_for
from hopstream.training.models import spec_of
from hopstream.training.tasks.metrics import Metric

Range = FloatDistribution | IntDistribution
Point = dict[str, Any]  # dotted settings

# These keep their values for a round of trials, which then share their hops.
NEEDING_NEW_HOPS = ("propagate.sigma", "propagate.temperature")
ROUND_TRIALS = 5
# Every third round goes back to the best hops so far, which are still on disk.
RETURN_EVERY = 3


class Trial(TypedDict):
    settings: Point
    valid: float | None  # None: the trial failed


def reads_hops(settings: Settings) -> bool:
    return spec_of(settings.train).reads_hops


def searches(settings: Settings, name: str) -> bool:
    """Whether `name` is to be searched and would make a difference."""
    if name not in settings.tune.search:
        return False
    if name in ("head", "hops"):
        return name == "head" or reads_hops(settings)
    propagates = searches(settings, "hops") or (reads_hops(settings) and settings.propagate.hops > 0)
    used = uses_sigma(settings.propagate) if name == "sigma" else name in rule_recipe(settings.propagate, 1)
    return propagates and used and settings.propagate.like is None


def starting_point(settings: Settings, head: dict[str, Any], sigma: float | None) -> Point:
    """The given values of whatever is searched, with `auto` and the model's defaults filled in."""
    point: Point = {}
    if searches(settings, "sigma"):
        point["propagate.sigma"] = sigma
    if searches(settings, "temperature"):
        point["propagate.temperature"] = settings.propagate.temperature
    if searches(settings, "hops"):
        point["propagate.hops"] = (
            settings.propagate.hops if settings.train.hops is None else settings.train.hops
        )
    if searches(settings, "head"):
        point |= {f"train.{name}": head[name] for name in spec_of(settings.train).tunable(head)}
    return point


def search_space(start: Point, median_distance: float, max_hops: int) -> dict[str, Range]:
    """Ranges whose scale depends on the data lie around the start, or follow the distances along edges."""
    lr, decay, hidden = (start.get(f"train.{name}") for name in ("lr", "weight_decay", "hidden"))
    lr, decay, hidden, distance = lr or 1, decay or 1e-5, hidden or 1, median_distance or 1
    ranges: dict[str, Range] = {
        "propagate.sigma": FloatDistribution(
            sigma_for(distance, LOW_HOMOPHILY_SHARPNESS),
            sigma_for(distance, HIGH_HOMOPHILY_SHARPNESS / 8),
            log=True,
        ),
        "propagate.temperature": FloatDistribution(0.5, 50, log=True),
        "propagate.hops": IntDistribution(1, max_hops),
        "train.lr": FloatDistribution(lr / 10, lr * 10, log=True),
        "train.weight_decay": FloatDistribution(decay / 100, decay * 100, log=True),
        "train.hidden": IntDistribution(max(1, hidden // 4), hidden * 2, log=True),
        "train.dropout": FloatDistribution(0, 0.8),
        "train.alpha": FloatDistribution(0.02, 0.9, log=True),
    }
    return {key: ranges[key] for key in start}


def best_trial(trials: list[Trial], metric: Metric) -> Trial:
    """The earliest among equals, so that the given settings give way only to better ones."""
    return max(
        trials, key=lambda trial: -math.inf if trial["valid"] is None else metric.merit(trial["valid"])
    )


def next_point(space: dict[str, Range], trials: list[Trial], metric: Metric, seed: int) -> Point:
    """Depends on its arguments alone, so that a resumed search goes the way an unbroken one would."""
    held = _held(trials, metric)
    failed = min(0.0, *(metric.merit(trial["valid"] or 0) for trial in trials))
    with _quiet_optuna():
        sampler = optuna.samplers.TPESampler(seed=(seed * 1_000_003 + len(trials)) % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in trials:
            score = failed if trial["valid"] is None else metric.merit(trial["valid"])
            inside = _clipped(trial["settings"], space)
            study.add_trial(optuna.create_trial(params=inside, distributions=dict(space), value=score))
        study.enqueue_trial(_clipped(held, space))
        proposed = study.ask(dict(space)).params
    return {key: _rounded(value) for key, value in proposed.items()} | held


def _held(trials: list[Trial], metric: Metric) -> Point:
    rounds, within = divmod(len(trials), ROUND_TRIALS)
    if not within and (rounds + 1) % RETURN_EVERY:
        return {}
    earlier = trials[-1] if within else best_trial(trials, metric)
    return {key: value for key, value in earlier["settings"].items() if key in NEEDING_NEW_HOPS}


def _clipped(point: Point, space: dict[str, Range]) -> Point:
    """The given settings may lie outside the ranges, which Optuna would refuse."""
    return {key: min(max(value, space[key].low), space[key].high) for key, value in point.items()}


def _rounded(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.3g}")


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
