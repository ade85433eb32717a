"""What the published graphs that fit in a few megabytes share: finding, fetching and serving their files."""

import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Sizes
from hopstream.stages.sources.datasets.download import download
from hopstream.stages.sources.datasets.named import NamedSource
from hopstream.stages.sources.formats.arrays import MemoryRows, PairEdges
from hopstream.storage.errors import InputError
from hopstream.storage.runtime import MIB, Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

GITHUB = "https://raw.githubusercontent.com"
READER_MEMORY = 16 * MIB


@dataclass(frozen=True)
class Graph:
    pairs: np.ndarray
    features: Any
    labels: np.ndarray
    splits: dict[str, np.ndarray]
    node_ids: np.ndarray | None = None


@dataclass(frozen=True)
class PublishedFile:
    name: str
    folders: tuple[str, ...]  # where to look under `source.root`; a download goes to the first
    origin: str  # the address of its folder


class SmallSource(NamedSource, ABC):
    """Read whole on every run, so its identities are its contents."""

    @abstractmethod
    def published_sizes(self) -> Sizes: ...

    @abstractmethod
    def files(self) -> Mapping[str, PublishedFile]:
        """The files needed, by the part that they play."""

    @abstractmethod
    def read_file(self, part: str, path: Path) -> Any: ...

    @abstractmethod
    def assemble(self, parts: Mapping[str, Any]) -> Graph: ...

    def sizes(self) -> Sizes:
        if self._missing():
            sizes = replace(self.published_sizes(), exact=False)
        else:
            graph = self._graph
            sizes = Sizes(
                nodes=len(graph.labels),
                edges=len(graph.pairs),
                width=graph.features.shape[1],
                classes=int(graph.labels.max()) + 1,
                split_rows=sum(map(len, graph.splits.values())),
            )
        return self.with_replacement_width(replace(sizes, reader_memory=READER_MEMORY))

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        # Missing files join those already there.
        found = [path for file in self.files().values() if (path := self._find(file))]
        for part, file in self._missing().items():
            folder = found[0].parent if found else self.settings.root / file.folders[0]
            url = f"{(self.settings.url or file.origin).rstrip('/')}/{file.name}"
            with self.explaining_absence(folder / file.name):
                download(url, folder / file.name, runtime, partial(self._read, part))
        return self._dataset()

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        return None if self._missing() else self._dataset()

    def _find(self, file: PublishedFile) -> Path | None:
        places = (self.settings.root / folder / file.name for folder in file.folders)
        return next((path for path in places if path.is_file()), None)

    def _missing(self) -> dict[str, PublishedFile]:
        return {part: file for part, file in self.files().items() if not self._find(file)}

    def _read(self, part: str, path: Path) -> Any:
        with _blaming(f"{path} is not {self.name}'s {self.files()[part].name}"):
            return self.read_file(part, path)

    @cached_property
    def _graph(self) -> Graph:
        paths = {part: path for part, file in self.files().items() if (path := self._find(file))}
        parts = {part: self._read(part, path) for part, path in paths.items()}
        with _blaming(f"The files of {self.name} in {next(iter(paths.values())).parent} do not fit together"):
            return self.assemble(parts)

    def _dataset(self) -> Dataset:
        graph = self._graph

        def rows(what: str, values: Any) -> Rows:
            return MemoryRows(f"{self.name}'s {what}", values)

        return Dataset(
            nodes=len(graph.labels),
            edges=PairEdges(rows("edges", graph.pairs)),
            features=self.checked_replacement(len(graph.labels)) or rows("features", graph.features),
            labels=rows("labels", graph.labels.astype(np.int64)),
            splits={name: rows(f"{name} split", nodes) for name, nodes in graph.splits.items()},
            node_ids=None if graph.node_ids is None else rows("node ids", graph.node_ids),
            description={"name": self.name, "metric": "accuracy"},
        )


@contextmanager
def _blaming(finding: str) -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{finding} ({error}). Replace or delete the damaged copy.") from None
