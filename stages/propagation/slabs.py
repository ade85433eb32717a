"""Hops without attention, in slabs of columns: each goes through all of them, and the results are joined.

A slab that fits in memory is read once a hop, where bands would read the whole hop once each.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, cast

import numpy as np

from hopstream.stages.parallel import Committer, in_order
from hopstream.stages.propagation.engine.statistics import summarise_chunk, summarise_hop
from hopstream.stages.propagation.hop_files import HopFiles
from hopstream.stages.propagation.walk import ComputedHop, Route, Walk
from hopstream.storage.column_groups import KIND, ColumnRange, column_groups, group_height
from hopstream.storage.machine.durable import Commit
from hopstream.storage.rows import RowArray

log = logging.getLogger("hopstream")


def grouped(files: HopFiles, groups: list[range] | None = None) -> HopFiles:
    """The same hops as these groups of their columns; by default, as all of them."""
    return replace(files, groups=groups or column_groups(files.width, files.dtype.itemsize))


def are_begun(walk: Walk, route: Route) -> bool:
    """Whether an earlier run left slabs for this route. The first group is always the furthest on."""
    if not walk.workdir.artefact_folders(KIND):
        return False
    first = grouped(walk.files, column_groups(walk.files.width, walk.files.dtype.itemsize)[:1])
    return any(path.exists() for recipe in _recipes(walk, route) for path in first.paths(recipe))


def _recipes(walk: Walk, route: Route) -> list[dict[str, Any]]:
    levels = [walk.level_recipe(hop, route, route.frontiers.get(hop)) for hop in range(route.last + 1)]
    return levels + list(map(walk.recipe.result, route.missing))


@dataclass(frozen=True)
class Slabs:
    whole: Walk
    route: Route
    origin: Callable[[], ComputedHop]  # the whole hop to start from, for the groups that have none
    size: int  # the groups in a slab
    fits: bool  # whether a slab of that size fits in memory
    keep_last_full: bool

    def compute(self) -> None:
        slabs = self._slabs()
        log.debug("Up to %s %d: %d slabs of columns.", self.whole.title, self.route.last, len(slabs))
        for number, groups in enumerate(slabs):
            self._walk_slab(groups, [group for later in slabs[number + 1 :] for group in later])
        self.whole.held.drop()
        for hop in self.route.missing:
            with self.whole.stage(hop):
                self._join(hop)

    def _slabs(self) -> list[list[range]]:
        """Only groups that have come equally far go together."""
        files, recipes = self.whole.files, _recipes(self.whole, self.route)

        def progress(group: range) -> list[bool]:
            return list(map(grouped(files, [group]).has, recipes))

        alike = (
            list(groups) for _, groups in groupby(column_groups(files.width, files.dtype.itemsize), progress)
        )
        return [groups[at : at + self.size] for groups in alike for at in range(0, len(groups), self.size)]

    def _walk(self, groups: list[range]) -> Walk:
        return replace(self.whole, files=grouped(self.whole.files, groups), fits=self.fits)

    def _left(self, walk: Walk) -> Route:
        missing = [hop for hop in self.route.missing if not walk.files.is_finished(walk.recipe.result(hop))]
        # The frontiers are those of the last hop, so the route must still end there.
        missing = sorted({*missing, self.route.last}) if missing else []
        return Route(missing, self.route.missing, self.route.frontiers)

    def _walk_slab(self, groups: list[range], later: list[range]) -> None:
        walk = self._walk(groups)
        if (route := self._left(walk)).missing:
            level = walk.latest_finished(route) or self._deal(groups, list(filter(self._is_unstarted, later)))
            for _ in walk.levels(level, route):
                pass
        walk.tidy(self.route.missing, self.keep_last_full)

    def _is_unstarted(self, group: range) -> bool:
        walk = self._walk([group])
        return bool((route := self._left(walk)).missing) and walk.latest_finished(route) is None

    def _deal(self, own: list[range], later: list[range]) -> ComputedHop:
        """Read the origin once: `own` into memory if they fit, and the other columns into their groups."""
        walk, level = self.whole, self.origin()
        source, recipe = cast(RowArray, level.values), walk.level_recipe(level.hop, self.route, level.rows)
        mine, groups = ColumnRange(source, range(own[0].start, own[-1].stop)), later + own * (not self.fits)
        arrays = [cast(RowArray, grouped(walk.files, [each]).create(recipe, len(source))) for each in groups]
        height = group_height(len(source), source.row_bytes)
        walk.held.drop_spare()
        walk.held.drop_unless_like(mine)
        taken = max(0, self.fits * len(source) * mine.shape[1] * source.dtype.itemsize - walk.held.nbytes)
        threads = self._threads(2 * height * source.row_bytes, beside=taken)
        in_memory = walk.held.room_for(mine) if self.fits else None

        def deal(chunk: int) -> list[Commit]:
            start, stop = chunk * height, min(len(source), (chunk + 1) * height)
            rows = source.read_rows(start, stop)
            if in_memory is not None:
                in_memory[start:stop] = rows[:, mine.columns]
            lacking = [
                (a, g) for a, g in zip(arrays, groups, strict=True) if a.chunk_name(chunk) not in a.blocks
            ]
            return [
                array.begin_write_chunk(chunk, rows[:, group.start : group.stop]) for array, group in lacking
            ]

        with walk.stage(level.hop + 1):
            self._commit(deal, range(-(-len(source) // height)), threads)
            for array in arrays:
                if not array.finished:
                    array.seal()
        spent = level.paths if walk.is_cache(level.hop, self.route.wanted) else []
        if self.fits:
            return level._replace(values=mine, paths=spent)
        walk.discard(*spent)
        return self._walk(own).opened(level.hop, recipe, level.rows)

    def _join(self, hop: int) -> None:
        from hopstream.stages.kernels.cpu.kernel import measure_rows

        walk, recipe, before = self.whole, self.whole.recipe.result(hop), self.whole.recipe.result(hop - 1)
        parts = grouped(walk.files).open(recipe)
        out = cast(RowArray, walk.files.create(recipe, len(parts)))
        previous = walk.files.open(before) if walk.files.has(before) else None

        def join(chunk: int) -> list[Commit]:
            start, stop = out.chunk_rows(chunk)
            rows = parts.read_rows(start, stop)
            measures = measure_rows(rows, rows if previous is None else previous.read_rows(start, stop))
            note = summarise_chunk(measures, start, len(out)) | {"device": "cpu"}
            return [out.begin_write_chunk(chunk, rows, note)]

        noted = {name for name, block in out.blocks.items() if block.note}
        missing = [chunk for chunk in range(out.chunks) if out.chunk_name(chunk) not in noted]
        self._commit(join, missing, self._threads(3 * out.height * out.row_bytes))
        statistics = summarise_hop(out.notes(), len(out), whole=walk.kept is None)
        out.seal({"devices": ["cpu"]} | ({} if previous is None else {"statistics": statistics}))
        walk.workdir.discard(*grouped(walk.files).paths(recipe))

    def _threads(self, each: int, beside: int = 0) -> int:
        runtime = self.whole.runtime
        return int(np.clip((runtime.working_memory() - beside) // each, 1, runtime.threads))

    def _commit(self, work: Callable[[int], list[Commit]], chunks: Iterable[int], threads: int) -> None:
        with Committer() as committer:
            for commits in in_order(work, chunks, threads):
                for commit in commits:
                    committer.add(commit)
