"""The named series of a run: the user's and the model's, each with every setting filled in."""

from typing import Any

from hopstream.config.settings import Settings
from hopstream.stages.settings import HopSettings, SeriesSettings
from hopstream.storage.errors import InputError
from hopstream.training.models import spec_of
from hopstream.training.models.spec import LargeGraph

# Unless a series says otherwise, labels and degrees are averaged over a node's neighbours.
NEIGHBOUR_MEAN = {"method": "plain", "r": 0, "self_loops": "none", "dtype": "float32"}


def series_of(settings: Settings, large: LargeGraph | None = None) -> dict[str, SeriesSettings]:
    given = settings.propagate.model_dump(exclude_unset=True) | settings.graph.model_dump(exclude_unset=True)
    series = given.get("series", {})
    if not settings.propagate.like:  # which brings the other workdir's series instead
        has_features = settings.source.random_features != 0
        series = spec_of(settings.train).wanted_series(given, has_features, large) | series
    return {name: _filled_in(name, own, settings) for name, own in series.items()}


def _filled_in(name: str, own: dict[str, Any], settings: Settings) -> SeriesSettings:
    values = (
        settings.propagate.model_dump(include=set(HopSettings.model_fields)) | settings.graph.model_dump()
    )
    if own.get("of", "features") != "features":
        values |= NEIGHBOUR_MEAN
    values |= own
    values["stored_hops"] = _stored_hops(f"propagate.series.{name}", values)
    return SeriesSettings(**values)


def _stored_hops(key: str, values: dict[str, Any]) -> list[int]:
    # A node's own label is masked and it is no neighbour of its own, so those series have no hop 0.
    first = 1 if values.get("of") == "labels" or values["method"] == "sample" else 0
    last = values["hops"]
    stored = sorted(set(values.get("stored_hops") or range(first, last + 1)))
    if not stored or stored[0] < first:
        remedy = f"Take 0 out of {key}.stored_hops." if stored else f"Set {key}.hops to 1 or more."
        raise InputError(f"{key} has no hop 0, as it holds labels or sampled neighbours. {remedy}")
    if stored[-1] > last:
        raise InputError(
            f"{key}.stored_hops names hop {stored[-1]}, but the series ends at hop {last}. "
            f"Set {key}.hops={stored[-1]}, or leave that hop out."
        )
    return stored
