"""Picks the reader for the `source` settings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hopstream.stages.sources.base import Dataset, Sizes, Source
from hopstream.stages.sources.settings import SourceSettings
from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir import Workdir


def choose_source(settings: SourceSettings, keep: Path | None, scaling: dict[str, Any] | None) -> Source:
    if settings.dataset is None:
        if settings.edges is None:
            raise InputError(
                "No graph is given. Name a config file or a preset (`hopstream run cora`), "
                "or set source.dataset, or source.edges and source.features."
            )
        from hopstream.stages.sources.files import FileSource

        return FileSource(settings, keep, scaling)
    for name in ("edges", "labels", "splits", "random_features"):
        if getattr(settings, name) is not None:
            raise InputError(
                f"source.{name} cannot be combined with source.dataset, of which only the features can be "
                "replaced. Leave one of the two out."
            )
    from hopstream.stages.sources.datasets.catalogue import named_source
    from hopstream.stages.sources.matrices import open_matrix

    named = named_source(settings, settings.features and open_matrix(settings.features))
    return named if keep is None else KeptNodes(named, keep)


@dataclass(frozen=True)
class KeptNodes:
    """A named data set with the user's list of nodes to keep."""

    named: Source
    keep: Path

    def sizes(self) -> Sizes:
        return self.named.sizes()

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        from hopstream.stages.sources.files import read_node_numbers

        kept = read_node_numbers(self.keep, workdir, runtime)
        return replace(self.named.open(workdir, runtime), kept=kept)

    def peek(self, workdir: Workdir) -> Dataset | None:
        return None
