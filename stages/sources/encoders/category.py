"""Categories: a column for each frequent value, one for all others, and hashed columns if those are many."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.encoders.hashing import cell_hashes
from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.encoders.values import EMPTY, emptied, folded_text, joined
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.formats.tables.table_part import Place

# Up to FEW_VALUES all get a column. Among more than MOST_VALUES, only those with LEAST_SHARE of the rows do.
FEW_VALUES, MOST_VALUES, LEAST_SHARE = 32, 256, 0.001
# The other values are hashed if they fill this share of the rows: into many columns if they recur often
# enough to learn from, and else into few.
HASHED_SHARE, MANY_BUCKETS, FEW_BUCKETS = 0.05, 256, 32
# Where a column spells "no value" in several ways, only the first of these does. NA may be North America.
EMPTIEST_FIRST = ("", "\\n", "null", "nan", "<na>", "#n/a", "n/a", "na")


class CategoryEncoder(ColumnEncoder):
    """A packed cell is 1 + the position of its column. A hashed one also sets the column of the others."""

    def prepared(self, cells: Any) -> Any:
        return joined(cells)

    def accepts(self, sample: Sample) -> bool:
        return True

    def clues(self, cells: Any, place: Place) -> dict[str, str]:
        if not is_text(cells):
            return {}
        return dict.fromkeys(
            map(str.lower, cells.filter(emptied(cells).is_null()).fill_null("").unique().tolist()), ""
        )

    def settle(self, clues: dict[str, str], saved: Any) -> Any:
        """The words such as NA that are values here."""
        return [word for word in EMPTIEST_FIRST if word in clues][1:] or None

    def fit(self, sample: Sample) -> State:
        counts = Counter(category_names(sample.cells, self.anywhere).to_pylist())
        total, least = counts.total(), 1 if len(counts) <= FEW_VALUES else 2
        if len(counts) > MOST_VALUES:
            least = max(least, round(LEAST_SHARE * total))
        ranked = sorted(counts, key=lambda name: (-counts[name], name))
        frequent = {name for name in ranked[:MOST_VALUES] if counts[name] >= least}
        others = np.array([count for name, count in counts.items() if name not in frequent], int)
        buckets = 0
        if len(others) > FEW_VALUES and others.sum() > HASHED_SHARE * total:
            buckets = MANY_BUCKETS if 2 * others[others > 2].sum() > others.sum() else FEW_BUCKETS
        values = frequent | {*(self.spelling or ())} | ({""} if sample.filled < sample.rows else set())
        return {"values": sorted(values), "buckets": buckets} | (
            {"kept": self.spelling} if self.spelling else {}
        )

    def width(self, state: State) -> int:
        return len(state["values"]) + 1 + state["buckets"]

    def marks(self, state: State) -> dict[str, int]:
        return {"other": len(state["values"])} | ({"empty": 0} if "" in state["values"] else {})

    def packed_width(self, state: State) -> int:
        return 1

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        kept = [word for word in EMPTY if word.lower() in state.get("kept", ())]
        distinct = folded_text(emptied(cells, kept), place).dictionary_encode()
        names, other = category_names(distinct.dictionary, place), len(state["values"])
        columns = pc.index_in(names, pa.array(state["values"], pa.string())).fill_null(other).to_numpy()
        if state["buckets"]:
            columns = np.where(columns == other, other + 1 + cell_hashes(names) % state["buckets"], columns)
        return (1 + columns).astype(np.float32)[distinct.indices.to_numpy(), None]

    def unpack(self, packed: np.ndarray, state: State, out: np.ndarray) -> None:
        rows, other = np.flatnonzero(packed[:, 0]), len(state["values"])
        columns = packed[rows, 0].astype(np.intp) - 1
        out[rows, columns] = out[rows, np.minimum(columns, other)] = 1

    def summary(self, state: State) -> str:
        others = f"the others hashed into {state['buckets']}" if state["buckets"] else "one for others"
        return f"{len(state['values'])} values, {others}"


def category_names(cells: Any, place: Place) -> Any:
    """Each value in one spelling. A spreadsheet turns 02134 into 2134, and pandas turns that into 2134.0."""
    spaced = pc.replace_substring_regex(folded_text(cells, place), r"\s\s+|[\t\r\n]", " ")
    trimmed = pc.replace_substring_regex(pc.utf8_trim_whitespace(spaced), r"(\pL)\.$", r"\1")
    whole = pc.replace_substring_regex(trimmed, r"^(-?)0*(\d+)([.,]00?)?$", r"\1\2")
    return pc.replace_substring_regex(whole, r"^(-?\d+),(\d\d?)$", r"\1.\2")
