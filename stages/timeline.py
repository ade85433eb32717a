"""How a source tells time, and which of its relations and nodes are dated.

A time is a float64: seconds since 1970 in UTC, or else the number that the user's files give.
"""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

import numpy as np

from hopstream.storage.errors import InputError

TIME = "time"  # the schema's key in a data set's description
ONLY_TYPE, ONLY_RELATION = "node", "edges"  # of a graph that names no types, and of `source.edges`
DAY = 86_400
NUMBER = r"-?\d+(\.\d*)?([eE][-+]?\d+)?"
UNIT_SECONDS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}


def span_of(given: Any) -> tuple[float, bool]:
    """The length of a span such as `28d`, `13 weeks` or `500`, and whether it has a unit: then in seconds."""
    text = f"{given.total_seconds()}s" if isinstance(given, timedelta) else str(given).strip().lower()
    match = re.fullmatch(rf"(?P<count>{NUMBER}) ?(?P<unit>w|d|h|min|s|({'|'.join(UNIT_SECONDS)})s?)?", text)
    if not (match and float(match["count"]) > 0):
        raise ValueError("a span such as 28d, 13w, 12h or 30min, or a number where the times are numbers")
    unit = next((size for name, size in UNIT_SECONDS.items() if name[0] == (match["unit"] or " ")[0]), None)
    return float(match["count"]) * (unit or 1), unit is not None


def events_name(relation: str) -> str:
    """What to call a relation's edges. That of `source.edges` has no name of the user's."""
    return "events" if relation == ONLY_RELATION else relation


def is_overwritten(name: str) -> bool:
    """Whether a node's column of dates is called like one that each new event replaces."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(word.startswith(("last", "latest", "recent", "updated", "modified")) for word in words)


class Clock(NamedTuple):
    has_dates: bool = True  # or else plain numbers

    def time_of(self, given: Any, setting: str) -> float:
        """The time of a setting's date or number."""
        is_number = re.fullmatch(NUMBER, str(given))
        if not self.has_dates:
            if not is_number:
                raise InputError(f"{setting} is {given}, but the times of the edges are numbers. Give one.")
            return float(given)
        try:
            moment = datetime.fromisoformat(str(given).removesuffix(".0") if is_number else str(given))
        except ValueError:
            raise InputError(
                f"{setting} cannot be {str(given)[:80]!r}. Write a date such as 2024-01-31, or "
                "2024-01-31T09:30+01:00."
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def show(self, time: float) -> str:
        if not self.has_dates:
            return f"{time:.15g}"
        return str(np.datetime64(math.floor(time), "s")).replace("T00:00:00", "").replace("T", " ")

    def show_span(self, length: float) -> str:
        if not self.has_dates:
            return f"{length:.15g}"
        unit = next((unit for unit in ("day", "hour", "minute") if length >= UNIT_SECONDS[unit]), "second")
        return f"{length / UNIT_SECONDS[unit]:.5g} {unit}" + "s" * (length != UNIT_SECONDS[unit])

    def values(self, times: np.ndarray) -> np.ndarray:
        """Times as a table of results holds them."""
        return np.round(times * 1e6).astype("datetime64[us]") if self.has_dates else times


class EventColumn(NamedTuple):
    name: str
    slots: list[str | None] | None = None  # a category's values; None is a slot that no value has taken
    may_be_empty: bool = False
    spelling: Any = None  # how its file wrote the numbers


class DatedRelation(NamedTuple):
    source: str
    target: str | None  # None for events of one node
    events: int
    first: float
    last: float
    time: str | None  # the name of its column of times; None if only its ends are dated
    order: Any = None  # of day and month in that column
    columns: tuple[EventColumn, ...] = ()

    def ends_at(self, node_type: str) -> list[int]:
        """Which of its ends have this type: 0 is the source, and 1 the target."""
        return [end for end, name in enumerate((self.source, self.target)) if name == node_type]


class TimeSchema(NamedTuple):
    """Before the files are read, it is estimated from their tops."""

    clock: Clock
    relations: dict[str, DatedRelation]
    node_dates: dict[str, list[str]]  # by type: the names of its columns of dates
    dated_types: list[str]  # those whose first such column says when each node came to be
    end: float  # the end of the data: every event is before it
    span: float | None  # `source.labels.ahead`
    period: float  # the history's windows are multiples of it
    valid_from: float | None = None  # the settings of these names
    test_from: float | None = None
    examples: int = 0
    cuts: int = 0  # the different dates of the examples

    def usable_dates(self, node_type: str) -> list[str]:
        """That the date of a node's last event has passed would show that no other is to come."""
        names, births = self.node_dates.get(node_type, []), node_type in self.dated_types
        return names[:births] + [name for name in names[births:] if not is_overwritten(name)]

    def to_json(self) -> dict[str, Any]:
        """Uses lists, since JSON objects are saved with sorted keys."""
        relations = [
            [name, *each[:-1], list(map(list, each.columns))] for name, each in self.relations.items()
        ]
        return self._asdict() | {"clock": self.clock.has_dates, "relations": relations}

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> Self | None:
        """None for an undated run."""
        if not (saved := description.get(TIME)):
            return None
        relations = {
            name: DatedRelation(*fields)._replace(columns=tuple(EventColumn(*column) for column in columns))
            for name, *fields, columns in saved["relations"]
        }
        return cls(**saved | {"clock": Clock(saved["clock"]), "relations": relations})
