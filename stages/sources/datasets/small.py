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
from hopstream.stages.sources.datasets.download import DownloadError, download
from hopstream.stages.sources.datasets.named import NamedSource
from hopstream.stages.sources.formats.arrays.views import MemoryRows, PairEdges
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

GITHUB = "https://raw.githubusercontent.com"
READER_MEMORY = 16 * MIB
# What parsing a damaged or wrong file can raise.
READ_ERRORS = (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class SmallGraph:
    pairs: np.ndarray  # (edges, 2)
    features: Any  # (nodes, width), dense or CSR
    labels: np.ndarray  # (nodes,), with -1 for unknown
    splits: dict[str, np.ndarray]  # node numbers
    node_ids: np.ndarray | None = None


@dataclass(frozen=True)
class PublishedFile:
    name: str
    folders: tuple[str, ...]  # where to look under `source.root`; a download goes to the first
    origin: str  # the address of its folder


class SmallSource(NamedSource, ABC):
    """Read whole on every run, so its identities are its contents."""

    published: Mapping[str, Sizes]  # by the data set's name

    @abstractmethod
    def files(self) -> Mapping[str, PublishedFile]:
        """The files needed, by a name for what each holds."""

    @abstractmethod
    def read_file(self, part: str, path: Path) -> Any: ...

    @abstractmethod
    def assemble(self, parts: Mapping[str, Any]) -> SmallGraph: ...

    def sizes(self) -> Sizes:
        if self._missing():
            sizes = replace(self.published[self.name], exact=False)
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
        # Download into the folder that holds the other files, if there are any.
        found = [path for file in self.files().values() if (path := self._find(file))]
        for part, file in self._missing().items():
            folder = found[0].parent if found else self.settings.root / file.folders[0]
            url = f"{(self.settings.url or file.origin).rstrip('/')}/{file.name}"
            try:
                download(url, folder / file.name, runtime, partial(self._read, part))
            except (DownloadError, InputError, OSError) as error:
                problem = f"{self.name} needs {folder / file.name}, which is missing."
                raise InputError(f"{problem} {error}") from None
        return self._dataset()

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        return None if self._missing() else self._dataset()

    def _find(self, file: PublishedFile) -> Path | None:
        places = (self.settings.root / folder / file.name for folder in file.folders)
        return next((path for path in places if path.is_file()), None)

    def _missing(self) -> dict[str, PublishedFile]:
        return {part: file for part, file in self.files().items() if not self._find(file)}

    def _read(self, part: str, path: Path) -> Any:
        with _as_input_error(f"{path} is not {self.name}'s {self.files()[part].name}"):
            return self.read_file(part, path)

    @cached_property
    def _graph(self) -> SmallGraph:
        paths = {part: path for part, file in self.files().items() if (path := self._find(file))}
        parts = {part: self._read(part, path) for part, path in paths.items()}
        folder = next(iter(paths.values())).parent
        with _as_input_error(f"The files of {self.name} in {folder} do not fit together"):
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
def _as_input_error(problem: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise InputError(f"{problem} ({error}). Replace or delete the damaged copy.") from None
