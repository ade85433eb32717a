"""A column that is left out: by request, or because a model could learn nothing from it."""

from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.encoders.values import single_share
from hopstream.stages.sources.formats.tables.table_part import Place

# With fewer cells, those of a category may all differ by chance.
LEAST_CELLS = 20
MOST_REPEATED = 0.1


class SkipEncoder(ColumnEncoder):
    def accepts(self, sample: Sample) -> bool:
        return self.fit(sample)["reason"] is not None

    def fit(self, sample: Sample) -> State:
        if not sample.filled:
            return {"reason": "every cell is empty"}
        if not _is_readable(sample.cells):
            return {"reason": "its cells are neither text nor numbers"}
        return {"reason": "nearly every cell is different" if _is_unique(sample) else None}

    def width(self, state: State) -> int:
        return 0

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        return np.empty((len(cells), 0), np.float32)

    def summary(self, state: State) -> str:
        return state["reason"] or "left out"


def _is_readable(cells: Any) -> bool:
    try:
        cells.cast(pa.string())
    except pa.ArrowException:
        return False
    return True


def _is_unique(sample: Sample) -> bool:
    cells = sample.cells
    if sample.filled < LEAST_CELLS:
        return False
    # A cell's twin is in the sample only as often as any other cell is.
    return (1 - single_share(cells)) * sample.filled / len(cells) < MOST_REPEATED
