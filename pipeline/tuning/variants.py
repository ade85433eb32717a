"""The settings that a search can reach from the given ones."""

from hopstream.config.loading import as_overrides, load_settings
from hopstream.config.reuse import apply_like_settings
from hopstream.config.series import series_of
from hopstream.config.settings import Settings
from hopstream.jobs.extent import Extent
from hopstream.series.named import all_named
from hopstream.stages.dataset import Sizes
from hopstream.storage.schema import DEFAULT_SERIES, SeriesInfo
from hopstream.training.models import MODELS, spec_of
from hopstream.training.models.hyperparameters import Hyperparameters
from hopstream.training.models.spec import ModelSpec
from hopstream.training.settings import TrainSettings
from hopstream.tuning.space import METHOD, MODEL, WIDENING, Point, searches


def settings_at(given: Settings, point: Point) -> Settings:
    values, model = as_overrides(given), point.get(MODEL, given.train.model)
    if model != given.train.model:  # the given head is the given model's
        train = values.get("train", {})
        values["train"] = {key: train[key] for key in train if key not in Hyperparameters.__annotations__}
    whole_depth = {"train.hops": None} if "propagate.hops" in point and given.train.hops is not None else {}
    no_hops = {} if MODELS[model](given.train).reads_hops else {"propagate.hops": 0}
    changes = point | whole_depth | no_hops
    return load_settings(None, [values, changes | _series_as_given(given, changes)])


def _series_as_given(given: Settings, changes: Point) -> Point:
    """Named series would inherit the changes, and so be computed again and again."""
    changed = [key.removeprefix("propagate.") for key in changes if key.startswith("propagate.")]
    series = series_of(apply_like_settings(given)[0]) if given.propagate.series else {}
    return {
        f"propagate.series.{name}.{key}": getattr(series[name], key)
        for name in given.propagate.series
        for key in changed
    }


def tunes_itself(spec: ModelSpec) -> bool:
    """A model that decides what to propagate also decides what to fit."""
    return bool(spec.wanted_series({}, True, None))


def searched_models(settings: Settings, sizes: Sizes) -> list[str]:
    """The given model, and then the others that are searched."""
    held = {DEFAULT_SERIES: SeriesInfo.of_default(settings.propagate.hops + 1, sizes.width)}
    extent = Extent(sizes.nodes, sizes.nodes, sizes.width, max(2, sizes.classes), is_read=False)
    held |= {series.name: series.info for series in all_named(settings, extent) if series.info}
    others = [name for name in MODELS if _is_basic(name) and _can_run(MODELS[name](settings.train), held)]
    return list(dict.fromkeys([settings.train.model, *(others if searches(settings, "model") else [])]))


def _is_basic(model: str) -> bool:
    """Whether it reads the hops as they are stored and nothing else, so that it adds no propagation."""
    spec = spec_of(TrainSettings(model=model))
    return spec.reads_hops and not (
        spec.mixes_hops or spec.label_hops or spec.needs_graph or tunes_itself(spec)
    )


def _can_run(spec: ModelSpec, held: dict[str, SeriesInfo]) -> bool:
    named, width = set(spec.settings.series), held[DEFAULT_SERIES].width
    has_several = len(named) > 1 or spec.settings.extra_stores
    readable = all(name in held and spec.can_read(held[name], width) for name in named)
    return readable and (spec.reads_several_stores or not has_several)


def is_deepened(settings: Settings) -> bool:
    return searches(settings, "hops") and settings.tune.max_hops > settings.propagate.hops


def costliest_settings(settings: Settings, model: str) -> Settings:
    point: Point = {MODEL: model}
    point |= {"propagate.hops": settings.tune.max_hops} if is_deepened(settings) else {}
    point |= {METHOD: "npa"} if searches(settings, "method") else {}
    point |= {"propagate.sigma": "auto"} if searches(settings, "sigma") else {}  # it is derived even if given
    spec = spec_of(settings_at(settings, point).train)
    head = spec.hyperparameters(1, 1)
    if searches(settings, "model") and searches(settings, "head") and "hidden" in spec.tunable(head):
        point["train.hidden"] = WIDENING * head["hidden"]
    return settings_at(settings, point)
