"""Nodes at dates, and what was known of them and of their neighbours strictly before. Nothing is fitted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse
import xxhash

from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.examples import ExampleRows
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages.dataset import Dataset, Events
from hopstream.stages.events import sorting
from hopstream.stages.events.columns import HistoryColumn
from hopstream.stages.events.history import (
    History,
    history_memory,
    history_recipe,
    history_seconds,
    squashed,
)
from hopstream.stages.events.walks import (
    MOST_WALKS,
    PIECE_ROWS,
    Walks,
    distinct_ends,
    walks_along,
)
from hopstream.stages.examples import Examples
from hopstream.stages.sources.dated.events import RelationEvents
from hopstream.stages.timeline import DatedRelation
from hopstream.storage.labels.coding import NO_SPLIT
from hopstream.storage.machine.libraries import NUMBA
from hopstream.storage.rows import CHUNK_BYTES, RowArray
from hopstream.storage.store import SPLITS

# A split with more examples is sampled. The models gain little from more, and the scores are sure enough.
MOST_EXAMPLES = {"train": 1 << 19, "valid": 1 << 17, "test": 1 << 18}
BATCH_ROWS, BATCH_VALUES = 1 << 16, 1 << 20
# For each walk: its row, node and time, their sorting, and its weight.
WALK_BYTES, WALK_SECONDS = 128, 300e-9
# More walks at once would save no more passes over the events than they cost in sorting.
MOST_WALKS_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class LabelledDates(ExampleRows):
    """The source's examples that are in a split, in the order of node and date."""

    def recipe(self, recipes: Recipes) -> Recipe:
        timeline = recipes.dataset.timeline
        assert timeline and timeline.examples
        *streams, splits = timeline.examples
        return {
            "source.labels": [rows.identity for rows in streams],
            "source.splits": {name: rows.identity for name, rows in splits.items()},
            "source.seed": recipes.settings.source.seed,
            "most": MOST_EXAMPLES,
        }

    def listed(self, work: Work) -> tuple[Examples, dict[str, Any]]:
        dataset, kind = work.job.dataset, work.job.dataset.label_kind
        assert dataset.timeline and dataset.timeline.examples
        *streams, splits = dataset.timeline.examples
        sizes = {
            name: sum(int(mask.sum()) for mask in rows.batches(0, BATCH_ROWS))
            for name, rows in splits.items()
        }
        random, pieces, classes = np.random.default_rng(work.recipes.settings.source.seed), [], 0
        batches = zip(*(rows.batches(0, BATCH_ROWS) for rows in (*streams, *splits.values())), strict=True)
        for number, (nodes, dates, labels, previous, *masks) in enumerate(batches):
            roles, draws = np.full(len(nodes), NO_SPLIT, np.int8), random.random(len(nodes))
            for name, mask in zip(splits, masks, strict=True):
                roles[mask & (draws * sizes[name] < MOST_EXAMPLES[name])] = SPLITS.index(name)
            name, first = streams[2].name, number * BATCH_ROWS
            labels, previous = kind.coded(labels, name, first), kind.coded(previous, name, first)
            classes = max(classes, kind.columns(labels))
            pieces.append([each[roles != NO_SPLIT] for each in (nodes, dates, labels, roles, previous)])
        nodes, dates, labels, roles, previous = map(np.concatenate, zip(*pieces, strict=True))
        classes = max(classes, len(dataset.class_names or ()), dataset.classes)
        sampled = {name: size for name, size in sizes.items() if size > MOST_EXAMPLES[name]}
        return Examples(nodes, dates, None, labels, roles, previous), {"classes": classes, "sampled": sampled}


@dataclass(frozen=True)
class AskedDates(ExampleRows):
    """Those that `predict` is asked about, in the order of node and date."""

    digest: str
    examples: Examples = field(compare=False)

    @classmethod
    def of(cls, nodes: np.ndarray, dates: np.ndarray) -> "AskedDates":
        digest = xxhash.xxh3_64(nodes.data)
        digest.update(dates.data)
        return cls(digest.hexdigest(), Examples(nodes, dates))

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"asked": self.digest}

    def listed(self, work: Work) -> tuple[Examples, dict[str, Any]]:
        return self.examples, {}


