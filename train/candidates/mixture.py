"""A weighted mean of members' calibrated predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hopstream.training.candidates.blocks import Block
from hopstream.training.candidates.member import Member
from hopstream.training.candidates.part import Part
from hopstream.training.data.matrices import RowFunction
from hopstream.training.data.store import StoredSeries
from hopstream.training.models.spec import Shape
from hopstream.training.tasks.task import Calibration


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
        task, mixed = self.shape.task, np.zeros(1, np.float32)
        for (weight, voter), function in zip(self.parts, self._functions, strict=True):
            mixed = mixed + weight * task.expected(voter.calibration(function(rows)))
        return task.outputs_of(mixed)

    def explained_parts(self) -> list[Part]:
        return [
            member.part(self.held, self.shape, self.threads)._replace(weight=weight, calibration=calibration)
            for weight, (member, calibration) in self.parts
        ]
