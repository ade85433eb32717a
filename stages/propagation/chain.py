"""A matrix propagated hop after hop, in bands or in slabs."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hopstream.stages.kernels.devices import hops_are_local
from hopstream.stages.propagation import pruning, slabs, strategy
from hopstream.stages.propagation.engine.operator import rule_of
from hopstream.stages.propagation.engine.tiling import HopShape, Machine
from hopstream.stages.propagation.walk import ComputedHop, Route, Walk
from hopstream.storage.column_groups import KIND
from hopstream.storage.machine.libraries import PROPAGATING
from hopstream.storage.rows import RowArray


@dataclass(frozen=True)
class Chain:
    walk: Walk
    first: Callable[[], RowArray]  # makes the "hop" artefact of the recipe's matrix

    def results(self, wanted: Sequence[int], keep_last_full: bool = False) -> dict[int, RowArray]:
        """The kept rows of the `wanted` hops. With `keep_last_full`, a later call can go on from there."""
        walk = self.walk
        for missing in self._missing_stretches(wanted):
            self._advance(self._route(missing, wanted), keep_last_full)
        walk.held.drop()
        walk.tidy(wanted, keep_last_full)
        if keep_last_full and walk.workdir.artefact_folders(KIND):
            replace(walk, files=slabs.grouped(walk.files)).tidy(wanted, keep_last_full)
        return {hop: RowArray(*walk.files.paths(walk.recipe.result(hop))) for hop in wanted}

    def _missing_stretches(self, wanted: Sequence[int]) -> list[list[int]]:
        """The missing hops, cut wherever a finished one can be gone on from."""
        stretches: list[list[int]] = [[]]
        for hop in sorted(wanted):
            if not self.walk.files.is_finished(self.walk.recipe.result(hop)):
                stretches[-1].append(hop)
            elif self.walk.kept is None:
                stretches.append([])
        return list(filter(None, stretches))

    def _route(self, missing: list[int], wanted: Sequence[int]) -> Route:
        walk, last = self.walk, missing[-1]
        if walk.kept is None:
            return Route(missing, wanted, {})
        walk.runtime.working_memory("pruning", pruning.pruning_memory(walk.graph.csr.rows))
        found = pruning.frontiers(
            walk.graph.csr, walk.graph.recipe, walk.kept, last, walk.files.row_bytes, walk.workdir
        )
        return Route(missing, wanted, {last - depth: rows for depth, rows in enumerate(found)})

    def _origin(self, route: Route) -> ComputedHop:
        if (level := self.walk.latest_finished(route)) is not None:
            return level
        first = self.first()
        return ComputedHop(0, first, None, [first.path])

    def _advance(self, route: Route, keep_last_full: bool) -> None:
        """Work that was begun goes on in the same way, so that none is lost."""
        walk = self.walk
        is_local = hops_are_local(walk.runtime)
        in_slabs = is_local and slabs.are_begun(walk, route)
        if in_slabs and route.missing[0] > 0:
            return self._in_slabs(route, 0, keep_last_full)
        for level in walk.levels(self._origin(route), route):
            rest = route._replace(missing=[hop for hop in route.missing if hop > level.hop])
            size = self._slab_size(level, rest) if is_local and not in_slabs else 0
            if in_slabs or size:
                return self._in_slabs(rest, size, keep_last_full)

    def _slab_size(self, level: ComputedHop, route: Route) -> int:
        """The groups in a slab, or 0 if the next hop is better computed in bands."""
        walk, task = self.walk, self._task(level.hop, route)
        is_begun = walk.files.paths(walk.recipe.full(level.hop + 1))[0].exists()
        if is_begun or level.rows is not None or not task.is_separable or level.values.chunks == 1:
            return 0
        free_disk = shutil.disk_usage(walk.workdir.path).free
        return strategy.choose_strategy(task, self._machine(), free_disk).slab_groups

    def _in_slabs(self, route: Route, size: int, keep_last_full: bool) -> None:
        task, machine = self._task(0, route), self._machine()
        size = size or strategy.best_slabs(task, machine).slab_groups
        fits = strategy.slab_fits(task, size, machine)
        slabs.Slabs(self.walk, route, partial(self._origin, route), size, fits, keep_last_full).compute()

    def _machine(self) -> Machine:
        runtime = self.walk.runtime
        return Machine.here(runtime, runtime.working_memory(libraries=PROPAGATING) + self.walk.held.nbytes)

    def _task(self, done: int, route: Route) -> strategy.Task:
        """The hops after hop `done`."""
        walk, csr, hops = self.walk, self.walk.graph.csr, range(done + 1, route.last + 1)
        width, itemsize, shapes, source_rows = walk.files.width, walk.files.dtype.itemsize, [], csr.rows
        for frontier in map(route.frontiers.get, hops):
            rows = frontier.count if frontier else csr.rows
            entries = frontier.flags.info["entries"] if frontier else csr.entries
            shapes.append(HopShape(rows, source_rows, width, itemsize, entries, csr.weighted))
            source_rows = rows
        kept, wanted = walk.kept.count if walk.kept else None, [hop in route.missing for hop in hops]
        return strategy.Task(shapes, rule_of(walk.recipe.rule), csr.entries, kept, wanted)
