"""OGB's two layouts, gzipped CSV and .npz, as three arrays: edges, features and labels."""

import logging
import math
from functools import partial

import numpy as np

from hopstream.stages.sources.datasets import zipstream
from hopstream.stages.sources.datasets.ogb_csv import REMEDY, CsvMember
from hopstream.stages.sources.datasets.ogb_files import ArrayHeader, OgbFiles
from hopstream.stages.sources.datasets.ogb_npz import SPOOLED_ID, NpzArray
from hopstream.stages.sources.datasets.ogb_reads import MemberReader, check_crc_on_error
from hopstream.stages.sources.datasets.ogb_sets import OgbSet
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

STATE_KEY = "archive_headers"
# The most that is inflated in search of a header while planning, which must be quick.
HEADER_SEARCH_BYTES = 64 * MIB
KEYS = {"edges": "edge_index", "features": "node_feat", "labels": "node_label"}


class CsvLayout:
    """`members` and `headers` have the keys edges, labels and perhaps features. Edges are (edges, 2)."""

    exact = True
    edge_scratch_bytes = 0
    feature_scratch_bytes = 0

    def __init__(self, files: OgbFiles, published: OgbSet, members: dict[str, str]) -> None:
        self._csv = {part: CsvMember(files, member) for part, member in members.items()}
        node_count, edge_count = (CsvMember(files, member) for member in published.counts)
        nodes = node_count.count(published.node_type)
        self.headers = {
            part: ArrayHeader((nodes, csv.width()), False, "f4") for part, csv in self._csv.items()
        }
        self.headers["edges"] = ArrayHeader((edge_count.count(), 2), False, "i8")

    def resolve_headers(self, workdir: WorkdirView, search: bool) -> bool:
        return True

    def reader(self, part: str, workdir: WorkdirView) -> MemberReader:
        csv, header = self._csv[part], self.headers[part]
        batches = partial(csv.batches, header.shape, header.dtype)
        return MemberReader(csv.name, csv.files, csv.member, header, batches, csv.verify)


class NpzLayout:
    """As `CsvLayout`. In a zip, an array's header can lie behind gigabytes of another array."""

    def __init__(self, files: OgbFiles, published: OgbSet, members: dict[str, str]) -> None:
        self._files, self._published, self._members = files, published, members
        self._data = members["edges"]
        self._data_keys = [KEYS[part] for part in members if part != "labels"]
        self._found: dict[str, ArrayHeader] = {}
        self._read_headers(members["labels"], [KEYS["labels"]], math.inf)
        self._read_headers(self._data, self._data_keys, HEADER_SEARCH_BYTES)

    @property
    def exact(self) -> bool:
        return all(key in self._found for key in self._data_keys)

    @property
    def headers(self) -> dict[str, ArrayHeader]:
        headers = {part: self._stored(part) for part in self._members}
        return headers | {"edges": headers["edges"]._replace(shape=headers["edges"].shape[::-1])}

    @property
    def edge_scratch_bytes(self) -> int:
        edges = self._stored("edges")
        return 0 if edges.fortran else edges.shape[1] * SPOOLED_ID.itemsize

    @property
    def feature_scratch_bytes(self) -> int:
        features = self._stored("features")
        return features.bytes if features.fortran else 0

    def resolve_headers(self, workdir: WorkdirView, search: bool) -> bool:
        """Whether the headers are known or can be assumed. With `search`, reads until they are."""
        remembered = workdir.recall(STATE_KEY, self._files.content_stamp(self._data)) or {}
        self._found |= {key: ArrayHeader(tuple(shape), *rest) for key, (shape, *rest) in remembered.items()}
        self._check()
        if self.exact or self._is_published_size():
            return True
        if search:
            log.info("Reading ahead in %s for the shapes of its arrays", self._files.name(self._data))
            self._read_headers(self._data, self._data_keys, math.inf)
            for key in self._data_keys:
                self._remember(workdir, key, self._found[key])
        return search

    def reader(self, part: str, workdir: WorkdirView) -> MemberReader:
        member, remember = self._members[part], partial(self._remember, workdir)
        array = NpzArray(self._files, member, KEYS[part], self._stored(part), workdir.scratch, remember)
        batches = partial(array.pairs, self._nodes) if part == "edges" else array.rows
        return MemberReader(array.name, self._files, member, self.headers[part], batches, array.verify)

    @property
    def _nodes(self) -> int:
        return self._found[KEYS["labels"]].shape[0]

    def _stored(self, part: str) -> ArrayHeader:
        sizes = self._published.sizes
        assumed = {
            "edge_index": ArrayHeader((2, sizes.edges * self._nodes // sizes.nodes), False, "<i8"),
            "node_feat": ArrayHeader((self._nodes, sizes.width), False, "<f4"),
        }
        return (assumed | self._found)[KEYS[part]]

    def _is_published_size(self) -> bool:
        ratio = self._files.size(self._data) / self._published.archive_bytes
        return self._nodes == self._published.sizes.nodes and 0.9 < ratio < 1.1

    def _remember(self, workdir: WorkdirView, key: str, header: ArrayHeader) -> None:
        contents = self._files.content_stamp(self._data)
        workdir.remember(STATE_KEY, contents, (workdir.recall(STATE_KEY, contents) or {}) | {key: header})

    def _read_headers(self, member: str, keys: list[str], search_bytes: float) -> None:
        def verify() -> None:
            for key in keys:
                zipstream.drain(self._files.array_pieces(member, key))

        with check_crc_on_error(verify):
            self._found |= self._files.headers(member, keys, search_bytes)
            self._check()

    def _check(self) -> None:
        for part, member in self._members.items():
            shape, _, dtype = self._stored(part)
            kinds = "iu" if part == "edges" else "iufb"
            ranks = (1, 2) if part == "labels" else (2,)
            if len(shape) not in ranks or np.dtype(dtype).kind not in kinds:
                problem = f"cannot be {part}"
            elif shape[0] != (2 if part == "edges" else self._nodes):
                problem = "should have two rows" if part == "edges" else f"there are {self._nodes:,} labels"
            else:
                continue
            found = f"{KEYS[part]} of {self._files.name(member)} is {shape} of {np.dtype(dtype)}"
            raise InputError(f"{found}, but {problem}. {REMEDY}")
