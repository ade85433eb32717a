"""Reads dates and times as seconds since 1970 in UTC. One without a zone is taken to be in UTC.

`date_clues` surveys each batch, `date_order` settles the whole column, and `read_dates` converts.
`duration_terms` reads a length of time.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.stages.file_settings import DateOrder
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.values.shapes import Clues, Shapes, are_empty
from hopstream.stages.timeline import DAY
from hopstream.storage.errors import InputError

FIRST_SHORT_YEAR = 1950  # 50 is 1950, and 49 is 2049
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: i for i, name in enumerate(_MONTHS.split(), 1) for n in (3, 9)} | {"sept": 9}
_DASHES = ("-", "--", "–", "—")

_NAME = rf"(?P<name>{'|'.join(_MONTH_NUMBERS)})\.?"
_DAY, _YEAR = r"(?P<day>99?)(?:st|nd|rd|th|\.)?", r"(?P<year>9999|99)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
# An offset may be followed by its name, as JavaScript, Java and Go write it.
_ZONE = (
    r"\s?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>99?)(?::?(?P<zone_minute>99))?"
    r"(?:\s[a-z]{3,4}|\s\([^()]+\)|\[[^\]]+\])?|\[utc\])?"
)
_FRACTION = r"(?:[.,](?P<fraction>9{1,12}))?"
_CLOCK = rf"(?P<hour>99?):(?P<minute>99)(?::(?P<second>99){_FRACTION})?(?:\s?(?P<half>[ap])\.?m\.?)?{_ZONE}"
_TIME = rf"(?:(?:t|,?\s+(?:at\s)?|:){_CLOCK})?"
_DATES = (
    r"(?P<year>9999)(?P<gap>[-/.])(?P<month>99?)(?P=gap)(?P<day>99?)",
    rf"(?P<first>99?)(?P<gap>[-/.])\s?(?P<middle>99?)(?P=gap)\s?{_YEAR}",
    rf"{_DAY}[-/\s]?{_NAME},?[-/\s]?{_YEAR}",
    rf"{_NAME}[-/\s]{_DAY}(?:,\s?|[-/\s]){_YEAR}",
    rf"(?P<year>9999)[-/\s]{_NAME}[-/\s](?P<day>99?)",
)
_MONTHS_ALONE = (r"(?P<year>9999)-(?P<month>99)", rf"{_NAME}[-\s](?P<year>9999)")
_TIMESTAMPS = (
    rf"{_WEEKDAY}{_NAME}\s+{_DAY}\s{_CLOCK}\s(?P<year>9999)",  # C's ctime, and Twitter
    rf"(?P<year>9999)(?P<month>99)(?P<day>99)t(?P<hour>99)(?P<minute>99)(?P<second>99){_FRACTION}{_ZONE}",
)
_PATTERNS = [
    re.compile(p, re.I) for p in (*(_WEEKDAY + date + _TIME for date in _DATES), *_MONTHS_ALONE, *_TIMESTAMPS)
]
# 2024, 20240131, and Unix time in seconds or milliseconds: dates only in a column that is said to hold dates.
_NUMBER = re.compile(
    r"(?:(?P<year>9999)(?:(?P<month>99)(?P<day>99))?|(?P<unix>9{9,10})|(?P<unix_ms>9{13}))(?:\.9)?"
)
# For each number of a duration: where it stands in the cell, and the seconds that one of it counts for.
Terms = tuple[tuple[tuple[int, int], int], ...]
_COUNT = r"[09]+(?:\.[09]+)?"
_TERM_SECONDS = {"w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "s": 1}
_TERM_NAMES = {
    "w": "w|weeks?",
    "d": "d|days?",
    "h": "h|hrs?|hours?",
    "m": "m|mins?|minutes?",
    "s": "s|secs?|seconds?",
}
_DURATIONS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:(?P<d>-?[09]+) days?,? \+?)?(?P<h>[09]+):(?P<m>[09]{{2}}):(?P<s>{_COUNT})",  # pandas and Python
        r"(?P<m>[09]+):(?P<s>[09]{2})",
        rf"P(?:(?P<d>{_COUNT})D)?(?:T(?:(?P<h>{_COUNT})H)?(?:(?P<m>{_COUNT})M)?(?:(?P<s>{_COUNT})S)?)?",
        # 1h 30m, but not 30m alone, which may be metres.
        rf"(?!{_COUNT} ?m$)"
        + "".join(rf"(?:(?P<{key}>{_COUNT}) ?(?:{names}),? ?)?" for key, names in _TERM_NAMES.items()),
    )
]


def duration_terms(shape: str) -> Terms:
    """Empty unless the shape is a duration, such as `0 days 01:16:40`, `PT1H30M` or `1h 30min`."""
    match = next(filter(None, (pattern.fullmatch(shape) for pattern in _DURATIONS)), None)
    found = match.groupdict() if match else {}
    return tuple((match.span(key), _TERM_SECONDS[key]) for key, text in found.items() if match and text)


@lru_cache(maxsize=4096)
def _match(shape: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(shape) for pattern in _PATTERNS)), None)


class _Fields:
    """The numbers in the cells of one shape."""

    def __init__(self, shapes: Shapes, shape: str, rows: np.ndarray) -> None:
        if not (match := _match(shape) or _NUMBER.fullmatch(shape)):
            raise InputError(
                f"{shapes.quote(rows[0])} is not a date. Write it as 2024-01-31 or 2024-01-31 09:30+01:00, "
                "or leave the cell empty."
            )
        self._shapes, self._rows, self._match = shapes, rows, match
        self.shown = {name: text.lower() for name, text in match.groupdict().items() if text}

    def get(self, name: str, default: int = 0) -> np.ndarray:
        if name not in self.shown:
            return np.full(len(self._rows), default)
        return self._shapes.cut(self._rows, self._match.span(name)).cast(pa.int64()).to_numpy()

    def month_and_day(self, order: DateOrder | None) -> tuple[np.ndarray, np.ndarray]:
        if "first" not in self.shown:
            return self.get("month", _MONTH_NUMBERS.get(self.shown.get("name", ""), 1)), self.get("day", 1)
        first, middle = self.get("first"), self.get("middle")
        return (first, middle) if order == "month_first" else (middle, first)

    def seconds(self, order: DateOrder | None) -> tuple[np.ndarray, np.ndarray]:
        """The times, and which of them are impossible."""
        if "year" not in self.shown:
            return self.get("unix") + self.get("unix_ms") / 1000, np.zeros(len(self._rows), bool)
        year, (month, day) = self.get("year"), self.month_and_day(order)
        if len(self.shown["year"]) == 2:
            year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        start, end = (each.astype("datetime64[D]").astype(np.int64) for each in (months, months + 1))
        clock, bad = self._clock()
        bad |= (month < 1) | (month > 12) | (day < 1) | (day > end - start)
        fraction = self.get("fraction") / 10 ** len(self.shown.get("fraction", ""))
        unset = (year == 0) & (month == 0) & (day == 0)  # MySQL's 0000-00-00
        return np.where(unset, np.nan, (start + day - 1) * DAY + clock + fraction), bad & ~unset

    def _clock(self) -> tuple[np.ndarray, np.ndarray]:
        hour, minute, second = self.get("hour"), self.get("minute"), self.get("second")
        zone = 60 * self.get("zone_hour") + self.get("zone_minute")
        bad = (hour > (12 if "half" in self.shown else 23)) | (minute > 59) | (second > 60) | (zone > 14 * 60)
        if "half" in self.shown:
            hour = hour % 12 + 12 * (self.shown["half"] == "p")
        minutes = 60 * hour + minute + (zone if self.shown.get("sign") == "-" else -zone)
        return 60 * minutes + second, bad


def _is_temporal(cells: Any) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def are_dates(cells: Any) -> np.ndarray:
    """30 February counts, so that it is refused later. A code such as 12-34-56 does not."""
    if not is_text(cells):
        return ~are_empty(cells) & _is_temporal(cells)
    shapes, found = Shapes(cells), np.zeros(len(cells), bool)
    for shape, rows in shapes:
        if len(shape) < 100 and _match(shape):
            fields = _Fields(shapes, shape, rows)
            month, day = fields.month_and_day(None)
            if "first" in fields.shown:
                month, day = np.minimum(month, day), np.maximum(month, day)
            found[rows] = (month >= 1) & (month <= 12) & (day <= 31)
    return found


def date_clues(cells: Any, place: Place) -> Clues:
    """The orders of day and month that one batch of a column proves, and whether a cell needs one."""
    if _is_temporal(cells):
        return {}
    shapes = Shapes(cells, place)
    first_rows: dict[str, int] = {}
    for shape, rows in shapes:
        if shape in _DASHES or "first" not in (fields := _Fields(shapes, shape, rows)).shown:
            continue
        first, middle = fields.get("first"), fields.get("middle")
        facts = {"day_first": (first > 12) & (middle <= 12), "month_first": (first <= 12) & (middle > 12)}
        if re.match(r"99-99-99(?!9)", shape):  # 24-01-31 may begin with its year
            facts["day_first"] &= fields.get("year") > 31
        for fact, shown in (facts | {"unclear": first != middle}).items():
            if shown.any():
                first_rows[fact] = min(first_rows.get(fact, len(cells)), rows[shown.argmax()])
    return {fact: shapes.quote(row) for fact, row in first_rows.items()}


def date_order(
    clues: Clues, given: DateOrder | None, setting: str, saved: DateOrder | None = None
) -> DateOrder | None:
    """A column's order, from the clues of all its batches. `saved` is its order in training."""
    if "day_first" in clues and "month_first" in clues:
        raise InputError(
            f"{clues['day_first']} has the day first, but {clues['month_first']} the month. "
            "Write all dates alike, such as 2024-01-31."
        )
    proven: DateOrder | None = "day_first" if "day_first" in clues else None
    order = given or ("month_first" if "month_first" in clues else proven) or saved
    if order is None and "unclear" in clues:
        raise InputError(
            f"{clues['unclear']} can be read in more than one order. Set {setting}=day_first or "
            f"{setting}=month_first. If the year comes first, write it with four digits."
        )
    return order


def read_dates(cells: Any, order: DateOrder | None, place: Place) -> np.ndarray:
    """Seconds as float64, with NaN for an empty cell."""
    if _is_temporal(cells):
        cells = cells.cast(pa.timestamp("s")) if pa.types.is_date(cells.type) else cells
        ticks = PER_SECOND[cells.type.unit]
        whole, rest = np.divmod(cells.cast(pa.int64()).fill_null(0).to_numpy(), ticks)
        return np.where(are_empty(cells), np.nan, whole + rest / ticks)
    shapes = Shapes(cells, place)
    seconds, bad = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
    for shape, rows in shapes:
        if shape not in _DASHES:
            seconds[rows], bad[rows] = _Fields(shapes, shape, rows).seconds(order)
    if bad.any():
        read_as = f" when read {order.replace('_', ' ')}" if order else ""
        remedy = ", or the file's `dates` setting" if order else ""
        raise InputError(
            f"{shapes.quote(int(bad.argmax()))} is an impossible date{read_as}. Correct it{remedy}."
        )
    return seconds
