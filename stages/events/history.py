"""What each node's events were strictly before a date."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hopstream.stages.dataset import Timeline
from hopstream.stages.events.columns import COUNTED, TIMED, HistoryColumn, sorts_needed
from hopstream.stages.events.sorting import BLOCK_BYTES, SortedEvents, sort_events
from hopstream.stages.timeline import DAY, DatedRelation, TimeSchema
from hopstream.storage.machine.libraries import NUMBA
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.workdir import Workdir

VERSION = 1
WINDOWS = (*TIMED, *COUNTED)
TOTALS_BYTES = 16 * MIB
PARTNER_BYTES = 16
SECONDS_PER_EVENT, SECONDS_PER_ROW = 60e-9, 1e-6
LARGEST = float(np.finfo(np.float32).max)


def history_recipe(timeline: Timeline, node_type: str, columns: list[HistoryColumn]) -> dict[str, Any]:
    own_dates = timeline.node_dates.get(node_type)
    return {
        "history": VERSION,
        "columns": [column[1:] for column in columns],
        "events": [timeline.events[name].identity for name, _ in sorts_needed(columns)],
        "node dates": own_dates and own_dates.identity,
        "period": [timeline.schema.period, timeline.schema.clock.has_dates],
    }


def history_memory(schema: TimeSchema, nodes: int) -> int:
    """Beside the rows that are asked for. `nodes` are those of the largest type."""
    dates = max(map(len, schema.node_dates.values()), default=0)
    largest = max((each.events for each in schema.relations.values()), default=0)
    buffers = min(3 * TOTALS_BYTES + 3 * BLOCK_BYTES, 4 * MIB + 1000 * largest)
    return buffers + nodes * (PARTNER_BYTES + 8 * dates)


def history_seconds(schema: TimeSchema, node_type: str, rows: int) -> float:
    """Once the events are sorted."""
    return sum(
        len(each.ends_at(node_type)) * (each.events * SECONDS_PER_EVENT + rows * SECONDS_PER_ROW)
        for each in schema.relations.values()
    )


def squashed(rows: np.ndarray) -> np.ndarray:
    """On a fixed log scale, with 0 for no answer. No age is 0, as only earlier events count."""
    return np.nan_to_num(np.arcsinh(rows), copy=False)


class History:
    """Ages are in days, or in the user's own unit where times are numbers."""

    def __init__(
        self,
        timeline: Timeline,
        node_type: str,
        columns: list[HistoryColumn],
        workdir: Workdir,
        runtime: Runtime,
    ) -> None:
        self.timeline, self.schema, self.node_type = timeline, timeline.schema, node_type
        self.columns, self.workdir, self.runtime = columns, workdir, runtime
        self._sorted: dict[tuple[str, int], SortedEvents] = {}
        for view in sorts_needed(columns):
            self._events(*view)
        runtime.working_memory(
            "the history", history_memory(self.schema, max(timeline.nodes.values())), NUMBA
        )
        own = timeline.node_dates.get(node_type)
        self._own_dates = next(own.batches(0, own.shape[0])) if own else np.empty((0, 0))

    def at(self, nodes: np.ndarray, dates: np.ndarray) -> np.ndarray:
        """(rows, columns) float32, with NaN where there is no answer, such as the mean of no event."""
        return self._rows(nodes, dates, self.columns)

    def seen(self, nodes: np.ndarray, dates: np.ndarray) -> np.ndarray:
        """Whether each node has an event, or came to be, before its date."""
        counts = [
            HistoryColumn("", name, end, "count")
            for name, relation in self.schema.relations.items()
            for end in relation.ends_at(self.node_type)
        ]
        seen = self._rows(nodes, dates, counts).sum(axis=1) > 0
        if self.node_type in self.schema.dated_types:
            seen |= self._own_dates[nodes, 0] < dates
        return seen

    def are_to_come(self, nodes: np.ndarray, dates: np.ndarray) -> np.ndarray:
        """Whether each node came to be only after its date."""
        is_dated = self.node_type in self.schema.dated_types
        return self._own_dates[nodes, 0] > dates if is_dated else np.zeros(len(nodes), bool)

    def _events(self, relation: str, end: int) -> SortedEvents:
        if (relation, end) not in self._sorted:
            events = self.timeline.events[relation]
            self._sorted[relation, end] = sort_events(events, end, self.workdir, self.runtime)
        return self._sorted[relation, end]

    def _rows(self, nodes: np.ndarray, dates: np.ndarray, columns: list[HistoryColumn]) -> np.ndarray:
        nodes, dates = np.array(nodes, np.int64), np.array(np.broadcast_to(dates, len(nodes)), np.float64)
        steps = np.diff(nodes)
        if ((steps < 0) | ((steps == 0) & (np.diff(dates) < 0))).any():
            order = np.lexsort((dates, nodes))
            return self._rows(nodes[order], dates[order], columns)[np.argsort(order)]
        out = np.empty((len(nodes), len(columns)), np.float32)
        unit = DAY if self.schema.clock.has_dates else 1
        for place, column in enumerate(columns):
            if column.relation is None:
                index = self.schema.node_dates[self.node_type].index(column.column or "")
                own = self._own_dates[nodes, index]
                out[:, place] = np.where(own < dates, (dates - own) / unit, np.nan)
        for name, end in sorts_needed(columns):
            relation = self.schema.relations[name]
            places = [place for place, each in enumerate(columns) if (each.relation, each.end) == (name, end)]
            partners = self.timeline.nodes[relation.source if end else relation.target or relation.source]
            measures = _Measures(relation, [columns[place] for place in places], self.schema.period, unit)
            for rows, values in measures.of(self._events(name, end), partners, nodes, dates):
                out[rows, places] = values
        return out


