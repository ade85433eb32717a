"""The reasons of a forecast: the features and history of a node, and of those along each path, at a date."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from hopstream.explaining.output import Reason
from hopstream.explaining.targets import Target
from hopstream.explaining.topics import Input, Leg, Route, Share, Topic, taking
from hopstream.explaining.tracing import Columns, Shifts, Tracer, share_of
from hopstream.explaining.wording import Evidence, Figure, Wording, without_nodes
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Job
from hopstream.series.dated import DatedSeries
from hopstream.series.ops.dated import AskedDates, Known, NeighboursPast
from hopstream.series.ops.op import Work
from hopstream.stages.events.columns import EVER, LAST, HistoryColumn, history_columns
from hopstream.stages.events.history import History
from hopstream.stages.events.walks import MOST_WALKS, walks_along
from hopstream.stages.links.linking import type_ids
from hopstream.stages.targets import user_id
from hopstream.stages.timeline import ONLY_TYPE, TimeSchema, events_name
from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.training.data.matrices import sample_rows
from hopstream.training.data.store import Store
from hopstream.training.explaining.attribution import Hop

# Of a path's walks. It has no figure, since they are few of a hub's, and may end at one node.
NUMBER = Topic([Input("the number")])
AGES = {("age", EVER): "time since the first", ("age", LAST): "time since the last"}
USUAL_WALKERS, CACHED = 128, 32


class HistoryTopic(Topic):
    """Its rows are those of `History.at`, and not those that are stored."""


class PastTracer(Tracer):
    def __init__(self, store: Store, reference_rows: np.ndarray) -> None:
        super().__init__(store, reference_rows)
        time = TimeSchema.of(self.schema.dataset)
        assert time is not None
        self._history = cache(partial(_history_topic, time))

    def _of_hop(self, hop: Hop, columns: Columns, shifts: Shifts) -> Iterator[Share]:
        """A path's columns are its number of walks, the features, and one or two means of the history."""
        about = self.schema.dataset if hop[0] == DEFAULT_SERIES else self.held[hop[0]].info.settings
        route = Route(hop[1], along=self._legs(about) if hop[1] else ())
        node_type = route.along[-1].far if route.along else self.types.labelled if self.types else None
        if route.along:
            yield share_of(NUMBER, route, hop, columns[:, :1])
            columns = columns[:, 1:]
        if width := sum("column" in each and "scale" not in each for each in about["inputs"]):
            yield share_of(self.features(node_type, width), route, hop, columns[:, :width])
        if (history := self._history(node_type, bool(route.along))).inputs:
            for first in range(width, columns.shape[1], len(history.inputs)):
                yield share_of(history, route, hop, columns[:, first : first + len(history.inputs)])

    def _legs(self, path: dict[str, Any]) -> tuple[Leg, ...]:
        types = [self.types.labelled, *path["types"]] if self.types else [None] * (len(path["along"]) + 1)
        return tuple(
            Leg(relation, far, ("out", "in")[end] if near == far else "")
            for relation, end, near, far in zip(path["along"], path["ends"], types, types[1:], strict=False)
        )


def _history_topic(time: TimeSchema, node_type: str | None, is_brief: bool) -> Topic:
    columns = history_columns(time, node_type or ONLY_TYPE)
    columns = [each for each in columns if each.is_brief or not is_brief]
    return HistoryTopic([_history_input(time, each, at) for at, each in enumerate(columns)], node_type)


def _history_input(time: TimeSchema, column: HistoryColumn, at: int) -> Input:
    """A relation's counts make one reason, whatever their windows, and so do its intervals."""
    is_time = column.measure in ("age", "gap", "node age")
    unit = "day" if is_time and time.clock.has_dates else ""
    if column.relation is None:
        return Input(column.name, column.column, decode=taking(at), unit=unit)
    relation, detail = time.relations[column.relation], column.name.partition(": ")[2]
    way = ("outgoing ", "incoming ")[column.end] if relation.source == relation.target else ""
    name = way + events_name(column.relation)
    measure = AGES.get((column.measure, column.window), "intervals") if is_time else "how many"
    return Input(name, column.column, decode=taking(at), unit=unit, measure=measure, detail=detail)


