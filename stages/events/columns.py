"""Which columns a node's history has. They follow from the schema, never from the events themselves."""

from collections.abc import Iterator
from typing import NamedTuple

from hopstream.stages.timeline import EventColumn, TimeSchema, events_name


class Window(NamedTuple):
    """The events in so many periods before the date, or else the last few and all that tie with them."""

    periods: float = float("inf")
    last: int = 0


EVER, LAST, LAST_3, LAST_10 = Window(), Window(last=1), Window(last=3), Window(last=10)
SHORT, MIDDLE, LONG = Window(1), Window(4), Window(12)
TIMED = (EVER, Window(0.25), SHORT, Window(2), MIDDLE, LONG)
COUNTED = (LAST, LAST_3, LAST_10)
# For each measure: what it is called, and its windows.
OF_EVENTS = {
    "count": ("count", (*TIMED, LAST)),
    "times": ("different times", TIMED),
    "partners": ("different partners", TIMED),
    "age": ("time since the earliest", (EVER, *COUNTED)),
    "gap": ("mean interval", (EVER, LAST_10)),
}
OF_NUMBERS = {
    "mean": ("mean of {}", (EVER, SHORT, MIDDLE, LONG, *COUNTED)),
    "sum": ("sum of {}", (EVER, SHORT, MIDDLE, LONG, LAST)),
    "filled": ("share that have {}", (EVER, LONG, *COUNTED)),
}
OF_CATEGORIES = {"share": ("share with {}", (EVER, LONG, LAST, LAST_10))}
# The few that are worth propagating. A relation with more than MANY_COLUMNS has no others of its columns.
BRIEF = {
    *(("count", window) for window in (EVER, Window(0.25), SHORT, MIDDLE)),
    *(("age", EVER), ("age", LAST), ("node age", EVER)),
    *(("mean", EVER), ("mean", SHORT), ("mean", LAST_10), ("share", LAST_10)),
}
MANY_COLUMNS = 24


class HistoryColumn(NamedTuple):
    name: str  # in the user's words
    relation: str | None  # None for the age of one of the node's own dates
    end: int  # the node's end of the events: 0 for the source, and 1 for the target
    measure: str
    window: Window = EVER
    column: str | None = None  # the user's column that it reads, besides the times
    slot: int = 0  # of a category's value

    @property
    def is_brief(self) -> bool:
        return (self.measure, self.window) in BRIEF


def history_columns(schema: TimeSchema, node_type: str) -> list[HistoryColumn]:
    dates = schema.usable_dates(node_type)
    columns = [HistoryColumn(f"time since {name}", None, 0, "node age", column=name) for name in dates]
    for name, relation in schema.relations.items():
        for end in relation.ends_at(node_type):
            columns += _of_relation(schema, name, end)
    return columns


def sorts_needed(columns: list[HistoryColumn]) -> list[tuple[str, int]]:
    """Each relation and end whose sorted events the columns read."""
    return list(dict.fromkeys((each.relation, each.end) for each in columns if each.relation is not None))


def _of_relation(schema: TimeSchema, name: str, end: int) -> Iterator[HistoryColumn]:
    relation = schema.relations[name]
    events = events_name(name) + (" out", " in")[end] * (relation.source == relation.target)
    for measure, (wording, windows) in OF_EVENTS.items():
        for window in windows if measure != "partners" or relation.target else ():
            plain = {("age", EVER): "time since the first", ("age", LAST): "time since the last"}
            title = plain.get((measure, window)) or f"{wording} {_window_name(schema, window)}"
            yield HistoryColumn(f"{events}: {title}", name, end, measure, window)
    for column in relation.columns:
        for measure, slot, wording, windows in _of_column(column):
            for window in windows:
                title = f"{events}: {wording} {_window_name(schema, window)}"
                made = HistoryColumn(title, name, end, measure, window, column.name, slot)
                if made.is_brief or len(relation.columns) <= MANY_COLUMNS:
                    yield made


def _of_column(column: EventColumn) -> Iterator[tuple[str, int, str, tuple[Window, ...]]]:
    if column.slots is None:
        for measure, (wording, windows) in OF_NUMBERS.items():
            if measure != "filled" or column.may_be_empty:
                yield measure, 0, wording.format(column.name), windows
    for slot, value in enumerate(column.slots or ()):
        subject = f"{column.name} = {value}" if value is not None else f"{column.name}'s unused slot {slot}"
        for measure, (wording, windows) in OF_CATEGORIES.items():
            yield measure, slot, wording.format(subject), windows


def _window_name(schema: TimeSchema, window: Window) -> str:
    if window.last:
        return f"in the last {window.last} events" if window.last > 1 else "at the last time"
    return (
        "ever" if window == EVER else f"in the last {schema.clock.show_span(window.periods * schema.period)}"
    )