@dataclass(frozen=True)
class EdgesByNode(Op):
    """A relation, sorted by one of its ends and then by time."""

    relation: str
    end: int
    kind, is_lasting = sorting.KIND, True

    def _events(self, dataset: Dataset) -> Events:
        assert dataset.timeline
        if self.relation in dataset.timeline.events:
            return dataset.timeline.events[self.relation]
        return RelationEvents(dataset.typed.edges[self.relation] if dataset.typed else dataset.edges)

    def sizes(self, extent: Extent) -> DatedRelation:
        assert extent.time
        edges = extent.types.relations[self.relation].edges if extent.types else extent.edges
        return extent.time.relations.get(self.relation) or DatedRelation("", "", edges, 0, 0, None)

    def recipe(self, recipes: Recipes) -> Recipe:
        return sorting.sorted_recipe(self._events(recipes.dataset), self.end)

    def make(self, work: Work) -> None:
        self.open(work)

    def open(self, work: Work) -> sorting.SortedEvents:
        return sorting.sort_events(self._events(work.job.dataset), self.end, work.workdir, work.runtime)

    def estimate(self, forecast: Forecast) -> Estimate:
        sizes, threads = self.sizes(forecast.extent), forecast.runtime.threads
        least, disk = sorting.sorting_memory(sizes), sorting.sorted_bytes(sizes)
        memory = forecast.memory(NUMBA, least, threads * least)
        return Estimate("", *memory, 2 * disk, disk, 2 * disk, sorting.sorting_seconds(sizes))


@dataclass(frozen=True)
class Known(Op):
    """A matrix with a row for each example, made from the `features` and the history of nodes of one type."""

    examples: ExampleRows
    node_type: str
    features: Op | None
    columns: tuple[HistoryColumn, ...]
    dtype: str

    @property
    def inputs(self) -> tuple[Op, ...]:
        sorts = (EdgesByNode(each.relation, each.end) for each in self.columns if each.relation is not None)
        return self.examples, *dict.fromkeys(sorts), *filter(None, [self.features])

    def recipe(self, recipes: Recipes) -> Recipe:
        assert recipes.dataset.timeline
        return self.examples.recipe(recipes) | {
            "source.features": self.features and self.features.recipe(recipes),
            "the history": history_recipe(recipes.dataset.timeline, self.node_type, list(self.columns)),
            "propagate.dtype": self.dtype,
        }

    def feature_width(self, extent: Extent) -> int:
        return self.features.shape(extent).columns if self.features else 0

    def passes(self, extent: Extent) -> list[int]:
        return [extent.examples]

    def memory(self, extent: Extent) -> int:
        assert extent.time
        chunks = 5 * min(
            CHUNK_BYTES, max(self.shape(extent).nbytes, 4 * extent.nodes * self.feature_width(extent))
        )
        return history_memory(extent.time, extent.nodes) + chunks + 48 * extent.examples + extent.nodes

    def rows(
        self, work: Work, history: History, nodes: np.ndarray, dates: np.ndarray
    ) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def make(self, work: Work) -> None:
        timeline, examples = work.job.dataset.timeline, self.examples.open(work)
        assert timeline and examples.dates is not None
        nodes, dates = examples.nodes, examples.dates
        history = History(timeline, self.node_type, list(self.columns), work.workdir, work.runtime)

        def shown(start: int) -> Iterator[np.ndarray]:
            with work.hop_runtime.progress(work.title, len(nodes) - start, "rows") as advance:
                for batch in self.rows(work, history, nodes[start:], dates[start:]):
                    yield batch.astype(self.dtype, copy=False)
                    advance(len(batch))

        work.write_rest(self, shown)


