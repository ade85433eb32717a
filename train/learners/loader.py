"""Batches from tables, with the next window loading while the model uses this one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch

from hopstream.training.data.table import RowTable, Span, TableOrder
from hopstream.training.device import Uploader
from hopstream.training.models.neural import SCORING_ROWS

Item = TypeVar("Item")
Result = TypeVar("Result")


class Minibatch(NamedTuple):
    inputs: tuple[Any, ...]  # the model's arguments
    positions: torch.Tensor  # of the rows in the table
    teacher: torch.Tensor | None = None  # the probabilities that the round before gave them


class Feed(Protocol):
    def training(self, seed: Sequence[int]) -> Iterator[Minibatch]:
        """One epoch, in an order that follows from `seed`."""

    def scoring(self, part: str) -> Iterator[Minibatch]:
        """The rows of a split, in the table's order."""


@dataclass
class Loader:
    """`tables` are the model's arguments; the first is scaled.

    With a `teacher`, training also covers the rows outside the training split that it has an opinion on.
    """

    order: TableOrder
    tables: list[RowTable]
    batch_size: int
    uploader: Uploader
    teacher: RowTable | None = None
    _held: dict[str, list[Minibatch]] = field(default_factory=dict, init=False)

    def training(self, seed: Sequence[int]) -> Iterator[Minibatch]:
        if self.teacher is None and self._size("train") <= self.batch_size:
            return self.scoring("train")  # the order within a batch changes nothing
        rng = np.random.default_rng(seed)
        parts = ["train"] if self.teacher is None else list(self.order.parts)
        return self._batches(self.order.windows(parts, rng), self.batch_size, rng)

    def scoring(self, part: str) -> Iterator[Minibatch]:
        if part in self._held:
            return iter(self._held[part])
        batches = self._batches(self.order.windows([part]), max(self.batch_size, SCORING_ROWS), None)
        if part == "test" or self._size(part) > self.order.window_rows:
            return batches
        self._held[part] = list(batches)
        return iter(self._held[part])

    def _size(self, part: str) -> int:
        start, stop = self.order.parts[part]
        return stop - start

    def _batches(
        self, windows: list[list[Span]], size: int, rng: np.random.Generator | None
    ) -> Iterator[Minibatch]:
        for positions, loaded in ahead(lambda blocks: self._load(blocks, rng), windows):
            values = [self.uploader.finish(table, index == 0) for index, table in enumerate(loaded)]
            rows, positions = len(positions), positions.to(self.uploader.device)
            if rng is not None and rows < 2:  # batch normalisation cannot train on one row
                continue
            count = max(1, min(-(-rows // size), rows // 2))
            for index in range(count):
                cut = slice(index * rows // count, (index + 1) * rows // count)
                inputs = tuple(table[cut] for table in values[: len(self.tables)])
                taught = values[-1][cut] if len(values) > len(inputs) else None
                yield Minibatch(inputs, positions[cut], taught)

    def _load(self, blocks: list[Span], rng: np.random.Generator | None) -> tuple[torch.Tensor, list[Any]]:
        tables = self.tables
        kept: list[Any] = [slice(None)] * len(blocks)
        if rng is not None and self.teacher is not None:
            tables = [*tables, self.teacher]
            kept = [self.teacher.read(*block).any(axis=1) for block in blocks]
        sources = [np.arange(*block)[keep] for block, keep in zip(blocks, kept, strict=True)]
        rows = sum(map(len, sources))
        shuffled = np.arange(rows) if rng is None else rng.permutation(rows)
        places = np.split(shuffled, np.cumsum([len(source) for source in sources[:-1]], dtype=np.int64))
        positions = np.empty(rows, np.int64)
        positions[shuffled] = np.concatenate(sources)
        loaded = []
        for table in tables:
            host = self.uploader.buffer(rows, table.columns, table.dtype)
            target = host.numpy()
            for block, keep, place in zip(blocks, kept, places, strict=True):
                target[place] = table.read(*block)[keep]
            loaded.append(self.uploader.copy(host))
        return torch.from_numpy(positions), loaded


def ahead(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`work` on each item in turn, the next one running on a thread while this result is used."""
    if len(items) <= 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(1, "hopstream-loader") as pool:
        coming = pool.submit(work, items[0])
        for item in items[1:]:
            result = coming.result()
            coming = pool.submit(work, item)
            yield result
        yield coming.result()
