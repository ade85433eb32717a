"""Dates and times: the distance from a reference date, and the place in the year, the week and the day."""

from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.encoders.scaling import fit_scale, scaled, usual_values, with_marker
from hopstream.stages.sources.encoders.values import mostly
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.values.dates import are_dates, date_clues, date_order, read_dates
from hopstream.stages.sources.formats.values.shapes import are_empty
from hopstream.stages.timeline import DAY

# For each cycle: its length, the step that times are rounded down to (both in seconds), and how many
# harmonics it gets. Three tell all the days of the week apart.
CYCLES = {"year": (365.2425 * DAY, DAY, 2), "week": (7 * DAY, DAY, 3), "day": (DAY, 1, 2)}


class DateEncoder(ColumnEncoder):
    def accepts(self, sample: Sample) -> bool:
        cells = sample.cells
        return not pa.types.is_nested(cells.type) and mostly(cells.filter(~are_empty(cells)), are_dates)

    def clues(self, cells: Any, place: Place) -> dict[str, str]:
        return date_clues(cells, place)

    def settle(self, clues: dict[str, str], saved: Any) -> Any:
        return date_order(clues, self.file.dates, f"{self.file.setting}.dates", saved)

    def fit(self, sample: Sample) -> State:
        """The reference date is `centre`, in seconds since 1970."""
        seconds = read_dates(sample.cells, self.spelling, self.anywhere)
        known = usual_values(seconds)
        cycles = [
            name for name, (length, step, _) in CYCLES.items() if len(set(known // step * step % length)) > 1
        ]
        marks_empty = sample.filled < sample.rows or bool(np.isnan(seconds).any())
        return {"cycles": cycles, "marks_empty": marks_empty} | fit_scale(known)

    def width(self, state: State) -> int:
        return 1 + sum(2 * CYCLES[name][2] for name in state["cycles"]) + state["marks_empty"]

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        seconds = read_dates(cells, self.spelling, place)
        columns = [scaled(seconds, state)]
        for length, step, harmonics in map(CYCLES.__getitem__, state["cycles"]):
            angle = np.floor(seconds / step) * step % length * (2 * np.pi / length)
            # Each cycle adds as much to the distance between rows as one standardised number does.
            columns += [
                wave(k * angle) / harmonics**0.5 for k in range(1, harmonics + 1) for wave in (np.sin, np.cos)
            ]
        return with_marker(columns, state)

    def summary(self, state: State) -> str:
        reference = np.datetime64(round(state["centre"] / DAY), "D")
        cycles = f", cycles: {', '.join(state['cycles'])}" if state["cycles"] else ""
        return f"time from {reference}{cycles}" + ", empty cells marked" * state["marks_empty"]
