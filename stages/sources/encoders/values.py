"""Brings cells to one form, so that the way a table was saved does not change its encoding."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.values.dates import PER_SECOND
from hopstream.storage.errors import InputError

EMPTY = sorted({case(word) for word in words.MISSING for case in (str, str.upper, str.title)} | {"NaN"})


def plain_cells(cells: Any) -> Any:
    """A column with its text trimmed, durations in seconds, and null for a blank cell."""
    if are_word_lists(cells):
        cells = cells.cast(pa.list_(pa.string()))
        return pc.if_else(pc.equal(pc.list_value_length(cells), 0), None, cells)
    if is_text(cells) or pa.types.is_null(cells.type):
        cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
        return pc.if_else(pc.equal(cells, ""), None, cells)
    if pa.types.is_duration(cells.type):
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), PER_SECOND[cells.type.unit])
    if pa.types.is_floating(cells.type):
        return pa.array(cells.to_numpy(zero_copy_only=False).astype(np.float64), from_pandas=True)
    return cells


def are_word_lists(cells: Any) -> bool:
    return getattr(cells.type, "value_type", None) in (pa.string(), pa.large_string(), pa.string_view())


def joined(cells: Any) -> Any:
    """`plain_cells`, with lists of words as text."""
    return plain_cells(pc.binary_join(cells, ", ")) if are_word_lists(cells) else cells


def emptied(cells: Any, kept: Collection[str] = ()) -> Any:
    """With null for NA and the like, unless they are `kept`."""
    if not is_text(cells):
        return cells
    return pc.if_else(pc.is_in(cells, pa.array([word for word in EMPTY if word not in kept])), None, cells)


def folded_text(cells: Any, place: Place) -> Any:
    """Text in lower case and one Unicode form, without invisible characters; "" for an empty cell."""
    try:
        text = cells.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"{place(0)} holds {cells.type} values, which cannot be encoded. Save them as text or numbers, "
            "or list the column in the features' `exclude`."
        ) from None
    if pc.all(pc.string_is_ascii(text)).as_py():
        return pc.ascii_lower(text)
    text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKD"), r"[\p{Cf}\x{FE0F}]", "")
    # Through upper case, so that letters with two lower-case forms, such as sigma, end alike.
    return pc.replace_substring(pc.utf8_lower(pc.utf8_upper(text)), "ß", "ss")


def mostly(cells: Any, test: Any) -> bool:
    """Whether `test` holds for most cells, or for nearly all distinct ones, as beside a common stray word."""
    if not len(cells):
        return False
    values, counts = pc.value_counts(cells).flatten()
    passed = test(values)
    return bool(np.average(passed, weights=counts.to_numpy()) > 0.5 or passed.mean() > 0.8)


def single_share(cells: Any) -> float:
    """The share of the cells whose value no other has."""
    return float((pc.value_counts(cells).field("counts").to_numpy() == 1).sum() / len(cells))
