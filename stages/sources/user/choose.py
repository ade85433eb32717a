"""Picks the reader for the `source` settings."""

from pathlib import Path

from hopstream.stages.dataset import Description, Source
from hopstream.stages.source_settings import SourceSettings
from hopstream.storage.errors import InputError


def choose_source(settings: SourceSettings, keep: Path | None, like: Description) -> Source:
    """`keep` is the file of `propagate.keep`, and `like` describes the data set of `propagate.like`."""
    if settings.dataset is None:
        if settings.edges is None:
            raise InputError(
                "No graph is given. Name a config file or a preset (`hopstream run cora`), "
                "or set source.dataset, or source.edges and source.features."
            )
        from hopstream.stages.sources.user.files import FileSource

        return FileSource(settings, keep, like)
    for name in ("edges", "labels", "splits", "random_features"):
        if getattr(settings, name) is not None:
            raise InputError(
                f"source.{name} cannot be combined with source.dataset, of which only the features can be "
                "replaced. Leave one of the two out."
            )
    if settings.features is None and keep is None:
        from hopstream.stages.sources.datasets.catalogue import named_source

        return named_source(settings)
    from hopstream.stages.sources.user.additions import AmendedSource

    return AmendedSource(settings, keep, like)