class _Measures:
    """Every column is one of the kernel's totals, or one divided by another."""

    def __init__(
        self, relation: DatedRelation, columns: list[HistoryColumn], period: float, unit: int
    ) -> None:
        from hopstream.stages.events import totals as kernel  # it loads Numba

        slots = np.array([len(column.slots or ()) for column in relation.columns], np.int64)
        fields = kernel.FIRST_VALUE + np.concatenate([[0], np.where(slots, slots, 2).cumsum()])
        lengths, lasts = [period * each.periods for each in TIMED], [each.last for each in COUNTED]
        self.layout = kernel.Layout(np.array(lengths), np.array(lasts), fields[:-1], slots)
        self.width, self.unit = int(fields[-1]), unit
        first = dict(zip((column.name for column in relation.columns), fields, strict=False))

        def terms(column: HistoryColumn) -> list[int]:
            own, start = first.get(column.column or "", 0), WINDOWS.index(column.window) * self.width
            field, *divisor = {
                "count": [kernel.COUNT],
                "times": [kernel.TIMES],
                "partners": [kernel.PARTNERS],
                "age": [kernel.EARLIEST],
                "gap": [kernel.EARLIEST, kernel.TIMES],
                "sum": [own],
                "mean": [own, own + 1],
                "filled": [own + 1, kernel.COUNT],
                "share": [own + column.slot, kernel.COUNT],
            }[column.measure]
            return [start + field, start + divisor[0] if divisor else -1]

        self.dividends, self.divisors = np.array(list(map(terms, columns))).T

    def of(
        self, events: SortedEvents, partners: int, nodes: np.ndarray, dates: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The columns for one slice of the rows after another. The rows are sorted by node and date."""
        from hopstream.stages.events import totals as kernel

        met = kernel.Partners(np.zeros(partners), np.zeros(partners, np.int64))
        cursor = np.zeros(kernel.FIRST_WINDOW + len(TIMED), np.int64)
        height = max(1, TOTALS_BYTES // (8 * len(WINDOWS) * self.width))
        for first in range(0, len(nodes), height):
            rows = slice(first, first + height)
            count = len(nodes[rows])
            cursor[[kernel.NODE, kernel.ROW, kernel.STOP]] = -1, 0, 0
            totals = kernel.Totals(
                nodes[rows],
                dates[rows],
                found=np.zeros((count, len(WINDOWS), self.width)),
                partner_steps=np.zeros((count + 1, len(TIMED)), np.int64),
                cursor=cursor,
                running=np.zeros(self.width),
                recent=np.zeros((COUNTED[-1].last, self.width)),
            )
            for records in events.batches(nodes[first], nodes[rows][-1] + 1):
                kernel.add_events(self.layout, totals, met, *_arrays(records))
            _, *last = _arrays(np.zeros(1, events.record))
            kernel.add_events(self.layout, totals, met, np.array([-1]), *last)
            found = totals.found
            found[:, : len(TIMED), kernel.PARTNERS] = totals.partner_steps[:-1].cumsum(axis=0)
            ages = (dates[rows, None] - found[:, :, kernel.EARLIEST]) / self.unit
            found[:, :, kernel.EARLIEST] = np.where(found[:, :, kernel.COUNT], ages, np.nan)
            yield rows, self._divided(found.reshape(count, -1))

    def _divided(self, totals: np.ndarray) -> np.ndarray:
        values = totals.take(self.dividends, axis=1)
        with np.errstate(invalid="ignore"):
            np.divide(values, totals.take(self.divisors, axis=1), out=values, where=self.divisors >= 0)
        return values.clip(-LARGEST, LARGEST, out=values)


def _arrays(records: np.ndarray) -> list[np.ndarray]:
    fields = (np.ascontiguousarray(records[name]) for name in ("partner", "time", "values"))
    return [records["node"].astype(np.int64), *fields]