@dataclass(frozen=True)
class OwnPast(Known):
    """The features and history of each example's own node. With neither, it is a column of zeros."""

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.examples, max(1, self.feature_width(extent) + len(self.columns)), self.dtype)

    def rows(
        self, work: Work, history: History, nodes: np.ndarray, dates: np.ndarray
    ) -> Iterator[np.ndarray]:
        features, width = self.features and work.read(self.features), self.shape(work.extent).columns
        for start in range(0, len(nodes), height := max(1, BATCH_VALUES // width)):
            own = nodes[start : start + height], dates[start : start + height]
            batch = np.zeros((len(own[0]), width), np.float32)
            if isinstance(features, RowArray):
                batch[:, : features.shape[1]] = features.take(own[0])
                batch[history.are_to_come(*own)] = 0
            batch[:, width - len(self.columns) :] = squashed(history.at(*own))
            yield batch

    def estimate(self, forecast: Forecast) -> Estimate:
        extent, writing = forecast.extent, super().estimate(forecast)
        assert extent.time
        seconds = (writing.seconds or 0) + history_seconds(extent.time, self.node_type, extent.examples)
        return replace(writing, seconds=seconds)


@dataclass(frozen=True)
class NeighboursPast(Known):
    """Over an example's walks along a `path`: their number, and the means of the features and history.

    If `weighs_recent`, a second mean of the history follows, in which the latest edges count most.
    """

    path: tuple[EdgesByNode, ...]
    may_return: bool  # to the example's own node, which is then left out
    weighs_recent: bool

    @property
    def inputs(self) -> tuple[Op, ...]:
        return tuple(dict.fromkeys((*super().inputs, *self.path)))

    def recipe(self, recipes: Recipes) -> Recipe:
        path = [step.recipe(recipes) for step in self.path]
        return super().recipe(recipes) | {"path": path, "walks": [MOST_WALKS, self.weighs_recent]}

    def shape(self, extent: Extent) -> Shape:
        columns = 1 + self.feature_width(extent) + len(self.columns) * (1 + self.weighs_recent)
        return Shape(extent.examples, columns, self.dtype)

    def _walk_bytes(self, extent: Extent) -> int:
        """An example's own row counts as a walk."""
        return WALK_BYTES + 12 * self.shape(extent).columns

    def memory(self, extent: Extent) -> int:
        piece = min(PIECE_ROWS, extent.examples) * MOST_WALKS * self._walk_bytes(extent)
        return super().memory(extent) + 2 * piece

    def rows(
        self, work: Work, history: History, nodes: np.ndarray, dates: np.ndarray
    ) -> Iterator[np.ndarray]:
        features = work.read(self.features) if self.features else None
        path = [step.open(work) for step in self.path]
        room = min(MOST_WALKS_AT_ONCE, work.spare_memory(self) // self._walk_bytes(work.extent))
        for rows, walks in walks_along(path, nodes, dates, max(PIECE_ROWS * MOST_WALKS, room)):
            if self.may_return:
                walks = Walks(*(each[walks.nodes != nodes[rows][walks.rows]] for each in walks))
            yield self._means(walks, dates[rows], history, features)

    def _means(
        self, walks: Walks, dates: np.ndarray, history: History, features: RowArray | None
    ) -> np.ndarray:
        ends, their_dates, places = distinct_ends(walks, dates)
        counts = np.bincount(walks.rows, minlength=len(dates))

        def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            """Each row is summed in the order of its walks, whichever others share its batch."""
            shares = weights / np.bincount(walks.rows, weights, len(dates))[walks.rows]
            entries = shares.astype(np.float32), places, np.concatenate([[0], counts.cumsum()])
            return scipy.sparse.csr_array(entries, (len(dates), len(ends))) @ values

        equal, past = np.ones(len(places)), squashed(history.at(ends, their_dates))
        parts = [np.arcsinh(counts[:, None])]
        if features is not None:
            parts.append(mean(features.take(ends).astype(np.float32, copy=False), equal))
        parts.append(mean(past, equal))
        if self.weighs_recent:
            periods = (dates[walks.rows] - walks.times) / history.schema.period
            parts.append(mean(past, (periods + 0.5) ** -2))
        return np.hstack(parts, dtype=np.float32)

    def estimate(self, forecast: Forecast) -> Estimate:
        """It takes the memory that is spare, and passes over the events once for each batch of walks."""
        extent, writing = forecast.extent, super().estimate(forecast)
        assert extent.time
        degrees = [max(1, step.sizes(extent).events / extent.nodes) for step in self.path]
        walks = int(extent.examples * min(MOST_WALKS, math.prod(degrees)))
        wanted = min(MOST_WALKS_AT_ONCE, MOST_WALKS * extent.examples) * self._walk_bytes(extent)
        least, memory = forecast.memory(forecast.libraries, self.memory(extent), self.memory(extent) + wanted)
        passes = 1 + walks * self._walk_bytes(extent) // max(CHUNK_BYTES, memory - least)
        seconds = passes * history_seconds(extent.time, self.node_type, walks // passes // 4)
        reads = passes * sum(sorting.sorted_bytes(step.sizes(extent)) for step in self.path)
        return replace(writing, memory=memory, reads=reads, seconds=seconds + walks * WALK_SECONDS)
