"""What each series holds, in words. They follow from its settings, because a name can be anything."""

from collections.abc import Mapping
from typing import Any

from hopstream.stages.propagation.engine.operator import rule_recipe
from hopstream.stages.settings import SeriesSettings
from hopstream.storage.schema import DEFAULT_SERIES, NARROW_COLUMNS, SAMPLED_NEIGHBOURS

DIRECTIONS = {"both": "", "in": ", along incoming edges only", "out": ", along outgoing edges only"}
ORIGINS = {
    "labels": "the training labels (masked: no node sees its own)",
    "degrees": "the degrees and feature norms",
}


def series_in_words(
    default: dict[str, Any], named: Mapping[str, dict[str, Any]], width: int, featureless: bool
) -> dict[str, str]:
    """`default` and `named` are settings, and `width` the features'."""
    features = "a column of ones" if featureless else "the features"
    prepared = (
        "principal components of the features" if width > NARROW_COLUMNS else f"{features}, standardised"
    )
    is_propagated = "method" in default
    words = {DEFAULT_SERIES: _in_words(default, features) if is_propagated else "Each example's own inputs"}
    for name, settings in named.items():
        origin = ORIGINS.get(settings["of"], prepared if settings.get("components") else features)
        is_path = "method" not in settings
        words[name] = path_in_words(settings) if is_path else _in_words(_in_effect(settings), origin)
    return words


def path_in_words(settings: dict[str, Any]) -> str:
    if "description" in settings:  # of a forecast
        return settings["description"]
    steps = (
        f"{relation} to {far}" for relation, far in zip(settings["along"], settings["types"], strict=True)
    )
    return f"Means of {ORIGINS.get(settings['of'], 'the features')}, along {', then '.join(steps)}"


def _in_effect(settings: dict[str, Any]) -> dict[str, Any]:
    """Leaves out those that its rule ignores, as the record of the default series does."""
    rule = rule_recipe(SeriesSettings(**settings), settings["sigma"])
    return rule | {key: settings[key] for key in ("method", "r", "self_loops", "direction")}


def _in_words(settings: dict[str, Any], origin: str) -> str:
    if settings["method"] == "sample":
        words = f"Up to {SAMPLED_NEIGHBOURS} sampled neighbours side by side, from {origin}"
    elif settings["method"] == "npa":
        symbols = {"σ": settings.get("sigma"), "T": settings.get("temperature")}
        values = ", ".join(f"{symbol} = {value:g}" for symbol, value in symbols.items() if value)
        words = f"NPA ({values}) of {origin}" if values else f"NPA of {origin}"
    elif settings["r"] == 0 and settings["self_loops"] == "none":
        words = f"Neighbour means of {origin}"
    else:
        words = f"Plain propagation (r = {settings['r']:g}) of {origin}"
    return words + DIRECTIONS[settings["direction"]]
