"""A series as the store will hold it, and the stage that makes it."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple, Self

from hopstream.jobs.estimates import Estimate, Forecast, in_sequence
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.gate import Gate
from hopstream.series.ops.hops import Sigma
from hopstream.series.ops.op import Op, Work
from hopstream.series.ops.readers import Readers
from hopstream.series.ops.rows import SideBySide
from hopstream.storage.artefact import fingerprint
from hopstream.storage.schema import SeriesInfo, projection_member


class Series(NamedTuple):
    name: str
    stage: str
    members: dict[str, Op]  # by name in the store, with the last hop last
    info: SeriesInfo | None  # as far as it is known before any work; None if the store does not list it
    sigma: Sigma | None = None  # if it is derived
    is_late: bool = False  # made after the default series' hops, and listed last in the store
    gate: Gate | None = None  # if that is closed, the series is left out

    def final_info(self, work: Work) -> SeriesInfo:
        assert self.info is not None
        sigma = {"sigma": self.sigma.found(work.recipes)["sigma"]} if self.sigma else {}
        classes = {"class names": fingerprint(work.job.dataset.class_names)}
        digests = classes if self.info.of == "labels" else {}
        if table := self.members.get(projection_member(self.name)):
            digests["projection"] = work.read(table).digest()
        return SeriesInfo(self.info.settings | sigma, self.info.width, digests)


def not_left_out(series: list[Series], recipes: Recipes) -> list[Series]:
    return [each for each in series if not (each.gate and each.gate.is_closed(recipes))]


def members_of(series: list[Series]) -> dict[str, Op]:
    return {name: op for each in series for name, op in each.members.items()}


def are_published(members: dict[str, Op], recipes: Recipes) -> bool:
    held = store.members if (store := recipes.workdir.store()) else {}
    return all(
        held.get(name) == fingerprint(op.recipe(recipes)) and op.exists(recipes)
        for name, op in members.items()
    )


class Stage(NamedTuple):
    """A row of `plan` and `status`."""

    name: str
    results: list[Op]
    order: list[Op]  # in which they are made, perhaps after some of their inputs
    derives_sigma: bool = False
    gate: Gate | None = None

    @classmethod
    def of(cls, series: list[Series]) -> Self:
        """For the least disk: one slab of classes after another, and paths that end alike together."""
        by_end = sorted(series, key=lambda each: ((each.info and each.info.along) or [])[::-1])
        results, ordered = list(members_of(series).values()), members_of(by_end).values()
        slabs = chain.from_iterable(zip_longest(*(op.slabs for op in ordered if isinstance(op, SideBySide))))
        gate = series[0].gate
        order = [*filter(None, [gate, *slabs]), *ordered]
        return cls(series[0].stage, results, order, bool(series[-1].sigma), gate)

    def recipe(self, recipes: Recipes) -> Recipe:
        """Of its last result. Deriving σ within the stage must not look like a change of recipe."""
        return self.results[-1].recipe(recipes) | ({"propagate.sigma": "auto"} if self.derives_sigma else {})

    def exists(self, recipes: Recipes) -> bool:
        if self.gate and self.gate.is_closed(recipes):
            return True
        return all(op.exists(recipes) for op in filter(None, [self.gate, *self.results]))

    def run(self, work: Work) -> None:
        work.title = self.name
        if self.gate:
            work.make(self.gate)
            if self.gate.is_closed(work.recipes):
                return work.withdraw(self.results)
        if not (unmade := work.readers.to_make(self.results)):
            return
        with work.job.stage(self.name):
            for op in unmade:
                if op.is_lasting:
                    work.make(op)
            rows = sum(sum(op.passes(work.extent)) for op in unmade)
            with work.runtime.progress(self.name, rows, "rows") as advance:
                work.hop_runtime = replace(work.runtime, progress=lambda *_: nullcontext(advance))
                for op in filter(work.readers.unmade.__contains__, self.order):
                    work.make(op)
        work.hop_runtime = work.runtime


def in_stages(series: list[Series]) -> list[Stage]:
    names = dict.fromkeys(each.stage for each in series)
    return [Stage.of([each for each in series if each.stage == name]) for name in names]


class Tally:
    """Goes through stages as `Work` will, adding up the estimates of their ops. The `wanted` ops stay."""

    def __init__(self, wanted: set[Op], made: set[Op], forecast: Forecast) -> None:
        self.forecast, self.wanted, self.readers = forecast, wanted, Readers(wanted, made.__contains__)
        self.passing: dict[Op, int] = {}  # the bytes of the results that are to be deleted

    def estimate(self, stage: Stage) -> Estimate:
        extent, ops = self.forecast.extent, self.readers.to_make(stage.order)
        parts, peak, kept = [op.estimate(self.forecast) for op in ops], 0, 0
        for op, part in zip(ops, parts, strict=True):
            peak = max(peak, kept + sum(self.passing.values()) + part.peak_disk)
            self.passing[op] = 0 if op in self.wanted else op.shape(extent).nbytes
            kept += part.kept_disk - self.passing[op]
            for spent in self.readers.release(op):
                self.passing.pop(spent, None)
        hops = sum(len(op.passes(extent)) for op in ops)
        total = parts[0] if len(parts) == 1 else in_sequence(parts, peak, kept)
        published = sum(op.shape(extent).nbytes for op in stage.results)
        detail = total.detail or f"{hops} hop(s)" * bool(hops)
        detail += ", if validation gains from depth" * bool(stage.gate)
        return replace(total, name=stage.name, peak_disk=peak, detail=detail, published=published)
