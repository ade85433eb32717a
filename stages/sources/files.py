"""A graph given as the user's own files."""

from pathlib import Path
from typing import Any

from hopstream.stages.sources.arrays import PairEdges
from hopstream.stages.sources.base import Dataset, Sizes
from hopstream.stages.sources.matrices import open_array, open_matrix
from hopstream.stages.sources.settings import FileSettings, SourceSettings
from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir import Workdir


class FileSource:
    def __init__(
        self, settings: SourceSettings, keep: Path | None = None, scaling: dict[str, Any] | None = None
    ) -> None:
        self.settings, self.keep, self.scaling = settings, keep, scaling

    def sizes(self) -> Sizes:
        data = self._dataset()
        kept = data.kept.shape[0] if data.kept else None
        return Sizes(
            data.nodes, data.edges.count, data.features.shape[1], kept_rows=kept, labelled=bool(data.labels)
        )

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        return self._dataset()

    def peek(self, workdir: Workdir) -> Dataset | None:
        return self._dataset()

    def _dataset(self) -> Dataset:
        settings = self.settings
        if not settings.edges or not settings.features:
            raise InputError("Set source.edges and source.features.")
        features = open_matrix(settings.features)
        pairs: Any = open_array(settings.edges)
        edges = PairEdges(pairs if pairs.shape[1] == 2 else pairs.transposed())
        labels = open_array(settings.labels) if settings.labels else None
        splits = settings.splits and {
            name: open_array(file) for name, file in settings.splits.separate().items()
        }
        kept = open_array(FileSettings(path=self.keep)) if self.keep else None
        return Dataset(features.shape[0], edges, features, labels, splits, kept=kept)
