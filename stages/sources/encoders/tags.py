"""Several tags in a cell, such as `folk|jazz` or a list: a column for each frequent tag, in any order."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.encoders.category import CategoryEncoder
from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.encoders.values import are_word_lists, emptied, plain_cells, single_share
from hopstream.stages.sources.formats.tables.cells import as_text, is_text
from hopstream.stages.sources.formats.tables.table_part import Place

SEPARATORS = "|;,"
# A list as Python, JSON or PostgreSQL writes it.
BRACKETED = r"^(\[.*\]|\{[^:]*\})$"
# Tags recur and are short. Beside a comma or a semicolon, this share of those that begin a cell must also
# stand later in another, as the town of `Austin, TX` never does.
MOST_SINGLE_SHARE, MOST_CHARACTERS, LEAST_MOVING_SHARE = 0.5, 30, 0.4


class TagsEncoder(ColumnEncoder):
    """Each tag is encoded as a category's value, and a cell sets the columns of all its tags."""

    @property
    def _category(self) -> CategoryEncoder:
        return CategoryEncoder(self.name, self.file, self.table)

    def prepared(self, cells: Any) -> Any:
        return emptied(cells)

    def accepts(self, sample: Sample) -> bool:
        cells = sample.cells
        if not (len(cells) and (is_text(cells) or _are_plain_lists(cells))):
            return False
        separator = _separator(cells)
        rows, tags = _tags(cells, separator or SEPARATORS, self.anywhere)
        if not len(tags) or single_share(tags) > MOST_SINGLE_SHARE:
            return False
        if _are_lists(cells):
            return True
        later = np.diff(rows, prepend=-1) == 0
        if not later.any() or pc.mean(pc.utf8_length(tags)).as_py() > MOST_CHARACTERS:
            return False
        leading = tags.filter(np.roll(later, -1) & ~later).unique()
        moving = pc.mean(pc.is_in(leading, tags.filter(later))).as_py()
        return separator == "|" or moving >= LEAST_MOVING_SHARE

    def fit(self, sample: Sample) -> State:
        """New data may use any separator that is in no tag."""
        _, tags = _tags(sample.cells, _separator(sample.cells) or SEPARATORS, self.anywhere)
        state = self._category.fit(Sample(tags, len(tags), len(tags)))
        unused = (mark for mark in SEPARATORS if not pc.any(pc.match_substring(tags, mark)).as_py())
        return state | {"separators": "".join(unused) or SEPARATORS[0]}

    def width(self, state: State) -> int:
        return self._category.width(state)

    def marks(self, state: State) -> dict[str, int]:
        return self._category.marks(state)

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        out = np.zeros((len(cells), self.width(state)), np.float32)
        rows, tags = _tags(cells, state["separators"], place)
        columns = self._category.transform(tags, state, place)[:, 0].astype(np.intp) - 1
        out[rows, columns] = out[rows, np.minimum(columns, len(state["values"]))] = 1
        return out

    def summary(self, state: State) -> str:
        return self._category.summary(state).replace("values", "tags")


def _are_plain_lists(cells: Any) -> bool:
    return are_word_lists(cells) or pa.types.is_integer(getattr(cells.type, "value_type", pa.null()))


def _are_lists(cells: Any) -> bool:
    return not is_text(cells) or pc.all(pc.match_substring_regex(cells, BRACKETED)).as_py()


def _separator(cells: Any) -> str | None:
    """The first that a twentieth of the cells hold, or else any."""
    if not (len(cells) and is_text(cells)):
        return None
    shares = {mark: pc.mean(pc.match_substring(cells, mark)).as_py() for mark in SEPARATORS}
    return next((mark for least in (0.05, 0) for mark in SEPARATORS if shares[mark] > least), None)


def _tags(cells: Any, separators: str, place: Place) -> tuple[np.ndarray, Any]:
    """The row of every tag, in order, and its text."""
    if not hasattr(cells.type, "value_type"):
        text = as_text(cells, place)
        inner = pc.if_else(pc.match_substring_regex(text, BRACKETED), pc.utf8_trim(text, "[]{}"), text)
        cells = pc.if_else(
            pc.match_substring_regex(text, r"""^\[\s*['"]"""),
            pc.split_pattern_regex(pc.utf8_trim(inner, "'\" "), r"""['"]\s*,?\s*['"]"""),
            pc.split_pattern_regex(inner, f"[{separators}]"),
        )
    tags = emptied(plain_cells(pc.utf8_trim(as_text(cells.flatten(), place), ' "')))
    rows = np.repeat(np.arange(len(cells)), pc.list_value_length(cells).fill_null(0).to_numpy())
    return rows[tags.is_valid().to_numpy(zero_copy_only=False)], tags.drop_null()
