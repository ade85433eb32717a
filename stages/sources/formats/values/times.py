"""Reads a table's column of times: dates as seconds since 1970 in UTC, or else numbers as they are."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hopstream.stages.file_settings import DateOrder
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import flat_numbers, is_text
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Cells, Place
from hopstream.stages.sources.formats.values.dates import are_dates, date_clues, date_order, read_dates
from hopstream.stages.sources.formats.values.shapes import Clues, are_empty
from hopstream.stages.timeline import DAY, Clock, is_overwritten
from hopstream.storage.errors import InputError

_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
COMPACT_DATE = re.compile(rf"{_DAY}(\.0)?")
# With its hour, and perhaps its minute, such a date has as many digits as a Unix time.
COMPACT_TIME = re.compile(rf"{_DAY}([01]\d|2[0-3])([0-5]\d)?(\.0)?")
# Unix times from 1973 to 2286, in seconds and in each thousandth of those.
UNIX_SECONDS, UNIX_UNITS = (1e8, 1e10), (1, 1e3, 1e6, 1e9)
NEVER = (0, -1)  # among dates that are written as numbers

ReadTimes = Callable[[Any, Place], np.ndarray]
Batches = Callable[[Callable[[Cells], Any]], Iterable[Any]]  # gives a function's result for each batch


class TimeSurvey(NamedTuple):
    order: DateOrder | None
    rows: int
    undated: int
    first: float
    last: float
    is_whole: bool  # whether all are whole days, or whole numbers


def _filled_cells(table: Table, column: int) -> Any:
    cells = pa.array(table.cells(column), pa.string())
    return cells.filter(~are_empty(cells))


def holds_dates(table: Table, column: int) -> bool:
    """By its first rows."""
    cells = _filled_cells(table, column)
    return bool(len(cells) and are_dates(cells).mean() > 0.5)


def holds_numbers(table: Table, column: int) -> bool:
    """By its first rows. 20240131 is a date."""
    cells = _filled_cells(table, column).to_pylist()
    are_numbers = all(words.is_number(cell) and cell.count(".") < 2 for cell in cells)
    return are_numbers and not all(map(COMPACT_DATE.fullmatch, cells))


def holds_unix_times(table: Table, column: int) -> bool:
    """Whether its first rows are all Unix times from 1990 to 2039."""
    cells = _filled_cells(table, column)
    times = _plain_times(cells) if len(cells) and holds_numbers(table, column) else None
    return times is not None and _are_recent(times)


def holds_times_or_never(table: Table, column: int) -> bool:
    """As `holds_unix_times`, but ignoring `NEVER`. A date that events overwrite is sought further down."""
    if not all(map(words.is_number, (first := _filled_cells(table, column)).to_pylist())):
        return False
    batches = table.batches([column]) if is_overwritten(table.names[column]) else ()
    for cells in chain([first], (parse().columns[0] for parse in batches)):
        if (times := _plain_times(cells.filter(~are_empty(cells)))) is None:
            return False
        if len(known := times[~np.isnan(times)]):
            return _are_recent(known)
    return False


def _are_recent(times: np.ndarray) -> bool:
    return bool(((times > 6.3e8) & (times < 2.2e9)).all())


def reads_as_dates(table: Table, column: int) -> bool:
    """Whether the numbers in its first rows are years, dates or Unix times."""
    with suppress(InputError):
        return not np.isnan(time_reader(table, Clock(), None)(_filled_cells(table, column), str)).any()
    return False


def survey_times(
    table: Table, column: int, clock: Clock, saved: DateOrder | None, batches: Batches
) -> TimeSurvey:
    """It takes a second pass only where some date could have its day or its month first."""

    def extent(order: DateOrder | None, cells: Cells) -> Clues | tuple[int, int, float, float, bool]:
        values = cells.columns[0]
        is_doubtful = clock.has_dates and not order and is_text(values) and _plain_times(values) is None
        if is_doubtful and (clues := date_clues(values, cells.place)):
            return clues
        times = time_reader(table, clock, order)(values, cells.place)
        known = times[~np.isnan(times)]
        steps = known / DAY if clock.has_dates else known
        span = float(known.min(initial=np.inf)), float(known.max(initial=-np.inf))
        return len(times), len(times) - len(known), *span, bool((steps == np.floor(steps)).all())

    first_rows = _filled_cells(table, column).to_pylist()
    if clock.has_dates and first_rows and all(map(COMPACT_TIME.fullmatch, first_rows)):
        raise InputError(
            f"{table.name}: column {table.listed([column])} holds numbers such as {first_rows[0]}, which "
            "look like a date and its hour, and not like Unix times. Write them as 2024-01-31 09:30."
        )
    order, found = None, list(batches(partial(extent, None)))
    if clues := {fact: cell for each in found[::-1] if isinstance(each, dict) for fact, cell in each.items()}:
        order = date_order(clues, getattr(table.file, "dates", None), f"{table.setting}.dates", saved)
        found = list(batches(partial(extent, order)))
    rows, undated, firsts, lasts, whole = zip(*found, strict=True)
    return TimeSurvey(order, sum(rows), sum(undated), min(firsts), max(lasts), all(whole))


def time_reader(table: Table, clock: Clock, order: DateOrder | None) -> ReadTimes:
    """Its times are float64, with NaN for an empty cell."""

    def dates(cells: Any, place: Place) -> np.ndarray:
        return read_dates(cells, order, place) if (times := _plain_times(cells)) is None else times

    def numbers(cells: Any, place: Place) -> np.ndarray:
        times = flat_numbers(cells, table.decimal, place)
        if (infinite := np.flatnonzero(np.isinf(times))).size:
            raise InputError(f"{place(int(infinite[0]))} has an infinite time. Leave the cell empty.")
        return times

    return dates if clock.has_dates else numbers


def _plain_times(cells: Any) -> np.ndarray | None:
    """A batch that is all Unix times, or all ISO dates without a zone, which Arrow reads far sooner."""
    if pa.types.is_temporal(cells.type):
        return None
    with suppress(pa.ArrowException, InputError):
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        numbers = np.where(is_never := np.isin(numbers, NEVER), np.nan, numbers)
        (low, high), known = UNIX_SECONDS, numbers[~np.isnan(numbers)]
        for unit in UNIX_UNITS:
            if ((known >= low * unit) & (known < high * unit)).all():
                return numbers / unit
        return read_dates(pa.array(numbers, from_pandas=True), None, str) if is_never.any() else None
    with suppress(pa.ArrowException):
        return read_dates(cells.cast(pa.timestamp("us")), None, str)
    return None
