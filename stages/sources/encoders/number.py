"""Numbers, amounts of money, percentages, measures, durations and booleans."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.encoders.scaling import fit_scale, scaled, usual_values, with_marker
from hopstream.stages.sources.encoders.values import mostly, single_share
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.values.amounts import (
    amount_clues,
    amount_style,
    are_amounts,
    measure_units,
    read_amounts,
)
from hopstream.stages.sources.formats.values.shapes import are_empty

# Names of columns whose digits are codes, with or without their leading zeros.
CODE_NAME = re.compile(r"(?i:(^|[\W_])(zip|plz|(zip|post|postal)[\W_]?code)$|[\W_]id$)|[a-z]I[dD]$")
# A tail is heavy if the 99th percentile is this many medians. It is 6.6 for an exponential distribution.
HEAVY = 8
# A step of a scale of whole numbers: 5+, <1, 3-5, 5 or more.
RANGE = (
    r"(?i)^\d+ ?(\+|(-|–|to) ?\d+|(or |and )?(more|less|fewer|over|under|above|up))$"
    r"|^([<>≤≥]=?|over|under|more than|less than) ?\d+$"
)
# So many different values are a scale or codes; more are amounts.
FEW_STEPS, MOST_STEPS = 12, 100


class NumberEncoder(ColumnEncoder):
    def prepared(self, cells: Any) -> Any:
        """A time of day is read from its text, as a duration."""
        return cells.cast(pa.string()) if pa.types.is_time(cells.type) else super().prepared(cells)

    def accepts(self, sample: Sample) -> bool:
        cells = sample.cells
        is_code = self.is_declared_category or CODE_NAME.search(self.name)
        if pa.types.is_nested(cells.type) or (is_code and not _are_flags(cells)):
            return False
        if is_text(cells):
            cells = cells.filter(~are_empty(cells))
            if _are_measures(cells):
                return True
            if _are_padded_codes(cells) or _are_steps_or_codes(cells):
                return False
        return _are_flags(cells) or mostly(cells, are_amounts)

    def clues(self, cells: Any, place: Place) -> dict[str, str]:
        return amount_clues(cells, place, measures=True)

    def settle(self, clues: dict[str, str], saved: Any) -> Any:
        return amount_style(clues, self.table, saved) if self.table else None

    def _read(self, cells: Any, place: Place) -> np.ndarray:
        return read_amounts(cells, self.spelling and self.spelling["decimal"], place)

    def fit(self, sample: Sample) -> State:
        values = self._read(sample.cells, self.anywhere)
        known = usual_values(values)
        state = {
            "marks_empty": sample.filled < sample.rows or bool(np.isnan(values).any()),
            "knee": _knee(known),
        }
        if np.isin(known, (0, 1)).all():
            return state | {"centre": 0.0, "scale": 1.0}
        return state | fit_scale(_tamed(known, state))

    def width(self, state: State) -> int:
        return 1 + state["marks_empty"]

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        return with_marker([scaled(_tamed(self._read(cells, place), state), state)], state)

    def summary(self, state: State) -> str:
        unchanged = (state["centre"], state["scale"]) == (0, 1)
        how = "log scale" if state["knee"] else "as it is" if unchanged else "standardised"
        return how + ", empty cells marked" * state["marks_empty"]


def _are_flags(cells: Any) -> bool:
    if not is_text(cells):
        return pa.types.is_boolean(cells.type)
    return bool(pc.all(pc.is_in(pc.utf8_lower(cells), pa.array([*words.TRUE, *words.FALSE]))).as_py())


def _are_padded_codes(cells: Any) -> bool:
    """Such as 02134 or +442079460000. An amount with a fraction is no code, however it is padded."""
    padded, fraction = (
        pc.any(pc.match_substring_regex(cells, each)) for each in (r"^0\d+$|^\+\d{9,}$", r"\d[.,]\d")
    )
    return bool(padded.as_py() and not fraction.as_py())


def _are_steps_or_codes(cells: Any) -> bool:
    """Whole numbers beside values that are no slips: `5+` or `more` on a scale, or codes such as 12B."""
    others = cells.filter(~are_amounts(cells))
    whole = pc.sum(pc.match_substring_regex(cells, r"^-?\d+$")).as_py()
    if not (whole and len(others)) or whole + len(others) < len(cells):
        return False
    steps, recur = len(cells.unique()), single_share(cells) < 0.5
    if pc.all(pc.match_substring_regex(others, RANGE)).as_py():
        return steps <= FEW_STEPS or (steps <= MOST_STEPS and recur)
    if steps <= FEW_STEPS:
        small = not pc.any(pc.match_substring_regex(cells, r"^-?\d{3}")).as_py()
        return small and not single_share(others) and len(others) > 0.01 * len(cells)
    codes = others.filter(pc.match_substring_regex(others, r"\pL.*\d|\d\pL$"))
    return len(codes) > 0.05 * len(cells) and len(codes.unique()) > FEW_STEPS and "" in measure_units(codes)


def _are_measures(cells: Any) -> bool:
    """All in one unit. Many different measures beside a stray word count too, so that the word is refused."""
    units = measure_units(cells)
    measured = units != ""
    if len(set(units[measured])) != 1:
        return False
    zeros = pc.equal(cells, "0").to_numpy(zero_copy_only=False)
    return bool((measured | zeros).all() or (measured.mean() > 0.9 and len(cells.unique()) > 2 * FEW_STEPS))


def _knee(values: np.ndarray) -> float | None:
    """The size above which a heavy-tailed column is put on a log scale; None for any other column."""
    sizes = abs(values[values != 0])
    if not len(sizes):
        return None
    small, median, large = np.quantile(sizes, (0.05, 0.5, 0.99), method="lower")
    if large < HEAVY * median:
        return None
    # A low knee would split a column of both signs into two clusters.
    return float(median if 0.1 < (values < 0).sum() / len(sizes) < 0.9 else small)


def _tamed(values: np.ndarray, state: State) -> np.ndarray:
    return np.arcsinh(values / state["knee"]) if state["knee"] else values
