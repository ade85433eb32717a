"""A fitted candidate: its outputs for a store's rows, and the arrays in which it is saved."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from hopstream.training.candidates.blocks import Block, BlockMatrix, Terms, reader_of
from hopstream.training.candidates.method import Candidate, Method, State, joined, method_of, part_of
from hopstream.training.candidates.part import Part
from hopstream.training.data.matrices import RowFunction, piece_rows, spans
from hopstream.training.data.store import StoredSeries
from hopstream.training.models.spec import Shape


class Member(NamedTuple):
    candidate: Candidate
    terms: list[Terms]  # of each block
    state: State
    points: int = 0  # how far along its method's path it is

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
        return Part(
            self.candidate.blocks, self.terms, method.function(self.state), method.effects(self.state)
        )

    def outputs(self, held: Mapping[str, StoredSeries], shape: Shape, threads: int) -> RowFunction:
        matrix, method = self._bound(held, shape, threads)
        function = method.function(self.state)

        def outputs(rows: np.ndarray) -> np.ndarray:
            pieces = spans(len(rows), piece_rows(2 * matrix.shape[1]))
            return np.concatenate([function(matrix.take(rows[piece])) for piece in pieces], dtype=np.float32)

        return outputs

    def arrays(self) -> dict[str, np.ndarray]:
        fitted = joined({"state": self.state} | dict(enumerate(self.terms)))
        return {
            "candidate": np.array(json.dumps(self.candidate._asdict())),
            "points": np.array(self.points),
            **fitted,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        fields = json.loads(arrays["candidate"].item())
        blocks = [Block(series, tuple(hops), *rest) for series, hops, *rest in fields["blocks"]]
        terms = [part_of(arrays, number) for number in range(len(blocks))]
        candidate = Candidate(**fields | {"blocks": blocks})
        return cls(candidate, terms, part_of(arrays, "state"), int(arrays.get("points", 0)))
