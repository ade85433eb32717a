"""Sets of nodes, and arrays cut down to them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.storage.column_groups import HopRows
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView


@dataclass(frozen=True)
class Selection:
    recipe: Any
    flags: RowArray  # (node,) uint8

    @classmethod
    def find(cls, recipe: Any, workdir: WorkdirView) -> "Selection | None":
        artefact = workdir.find("selection", recipe)
        return cls(recipe, RowArray(artefact.path)) if artefact else None

    @classmethod
    def reuse(cls, recipe: Any, workdir: Workdir) -> "Selection | None":
        """As `find`, but a damaged one counts as missing, and the run keeps it."""
        return cls.find(recipe, workdir) if workdir.artefact("selection", recipe).finished else None

    @classmethod
    def save(cls, recipe: Any, mask: np.ndarray, workdir: Workdir, **facts: int) -> "Selection":
        flags = RowArray.create(workdir.artefact("selection", recipe).path, mask.shape, np.uint8)
        flags.fill([mask.view(np.uint8)])
        flags.seal({"count": int(np.count_nonzero(mask)), **facts})
        return cls(recipe, flags)

    @property
    def count(self) -> int:
        return self.flags.info["count"]

    def mask(self) -> np.ndarray:
        return self.flags.read_rows().view(np.bool_)


class Ranks:
    """Numbers the nodes of a mask from 0, in order, in five bits a node."""

    def __init__(self, mask: np.ndarray) -> None:
        self._bytes = np.packbits(mask, bitorder="little")
        self._through = np.cumsum(np.bitwise_count(self._bytes), dtype=np.uint32)

    def of(self, nodes: np.ndarray) -> np.ndarray:
        places, bits = nodes >> 3, (nodes & 7).astype(np.uint8)
        return self._through[places] - np.bitwise_count(self._bytes[places] >> bits)


def selected_batches(
    array: HopRows, mask: np.ndarray, held: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """The rows where `mask` is true. Chunks without such a row are not read, and none if all are `held`."""
    for chunk in range(array.chunks):
        start, stop = array.chunk_rows(chunk)
        if mask[start:stop].any():
            yield (array.read_chunk(chunk) if held is None else held[start:stop])[mask[start:stop]]


def filtered(batches: Iterable[np.ndarray], mask: np.ndarray | None) -> Iterator[np.ndarray]:
    """The rows of `batches` where `mask`, which covers all of them, is true. None keeps every row."""
    start = 0
    for batch in batches:
        yield batch if mask is None else batch[mask[start : start + len(batch)]]
        start += len(batch)
