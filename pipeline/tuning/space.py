"""What `tune` searches, and which settings it tries next. Does no I/O."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from hopstream.config.settings import Settings
from hopstream.stages.propagation.engine.operator import rule_recipe, uses_sigma
from hopstream.stages.propagation.sigma import HIGH_HOMOPHILY_SHARPNESS, LOW_HOMOPHILY_SHARPNESS, sigma_for
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.training.models import spec_of
from hopstream.training.models.neural import NeuralSpec
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks.metrics import Metric

Range = FloatDistribution | IntDistribution | CategoricalDistribution
Point = dict[str, Any]  # dotted settings

# These two decide which other settings a point has.
METHOD, MODEL = "propagate.method", "train.model"
# These keep their values for a round of trials, which then share their hops.
NEEDING_NEW_HOPS = (METHOD, "propagate.sigma", "propagate.temperature")
ROUND_TRIALS = 5
# Every third round goes back to the best hops so far, which are still on disk.
RETURN_EVERY = 3
# The widest head, as a multiple of the starting one.
WIDENING = 2


class Trial(TypedDict):
    settings: Point
    valid: float | None  # None: the trial failed


def searches(settings: Settings, name: str) -> bool:
    """Whether `name` is to be searched and would make a difference."""
    search, propagate, train = settings.tune.search, settings.propagate, settings.train
    if name not in search:
        return False
    if name in ("head", "model"):
        return True
    reads_hops = "model" in search or spec_of(train).reads_hops
    if not reads_hops or DEFAULT_SERIES not in (train.series or [DEFAULT_SERIES]):
        return False
    if name == "hops":
        return True
    propagate = propagate.model_copy(update={"method": "npa"}) if "method" in search else propagate
    used = uses_sigma(propagate) if name == "sigma" else name in rule_recipe(propagate, 1)
    return ("hops" in search or propagate.hops > 0) and used and propagate.like is None


def starting_points(settings: Settings, heads: dict[str, Point], sigma: float | None) -> list[Point]:
    """The given values of whatever is searched, for each method and model. The given ones come first.

    `heads` has each model's `train` settings, with its defaults filled in.
    """
    propagate, train = settings.propagate, settings.train
    attention: Point = {"propagate.sigma": sigma} if searches(settings, "sigma") else {}
    if searches(settings, "temperature"):
        attention["propagate.temperature"] = propagate.temperature
    rules = [attention]
    if searches(settings, "method"):
        rules = [{METHOD: "npa"} | attention, {METHOD: "plain"}]
        rules.sort(key=lambda rule: rule[METHOD] != propagate.method)
    hops = propagate.hops if train.hops is None else train.hops
    depth = {"propagate.hops": hops} if searches(settings, "hops") else {}
    models = [
        ({MODEL: model} if searches(settings, "model") else {}) | (head if searches(settings, "head") else {})
        for model, head in heads.items()
    ]
    return [rule | depth | model for rule in rules for model in models]


def search_space(starts: list[Point], model: str, median_distance: float, max_hops: int) -> dict[str, Range]:
    """Its keys are the names that `_parameter` gives. `model` is the given one."""
    space: dict[str, Range] = {}
    for start in starts:
        ranges = _propagation_ranges(median_distance or 1, max_hops) | _head_ranges(start, model)
        for key in start.keys() & {METHOD, MODEL}:
            ranges[key] = CategoricalDistribution(list(dict.fromkeys(each[key] for each in starts)))
        space |= {_parameter(key, start): ranges[key] for key in start}
    return space


def _propagation_ranges(distance: float, max_hops: int) -> dict[str, Range]:
    """σ follows the median `distance` along edges."""
    sigmas = sigma_for(distance, LOW_HOMOPHILY_SHARPNESS), sigma_for(distance, HIGH_HOMOPHILY_SHARPNESS / 8)
    return {
        "propagate.sigma": FloatDistribution(*sigmas, log=True),
        "propagate.temperature": FloatDistribution(0.5, 50, log=True),
        "propagate.hops": IntDistribution(1, max_hops),
    }


def _head_ranges(start: Point, given_model: str) -> dict[str, Range]:
    """Ranges whose scale depends on the data lie around the start."""
    lr, hidden = start.get("train.lr", 1), start.get("train.hidden", 1)
    decay = start.get("train.weight_decay") or _usual_decay(start.get(MODEL, given_model))
    return {
        "train.lr": FloatDistribution(lr / 10, lr * 10, log=True),
        "train.weight_decay": FloatDistribution(decay / 100, decay * 100, log=True),
        "train.hidden": IntDistribution(max(1, hidden // 4), hidden * WIDENING, log=True),
        "train.dropout": FloatDistribution(0, 0.8),
        "train.alpha": FloatDistribution(0.02, 0.9, log=True),
    }


def _usual_decay(model: str) -> float:
    """The middle of the range when the start is 0. A penalty on trees' leaves has another scale."""
    spec = spec_of(TrainSettings(model=model))
    return 1e-5 if isinstance(spec, NeuralSpec) else spec.hyperparameters(1, 1).get("weight_decay") or 1e-5


def _parameter(key: str, point: Point) -> str:
    """The sampler's name for a setting. Each model has its own head, which says nothing of the others'."""
    return f"{point[MODEL]} {key}" if MODEL in point and key.startswith("train.") and key != MODEL else key


def best_trial(trials: list[Trial], metric: Metric) -> Trial:
    """The earliest among equals, so that the given settings give way only to better ones."""
    return max(
        trials, key=lambda trial: -math.inf if trial["valid"] is None else metric.merit(trial["valid"])
    )


def next_point(
    space: dict[str, Range], starts: list[Point], trials: list[Trial], metric: Metric, seed: int
) -> Point:
    """Depends on its arguments alone, so that a resumed search goes the way an unbroken one would."""
    if len(trials) < len(starts):
        return starts[len(trials)]
    held = _held(trials, metric)
    failed = min(0.0, *(metric.merit(trial["valid"] or 0) for trial in trials))
    with _quiet_optuna():
        sampler = optuna.samplers.TPESampler(seed=(seed * 1_000_003 + len(trials)) % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in trials:
            score = failed if trial["valid"] is None else metric.merit(trial["valid"])
            inside = _clipped(trial["settings"], space)
            ranges: dict[str, BaseDistribution] = {name: space[name] for name in inside}
            study.add_trial(optuna.create_trial(params=inside, distributions=ranges, value=score))
        study.enqueue_trial(_clipped(held, space))
        proposed = study.ask(dict(space)).params
    start = next(
        each for each in starts if all(each.get(key) == proposed.get(key) for key in (METHOD, MODEL))
    )
    return {key: _rounded(proposed[_parameter(key, start)]) for key in start} | held


def _held(trials: list[Trial], metric: Metric) -> Point:
    rounds, within = divmod(len(trials), ROUND_TRIALS)
    if not within and (rounds + 1) % RETURN_EVERY:
        return {}
    earlier = trials[-1] if within else best_trial(trials, metric)
    return {key: value for key, value in earlier["settings"].items() if key in NEEDING_NEW_HOPS}


def _clipped(point: Point, space: dict[str, Range]) -> Point:
    """By the sampler's names. The given settings may lie outside the ranges, which Optuna would refuse."""
    named = {_parameter(key, point): value for key, value in point.items()}
    return {name: _within(space[name], value) for name, value in named.items()}


def _within(limits: Range, value: Any) -> Any:
    return value if isinstance(limits, CategoricalDistribution) else min(max(value, limits.low), limits.high)


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
