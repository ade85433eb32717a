"""The named series of a run: the user's and the model's, each with every setting filled in."""

from typing import Any

from hopstream.config.settings import Settings
from hopstream.stages.settings import HopSettings, SeriesSettings
from hopstream.storage.errors import InputError
from hopstream.training.models import spec_of

# Unless a series says otherwise, labels and degrees are averaged over a node's neighbours.
NEIGHBOUR_MEAN = {"method": "plain", "r": 0, "self_loops": "none", "dtype": "float32"}


def series_of(settings: Settings) -> dict[str, SeriesSettings]:
    given = settings.propagate.model_dump(exclude_unset=True) | settings.graph.model_dump(exclude_unset=True)
    wanted = (
        {}
        if settings.propagate.like
        else spec_of(settings.train).wanted_series(given, settings.source.random_features != 0)
    )
    return {name: _filled_in(name, own, settings) for name, own in (wanted | given.get("series", {})).items()}


def _filled_in(name: str, own: dict[str, Any], settings: Settings) -> SeriesSettings:
    inherited = (
        settings.propagate.model_dump(include=set(HopSettings.model_fields)) | settings.graph.model_dump()
    )
    values = inherited | ({} if own.get("of", "features") == "features" else NEIGHBOUR_MEAN) | own
    # A node's own label is masked and it is no neighbour of its own, so those series have no hop 0.
    hops = range(values.get("of") == "labels" or values["method"] == "sample", values["hops"] + 1)
    stored = sorted(set(values.get("stored_hops") or hops))
    if not stored or any(hop not in hops for hop in stored):
        raise InputError(
            f"propagate.series.{name} can store hops {hops.start} to {values['hops']}, which is its `hops`. "
            "Raise that, or correct its stored_hops."
        )
    return SeriesSettings(**values | {"stored_hops": stored})
