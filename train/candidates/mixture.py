"""A weighted mean of members' calibrated predictions, and how far it relies on each series."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hopstream.training.candidates.blocks import Block
from hopstream.training.candidates.member import Member
from hopstream.training.data.matrices import RowFunction
from hopstream.training.data.store import StoredSeries
from hopstream.training.models.spec import Shape
from hopstream.training.tasks.task import Calibration

SHUFFLED_ROWS = 256


class Voter(NamedTuple):
    member: Member
    calibration: Calibration


def is_from_graph(block: Block, held: Mapping[str, StoredSeries]) -> bool:
    """False for a node's own features."""
    series = held[block.series]
    return any(block.hops) or series.info.of != "features" or not series.has_own_columns


@dataclass(frozen=True)
class Mixture:
    """Called with ascending rows of the store that has the series `held`, it gives their outputs."""

    parts: list[tuple[float, Voter]]  # by weight
    held: Mapping[str, StoredSeries]
    shape: Shape
    threads: int

    @property
    def series(self) -> list[str]:
        return sorted({name for _, voter in self.parts for name in voter.member.series})

    @cached_property
    def _functions(self) -> list[RowFunction]:
        return [voter.member.outputs(self.held, self.shape, self.threads) for _, voter in self.parts]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._mixed(function(rows) for function in self._functions)

    def shuffled(self, rows: np.ndarray) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """For pieces of `rows`: by series, the outputs when its share of the graph goes to other nodes."""
        bound = [voter.member.bound(self.held, self.shape, self.threads) for _, voter in self.parts]
        count, names, random = -(-len(rows) // SHUFFLED_ROWS), self.series, np.random.default_rng(0)

        def variants(number: int, piece: np.ndarray, order: np.ndarray) -> np.ndarray:
            (matrix, function), blocks = bound[number], self.parts[number][1].member.candidate.blocks
            series = [block.series * is_from_graph(block, self.held) for block in blocks]
            owners, inputs = np.repeat(series, matrix.widths), matrix.take(piece)
            plain, others = function(inputs), inputs[order]
            masks = (owners == name for name in names)
            outputs = [function(np.where(mask, others, inputs)) if mask.any() else plain for mask in masks]
            return np.concatenate(outputs)

        # Each piece spans all the rows, since neighbouring rows may be of one class.
        for place in (slice(first, None, count) for first in range(count)):
            order = random.permutation(len(piece := rows[place]))
            mixed = self._mixed(variants(number, piece, order) for number in range(len(bound)))
            yield place, dict(zip(names, np.split(mixed, len(names)), strict=True))

    def _mixed(self, outputs: Iterator[np.ndarray]) -> np.ndarray:
        task, mixed = self.shape.task, np.zeros(1, np.float32)
        for (weight, voter), each in zip(self.parts, outputs, strict=True):
            mixed = mixed + weight * task.expected(voter.calibration(each))
        return task.outputs_of(mixed)
