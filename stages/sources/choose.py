"""Picks the reader for the `source` settings."""

from pathlib import Path

from hopstream.stages.dataset import Source
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.source import FileSource
from hopstream.storage.errors import InputError
from hopstream.storage.preparation import FeaturePreparation, Preparation


def choose_source(settings: SourceSettings, keep: Path | None, like: Preparation | None) -> Source:
    """`keep` is the file of `propagate.keep`."""
    if settings.is_typed or (settings.edges and not settings.dataset):
        return FileSource(settings, keep, like)
    if settings.dataset is None:
        raise InputError(
            "No graph is given. Name a config file or a preset (`hopstream run cora`), "
            "or set source.dataset, or source.edges and source.features."
        )
    for name in ("edges", "labels", "splits", "random_features"):
        if getattr(settings, name) is not None:
            raise InputError(
                f"source.{name} cannot be combined with source.dataset, of which only the features can be "
                "replaced. Leave one of the two out."
            )
    from hopstream.stages.sources.additions import AmendedSource

    return AmendedSource(settings, keep, like.features() if like else FeaturePreparation())
