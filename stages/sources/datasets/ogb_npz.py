"""The arrays in OGB's deflated .npz files, streamed in whichever memory order they were saved."""

import itertools
import logging
import math
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from hopstream.stages.sources.datasets import zipstream
from hopstream.stages.sources.datasets.ogb_files import ArrayHeader, Member
from hopstream.stages.sources.datasets.ogb_reads import REMEDY, BatchTest, CheckedRows, check_crc_on_error
from hopstream.stages.sources.datasets.ogb_sets import OgbSet
from hopstream.stages.sources.formats.arrays.npy import spooled_batches, streamed_batches
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import MIB, show_bytes
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

STATE_KEY = "archive_headers"
KEYS = {"edges": "edge_index", "features": "node_feat", "labels": "node_label"}
# The most that is inflated in search of a header while planning, which must be quick.
HEADER_SEARCH_BYTES = 64 * MIB
# Inflating more than this without progress gets a message.
NOTICEABLE_BYTES = 512 * MIB
SPOOLED_ID = np.dtype(np.uint32)
SPOOL_ROWS = 1 << 17


class NpzLayout:
    """As `CsvLayout`. In a zip, an array's header can lie behind gigabytes of another array."""

    def __init__(self, members: dict[str, Member], published: OgbSet) -> None:
        self.members, self._published, self._data = members, published, members["edges"]
        self._data_keys = [KEYS[part] for part in members if part != "labels"]
        self._found: dict[str, ArrayHeader] = {}
        self._read_headers(members["labels"], [KEYS["labels"]], math.inf)
        self._read_headers(self._data, self._data_keys, HEADER_SEARCH_BYTES)

    @property
    def exact(self) -> bool:
        return all(key in self._found for key in self._data_keys)

    @property
    def nodes(self) -> int:
        return self._found[KEYS["labels"]].shape[0]

    @property
    def headers(self) -> dict[str, ArrayHeader]:
        headers = {part: self.stored(part) for part in self.members}
        return headers | {"edges": headers["edges"]._replace(shape=headers["edges"].shape[::-1])}

    @property
    def edge_scratch_bytes(self) -> int:
        edges = self.stored("edges")
        return 0 if edges.fortran else edges.shape[1] * SPOOLED_ID.itemsize

    @property
    def feature_scratch_bytes(self) -> int:
        features = self.stored("features")
        return features.bytes if features.fortran else 0

    def resolve_headers(self, workdir: WorkdirView, search: bool) -> bool:
        """Whether the headers are known or can be assumed. With `search`, reads until they are."""
        remembered = workdir.recall(STATE_KEY, self._data.content_stamp()) or {}
        self._found |= {key: ArrayHeader(tuple(shape), *rest) for key, (shape, *rest) in remembered.items()}
        self._check()
        ratio = self._data.size / self._published.archive_bytes
        if self.exact or (self.nodes == self._published.sizes.nodes and 0.9 < ratio < 1.1):
            return True
        if search:
            log.info("Reading ahead in %s for the shapes of its arrays", self._data.name)
            self._read_headers(self._data, self._data_keys, math.inf)
            self.remember({key: self._found[key] for key in self._data_keys}, workdir)
        return search

    def rows(self, part: str, is_valid: BatchTest, workdir: WorkdirView) -> CheckedRows:
        return NpzRows(self, part, is_valid, workdir)

    def stored(self, part: str) -> ArrayHeader:
        """The header, or else the one that the published sizes suggest."""
        sizes = self._published.sizes
        assumed = {
            "edge_index": ArrayHeader((2, sizes.edges * self.nodes // sizes.nodes), False, "<i8"),
            "node_feat": ArrayHeader((self.nodes, sizes.width), False, "<f4"),
        }
        return (assumed | self._found)[KEYS[part]]

    def remember(self, headers: dict[str, ArrayHeader], workdir: WorkdirView) -> None:
        contents = self._data.content_stamp()
        workdir.remember(STATE_KEY, contents, (workdir.recall(STATE_KEY, contents) or {}) | headers)

    def _read_headers(self, member: Member, keys: list[str], search_bytes: float) -> None:
        with check_crc_on_error(itertools.chain.from_iterable(map(member.array_pieces, keys))):
            self._found |= member.headers(keys, search_bytes)
            self._check()

    def _check(self) -> None:
        for part, member in self.members.items():
            shape, _, dtype = self.stored(part)
            kinds = "iu" if part == "edges" else "iufb"
            ranks = (1, 2) if part == "labels" else (2,)
            if len(shape) not in ranks or np.dtype(dtype).kind not in kinds:
                problem = f"cannot be {part}"
            elif shape[0] != (2 if part == "edges" else self.nodes):
                problem = "should have two rows" if part == "edges" else f"there are {self.nodes:,} labels"
            else:
                continue
            found = f"{KEYS[part]} of {member.name} is {shape} of {np.dtype(dtype)}"
            raise InputError(f"{found}, but {problem}. {REMEDY}")


class NpzRows(CheckedRows):
    """The edges are the columns of a (2, edges) array."""

    def __init__(self, layout: NpzLayout, part: str, is_valid: BatchTest, workdir: WorkdirView) -> None:
        super().__init__(layout.members[part], part, layout.headers[part], is_valid, workdir)
        self._layout, self._part, self._expected = layout, part, layout.stored(part)
        self.name = f"{KEYS[part]} of {self.name}"

    def _contents(self) -> Iterator[bytes]:
        return self._member.array_pieces(KEYS[self._part])

    def _unchecked_batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        are_edges = self._part == "edges"
        file = zipstream.as_file(self._member.array_pieces(KEYS[self._part], last=not are_edges))
        header = self._header_as_planned(file)
        dtype = np.dtype(header.dtype)
        if (skipped := header.bytes * start // max(1, self.shape[0])) > NOTICEABLE_BYTES:
            log.info("Passing over the %s of %s that is already done", show_bytes(skipped), self.name)
        with zipstream.as_archive_error(self.name):
            if are_edges and not header.fortran:
                yield from self._joined_halves(file, dtype, start, size)
            elif header.fortran and not are_edges:
                yield from spooled_batches(file, self, dtype, self._workdir.scratch, start, size)
            else:
                yield from streamed_batches(file, self.shape, dtype, start, size)
        zipstream.drain(zipstream.pieces_of(file))

    def _header_as_planned(self, file: IO[bytes]) -> ArrayHeader:
        header, expected = ArrayHeader.read(file, self.name), self._expected
        if (header.shape, header.dtype) != (expected.shape, expected.dtype):
            self._layout.remember({KEYS[self._part]: header}, self._workdir)
            raise InputError(
                f"{self.name} is {header.shape} of {np.dtype(header.dtype)}, but the run was planned for "
                f"{expected.shape} of {np.dtype(expected.dtype)}. Run again to plan for it."
            )
        return header

    def _joined_halves(self, file: IO[bytes], dtype: np.dtype, start: int, size: int) -> Iterator[np.ndarray]:
        """In C order all sources come before the first target, so they are spooled to disk, in 32 bits."""
        half, nodes = self.shape[:1], self._layout.nodes
        if self._expected.bytes > NOTICEABLE_BYTES:
            log.info("Reading the sources of %s, which come before all the targets", self.name)
        durable.make_folder(self._workdir.scratch)
        with tempfile.TemporaryFile(dir=self._workdir.scratch) as spool:
            for sources in streamed_batches(file, half, dtype, start, SPOOL_ROWS):
                if (outside := sources[(sources < 0) | (sources >= nodes)]).size:
                    raise InputError(
                        f"{self.name} names node {outside[0]}, but the nodes are 0 to {nodes - 1:,}. {REMEDY}"
                    )
                spool.write(sources.astype(SPOOLED_ID).data)
            spool.seek(0)
            for targets in streamed_batches(file, half, dtype, start, size):
                pairs = np.empty((len(targets), 2), np.int64, order="F")
                pairs[:, 0] = np.frombuffer(spool.read(len(targets) * SPOOLED_ID.itemsize), SPOOLED_ID)
                pairs[:, 1] = targets
                yield pairs
