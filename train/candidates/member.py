"""A fitted candidate: its outputs for a store's rows, and the arrays in which it is saved."""

import json
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from hopstream.training.candidates.blocks import Block, BlockMatrix, Terms, reader_of
from hopstream.training.candidates.method import Candidate, Method, State, joined, method_of, part_of
from hopstream.training.candidates.part import UNCALIBRATED, Part
from hopstream.training.data.matrices import RowFunction, in_pieces, piece_rows
from hopstream.training.data.store import StoredSeries
from hopstream.training.models.spec import Shape
from hopstream.training.tasks.task import Calibration


class Member(NamedTuple):
    candidate: Candidate
    terms: list[Terms]  # of each block
    state: State
    points: int = 0  # how far along its method's path it is
    calibration: Calibration | None = None  # in a mixture

    @property
    def series(self) -> set[str]:
        return {block.series for block in self.candidate.blocks}

    def _bound(
        self, held: Mapping[str, StoredSeries], shape: Shape, threads: int
    ) -> tuple[BlockMatrix, Method]:
        """Its inputs in a store, and its method for them."""
        readers = [reader_of(block, held, shape.task) for block in self.candidate.blocks]
        matrix = BlockMatrix(readers, self.terms)
        return matrix, method_of(self.candidate, matrix.widths, shape.task, shape.classes, threads)

    def part(self, held: Mapping[str, StoredSeries], shape: Shape, threads: int) -> Part:
        _, method = self._bound(held, shape, threads)
        function, effects = method.function(self.state), method.effects(self.state)
        return Part(self.candidate.blocks, self.terms, function, effects, 1, self.calibration or UNCALIBRATED)

    def outputs(self, held: Mapping[str, StoredSeries], shape: Shape, threads: int) -> RowFunction:
        matrix, method = self._bound(held, shape, threads)
        function = method.function(self.state)

        def outputs(rows: np.ndarray) -> np.ndarray:
            values = function(matrix.take(rows)).astype(np.float32, copy=False)
            return self.calibration(values) if self.calibration else values

        return partial(in_pieces, outputs, size=piece_rows(2 * matrix.shape[1]))

    def arrays(self) -> dict[str, np.ndarray]:
        fitted = joined({"state": self.state} | dict(enumerate(self.terms)))
        about = {"candidate": np.array(json.dumps(self.candidate._asdict())), "points": np.array(self.points)}
        return about | fitted | (self.calibration._asdict() if self.calibration else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        fields = json.loads(arrays["candidate"].item())
        blocks = [Block(series, tuple(hops), *rest) for series, hops, *rest in fields["blocks"]]
        terms = [part_of(arrays, number) for number in range(len(blocks))]
        candidate = Candidate(**fields | {"blocks": blocks})
        calibration = Calibration(arrays["scale"], arrays["bias"]) if "scale" in arrays else None
        return cls(candidate, terms, part_of(arrays, "state"), int(arrays.get("points", 0)), calibration)