class PastWording(Wording):
    """For a store of `examples` of one date, which the `job` has made. Close it to delete what it makes."""

    def __init__(self, store: Store, examples: AskedDates, usual_rows: np.ndarray, job: Job) -> None:
        super().__init__(store)
        (self.nodes, dates, *_), dataset = examples.examples, job.dataset
        assert dataset.timeline and dates is not None
        self.date, self.timeline = dates[0], dataset.timeline
        series = DatedSeries(examples, job.recipes.settings, Extent.of(dataset), dataset.description).all()
        self.ops = {each.name: op for each in series for op in each.members.values() if isinstance(op, Known)}
        self._features = {op.features for op in self.ops.values() if op.features}
        self.work = Work(job, self._features)
        self._usual_nodes = self.nodes[usual_rows]
        # Each of these may take a pass over the events.
        self._usual, self._reached = cache(self._read_usual), lru_cache(CACHED)(self._read_reached)
        self._ends_of = lru_cache(CACHED)(lambda op, row: self._ends(op, self.nodes[[row]]))

    def close(self) -> None:
        self.work.withdraw(self._features)

    def names(self, row: int) -> dict[str, Any]:
        return super().names(row) | {"date": self.timeline.schema.clock.values(np.array([self.date]))[0]}

    def absence(self, row: int, share: Share) -> Reason | None:
        """It names the shortest part of the path that leads nowhere."""
        path = _path(self.ops[share.hop[0]])
        for op in self.ops.values():
            steps = len(_path(op))
            if _path(op) == path[:steps] and not len(self._ends_of(op, row)):
                return without_nodes(Route(steps, along=share.route.along[:steps]), None)
        return None

    def reason(self, row: int, share: Share, at: int, target: Target) -> Reason:
        if share.topic is NUMBER:
            return super().reason(row, share, at, target)
        op, is_history = self.ops[share.hop[0]], isinstance(share.topic, HistoryTopic)
        values = self._reached(op, row, is_history)
        figure = Figure(share, at, Evidence(values, self._usual(op, is_history)))
        if not share.route.distance:
            return figure.reason()
        ends, firsts, walks = np.unique(self._ends_of(op, row), return_index=True, return_counts=True)
        for other in self.ops.values():
            if other.node_type == op.node_type and 0 < len(_path(other)) < len(_path(op)):
                walks[np.isin(ends, self._ends_of(other, row))] = 0  # they are nearer
        ids = type_ids(self.work.job.dataset, op.node_type)
        return figure.reason([user_id(ids, node) for node in ends[figure.pulling(walks, values[firsts])]])

    def _ends(self, op: Known, nodes: np.ndarray) -> np.ndarray:
        """Of the walks from the ascending `nodes` over which the op takes its means."""
        if not isinstance(op, NeighboursPast):
            return nodes
        path, dates = [step.open(self.work) for step in op.path], np.full(len(nodes), self.date)
        ((_, walks),) = walks_along(path, nodes, dates, room=2 * MOST_WALKS * len(nodes))
        return walks.nodes[walks.nodes != nodes[walks.rows]] if op.may_return else walks.nodes

    def _values(self, op: Known, nodes: np.ndarray, is_history: bool) -> np.ndarray:
        if not is_history:
            assert op.features is not None
            return self.work.read(op.features).take(nodes).astype(np.float32)
        history = History(self.timeline, op.node_type, list(op.columns), self.work.workdir, self.work.runtime)
        return history.at(nodes, np.array(self.date))

    def _read_reached(self, op: Known, row: int, is_history: bool) -> np.ndarray:
        return self._values(op, self._ends_of(op, row), is_history)

    def _read_usual(self, op: Known, is_history: bool) -> np.ndarray:
        starts = sample_rows(self._usual_nodes, USUAL_WALKERS) if _path(op) else self._usual_nodes
        return self._values(op, sample_rows(self._ends(op, starts), len(self._usual_nodes)), is_history)


def _path(op: Known) -> tuple[Any, ...]:
    return op.path if isinstance(op, NeighboursPast) else ()
