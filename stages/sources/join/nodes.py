"""The nodes of one type: how many there are, and their ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.join.blocks import Conversions

if TYPE_CHECKING:
    from hopstream.stages.sources.join.listing import Listing
    from hopstream.stages.sources.join.numbering import Numbering


class CountedIds:
    """The ids `first`, `first` + 1, ... as `Rows`."""

    def __init__(self, first: int, count: int) -> None:
        self.name, self.first, self.identity = "the node ids", first, {"first_id": first, "ids": count}
        self.shape: tuple[int, ...] = (count,)
        self.dtype: np.dtype = np.dtype(np.int64)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        for row in range(start, self.shape[0], size):
            yield self.first + np.arange(row, min(self.shape[0], row + size))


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
        """As `Dataset.node_ids`."""
        return self.ids or (CountedIds(self.first_id, self.count) if self.first_id else None)

    def row_listing(self, name: str, rows: int) -> "Listing":
        """The ids of the rows of a file that has none."""
        from hopstream.stages.sources.join.listing import range_listing

        return range_listing(name, rows, self.first_id)

    def numbering(self, missing: str, cache: Conversions) -> "Numbering":
        """`missing` is as `source.missing_nodes`."""
        from hopstream.stages.sources.join.numbering import Numbering

        scratch = cache.workdir.scratch
        return Numbering(**vars(self), drop_missing=missing == "drop", scratch=scratch, runtime=cache.runtime)
