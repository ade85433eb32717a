"""The nodes of one type: how many there are, and their ids."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.join.listing import Listing, range_listing

if TYPE_CHECKING:
    from hopstream.stages.sources.join.numbering import Numbering


class ComputedRows:
    """`Rows` that `rows_at` gives for ascending positions."""

    def __init__(
        self, name: str, count: int, rows_at: Callable[[np.ndarray], np.ndarray], identity: Any
    ) -> None:
        self.name, self.rows_at, self.identity, first = name, rows_at, identity, rows_at(np.arange(1))
        self.shape: tuple[int, ...] = (count, *first.shape[1:])
        self.dtype: np.dtype = first.dtype

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        for first in range(start, self.shape[0], size):
            yield self.rows_at(np.arange(first, min(self.shape[0], first + size)))


def counted_ids(first: int, count: int) -> Rows:
    return ComputedRows("the node ids", count, lambda rows: first + rows, {"first_id": first, "ids": count})


@dataclass(frozen=True)
class Nodes:
    count: int
    ids: Rows | None  # None: the numbers from `first_id`
    origin: str  # the file that defines them; this and the rest are for `Numbering`'s messages
    advice: str = ""
    can_grow: bool = True
    first_id: int = 0  # of row 0 of the files that have no ids

    @property
    def identity(self) -> Any:
        """Depends on the ids alone, so that an edited file with the same nodes redoes nothing else."""
        ids = self.ids.identity if self.ids else self.count
        return {"ids": ids, "first_id": self.first_id} if self.first_id else ids

    @property
    def user_ids(self) -> Rows | None:
        """None if the ids are the node numbers."""
        return self.ids or (counted_ids(self.first_id, self.count) if self.first_id else None)

    def row_listing(self, name: str, rows: int) -> Listing:
        """The ids of the rows of a file that has none."""
        return range_listing(name, rows, self.first_id)

    def numbering(self, missing: str, cache: Conversions) -> "Numbering":
        """`missing` is as `source.missing_nodes`."""
        from hopstream.stages.sources.join.numbering import Numbering

        scratch = cache.workdir.scratch
        return Numbering(**vars(self), drop_missing=missing == "drop", scratch=scratch, runtime=cache.runtime)
