"""OGB's node property prediction sets, read in place from their archive or folder."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Sizes
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets import download
from hopstream.stages.sources.datasets.named import NamedSource
from hopstream.stages.sources.datasets.ogb_csv import CsvLayout, read_column, read_count
from hopstream.stages.sources.datasets.ogb_files import Members, archive_members, folder_members
from hopstream.stages.sources.datasets.ogb_npz import NpzLayout
from hopstream.stages.sources.datasets.ogb_sets import ORIGIN, PUBLISHED
from hopstream.stages.sources.datasets.zipstream import STREAM_MEMORY
from hopstream.stages.sources.formats.arrays.views import MemoryRows, PairEdges, from_row
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import rebatch
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

FLOAT16_MAX = float(np.finfo(np.float16).max)


class OpenedSet(NamedTuple):
    path: Path
    files: Members
    layout: CsvLayout | NpzLayout
    splits: dict[str, np.ndarray]


class OgbSource(NamedSource):
    archive_suffix = ".zip"

    def __init__(self, name: str, settings: SourceSettings, replacement: Rows | None) -> None:
        super().__init__(name, settings, replacement)
        self.published = PUBLISHED[name]
        self.parts = {"edges": self.published.edges, "labels": self.published.labels}
        if replacement is None:
            if self.published.features is None:
                raise InputError(
                    f"{name} has no node features. Set source.features to a file with a row for each of "
                    f"its {self.published.sizes.nodes:,} nodes."
                )
            self.parts["features"] = self.published.features
        self.needed = {*self.parts.values(), *self.published.counts, *map(self.published.split, SPLITS)}
        self.pickled_split = f"{self.published.splits}/split_dict.pt"
        self.target = settings.root / f"{self.published.archive}.zip"
        self.url = settings.url or f"{ORIGIN}/{self.target.name}"
        if self.url.endswith("/"):
            self.url += self.target.name
        self._opened: OpenedSet | None = None

    def sizes(self) -> Sizes:
        opened = self._open_if_present()
        sizes = self._stored_sizes(opened) if opened else self._estimated_sizes
        splits_held = (sizes.split_rows or sizes.nodes) * np.dtype(np.int64).itemsize
        edges = sizes.edges * (2 if self.published.undirected else 1)
        sizes = replace(sizes, edges=edges, reader_memory=STREAM_MEMORY + splits_held)
        return self.with_replacement_width(sizes)

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        if not self._open_if_present():
            download.download(self.url, self.target, runtime, partial(self._check_download, runtime=runtime))
        opened = self._open_if_present()
        assert opened
        opened.layout.resolve_headers(workdir, search=True)
        dataset = self._dataset(opened, workdir)
        self._warn_unless_published(opened)
        return dataset

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        opened = self._open_if_present()
        if opened and opened.layout.resolve_headers(workdir, search=False):
            return self._dataset(opened, workdir)
        return None

    def _open_if_present(self) -> OpenedSet | None:
        if self._opened is None and (found := self._find()):
            (path, files), published = found, self.published
            self._require_complete(path, files)
            splits = {name: read_column(files[published.split(name)]) for name in SPLITS}
            self._opened = OpenedSet(path, files, self._layout(files), splits)
        return self._opened

    def _layout(self, files: Members) -> CsvLayout | NpzLayout:
        members = {part: files[name] for part, name in self.parts.items()}
        if self.published.binary:
            return NpzLayout(members, self.published)
        nodes, edges = (files[name] for name in self.published.counts)
        return CsvLayout(members, read_count(nodes, self.published.node_type), read_count(edges))

    def _find(self) -> tuple[Path, Members] | None:
        root, stem = self.settings.root, self.name.replace("-", "_")
        names = (stem, f"{stem}_pyg", f"{stem}_dgl", self.name, self.published.archive)
        places = [root, *(parent / name for parent in (root, root / "ogb") for name in names)]
        listed = ((place, folder_members(place, [*self.needed, self.pickled_split])) for place in places)
        folders = [(place, files) for place, files in listed if self.published.labels in files]
        for place, files in folders:
            if self.needed <= files.keys():
                return place, files
        for path in (root, *(place / self.target.name for place in (*places, root / "ogb"))):
            if path.is_file():
                return path, archive_members(path, self.published.edges, path)
        if root.suffix.lower() == self.archive_suffix and not root.exists():
            raise InputError(f"source.root: {root} does not exist. Check the path.")
        # An incomplete folder is reported, because replacing it would download up to 60 GB unasked.
        return folders[0] if folders and not self.settings.url else None

    def _require_complete(self, place: object, files: Members) -> None:
        if lacking := sorted(self.needed - files.keys()):
            raise InputError(
                f"{place} is incomplete or is not {self.name}: it lacks {', '.join(lacking)}. Supply what is "
                "missing, or download a whole copy into another source.root."
            )

    def _check_download(self, path: Path, runtime: Runtime) -> None:
        """Tests the CRC of every member."""
        shown_as = f"the archive at {self.url}"
        files = archive_members(path, self.published.edges, shown_as)
        with runtime.progress("check archive", sum(file.size for file in files.values()), "B") as advance:
            for file in files.values():
                for piece in file.pieces():
                    advance(len(piece))
        self._require_complete(shown_as, files)

    @cached_property
    def _estimated_sizes(self) -> Sizes:
        """The published sizes; for a mirror, in proportion to its archive's length."""
        sizes, whole = self.published.sizes, self.published.archive_bytes
        length = (self.settings.url and download.remote_length(self.url)) or whole
        share = 1.0 if 0.9 < length / whole < 1.1 else length / whole

        def scaled(count: int) -> int:
            return max(1, round(count * share))

        return replace(
            sizes,
            nodes=scaled(sizes.nodes),
            edges=scaled(sizes.edges),
            split_rows=sizes.split_rows and scaled(sizes.split_rows),
            download_bytes=max(0, length - download.bytes_fetched(self.target)),
            edge_scratch_bytes=scaled(sizes.edges) * 4 if self.published.binary else 0,
            exact=False,
            deflated=True,
        )

    def _stored_sizes(self, opened: OpenedSet) -> Sizes:
        headers = opened.layout.headers
        nodes, *tasks = headers["labels"].shape
        width = headers["features"].shape[1] if "features" in headers else 0
        return Sizes(
            nodes=nodes,
            edges=headers["edges"].shape[0],
            width=width,
            classes=self.published.sizes.classes,
            tasks=tasks[0] if tasks else 1,
            split_rows=sum(map(len, opened.splits.values())),
            staged_bytes=opened.layout.feature_scratch_bytes,
            edge_scratch_bytes=opened.layout.edge_scratch_bytes,
            exact=opened.layout.exact,
            parsed_values=0 if self.published.binary else nodes * width,
            deflated=True,
        )

    def _dataset(self, opened: OpenedSet, workdir: WorkdirView) -> Dataset:
        nodes = opened.layout.headers["labels"].shape[0]
        rows = partial(opened.layout.rows, workdir=workdir)
        pairs = rows("edges", lambda ids: _within(ids, 0, nodes - 1))
        return Dataset(
            nodes=nodes,
            edges=PairEdges(_WithReverses(pairs) if self.published.undirected else pairs),
            features=self.checked_replacement(nodes)
            or rows("features", lambda values: _within(values, -FLOAT16_MAX, FLOAT16_MAX)),
            labels=rows("labels", self._are_classes),
            splits={
                name: MemoryRows(opened.files[self.published.split(name)].name, members)
                for name, members in opened.splits.items()
            },
            description={"name": self.name, "metric": self.published.metric, "evaluator": self.name},
        )

    def _are_classes(self, labels: np.ndarray) -> bool:
        return bool(np.isin(labels[~np.isnan(labels)], np.arange(self.published.sizes.classes)).all())

    def _warn_unless_published(self, opened: OpenedSet) -> None:
        found, published, path = self._stored_sizes(opened), self.published.sizes, opened.path
        if (found.nodes, found.edges) != (published.nodes, published.edges):
            log.warning(
                f"{path} has {found.nodes:,} nodes and {found.edges:,} edges, but the published "
                f"{self.name} has {published.nodes:,} and {published.edges:,}. Scores will not be comparable."
            )
        if self.pickled_split in opened.files:
            log.warning(f"{path} has a split_dict.pt, which is ignored: the CSV splits are used.")


def _within(values: np.ndarray, low: float, high: float) -> bool:
    return bool(low <= values.min().item() and values.max().item() <= high)


class _WithReverses:
    """Each pair followed by its reverse, so that every `graph.direction` sees an undirected graph."""

    def __init__(self, pairs: Rows) -> None:
        self.pairs = pairs
        self.name = pairs.name
        self.identity = pairs.identity | {"reverses": True}
        self.shape: tuple[int, ...] = (2 * pairs.shape[0], 2)
        self.dtype = pairs.dtype

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        stored = self.pairs.batches(start // 2, max(1, size // 2))
        doubled = (pairs[:, [0, 1, 1, 0]].reshape(-1, 2) for pairs in stored)
        return rebatch(from_row(doubled, start % 2), size)
