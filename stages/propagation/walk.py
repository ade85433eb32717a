"""Goes from hop to hop in bands, keeping only the hops and rows that are wanted."""

from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from hopstream.stages.graph.build import Graph
from hopstream.stages.parallel import write_rows
from hopstream.stages.propagation import pruning
from hopstream.stages.propagation.engine.held import HeldHops
from hopstream.stages.propagation.engine.operator import build_operator, rule_of
from hopstream.stages.propagation.hop_files import HopFiles
from hopstream.stages.propagation.recipe import ChainRecipe
from hopstream.stages.selection import Selection, selected_batches
from hopstream.storage.artefact import fingerprint_of
from hopstream.storage.column_groups import HopRows
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir


class ComputedHop(NamedTuple):
    hop: int
    values: HopRows
    rows: Selection | None  # a frontier; None for all nodes
    paths: list[Path]  # to delete once it is not needed


class Route(NamedTuple):
    """What is left to do."""

    missing: list[int]  # the wanted hops that are to be made, ascending
    wanted: Sequence[int]
    frontiers: dict[int, Selection]  # the rows of the hops that are pruned

    @property
    def last(self) -> int:
        return self.missing[-1]


@dataclass(frozen=True)
class Walk:
    recipe: ChainRecipe
    graph: Graph
    files: HopFiles
    kept: Selection | None
    runtime: Runtime
    title: str = "hop"
    timed: Callable[[str], AbstractContextManager[Any]] = nullcontext
    held: HeldHops = field(default_factory=HeldHops)
    fits: bool = False  # whether each hop is known to fit in memory, beside what pruning needs
    keep: Container[str] = ()  # the fingerprints of the hops that others need

    @property
    def workdir(self) -> Workdir:
        return self.files.workdir

    def stage(self, hop: int) -> AbstractContextManager[Any]:
        return self.timed(f"{self.title} {hop}" if hop else "features")

    def discard(self, *paths: Path) -> None:
        self.workdir.discard(*(path for path in paths if fingerprint_of(path) not in self.keep))

    def is_cache(self, hop: int, wanted: Sequence[int]) -> bool:
        """Whether the hop for all nodes is only an intermediate result."""
        return self.kept is not None or hop not in wanted

    def level_recipe(self, hop: int, route: Route, rows: Selection | None) -> dict[str, Any]:
        return self.recipe.full(hop) if rows is None else self.recipe.pruned(hop, route.last)

    def opened(self, hop: int, recipe: dict[str, Any], rows: Selection | None) -> ComputedHop:
        return ComputedHop(hop, self.files.open(recipe), rows, self.files.paths(recipe))

    def latest_finished(self, route: Route) -> ComputedHop | None:
        """The best hop to go on from."""
        for hop in range(route.missing[0], -1, -1):
            for rows in [route.frontiers[hop], None] if hop in route.frontiers else [None]:
                recipe = self.level_recipe(hop, route, rows)
                if self.files.has(recipe) and self.files.is_finished(recipe):
                    return self.opened(hop, recipe, rows)
        return None

    def levels(self, level: ComputedHop, route: Route) -> Iterator[ComputedHop]:
        """Computes the hops after `level`. Before each, it gives the one that it is about to read."""
        while True:
            if self.kept is not None and level.hop in route.missing:
                self._write_kept_rows(level, self.kept, is_followed=level.hop < route.last)
            if level.hop == route.last:
                return
            yield level
            with self.stage(level.hop + 1):
                previous, level = level, self._next(level, route)
            last_full = previous.rows is None and level.rows is not None
            if self.is_cache(previous.hop, route.wanted) and not last_full:
                self.discard(*previous.paths)

    def tidy(self, wanted: Sequence[int], keep_last_full: bool) -> None:
        """Delete the intermediate hops. With `keep_last_full`, a later walk can go on from the last."""
        fulls = [self.recipe.full(hop) for hop in range(max(wanted) + 1) if self.is_cache(hop, wanted)]
        cached = list(filter(self.files.has, fulls))
        if cached and keep_last_full:
            self.files.is_finished(cached.pop())
        self.discard(*(path for recipe in cached for path in self.files.paths(recipe)))

    def _next(self, level: ComputedHop, route: Route) -> ComputedHop:
        from hopstream.stages.propagation.engine.bands import Hop
        from hopstream.stages.propagation.engine.hop import compute_hop

        source, hop, rows = level.values, level.hop + 1, route.frontiers.get(level.hop + 1)
        recipe = self.level_recipe(hop, route, rows)
        out = self.files.create(recipe, rows.count if rows else len(source))
        if not out.finished:
            operator = build_operator(self.graph, self.recipe.r, self.recipe.self_loops, self.workdir)
            own, scratch = source, self.workdir.scratch / "pruned"
            if rows is not None:
                in_memory = self._in_memory(source, is_followed=True)
                room = self.runtime.working_memory() // pruning.pruning_memory(self.graph.csr.rows)
                threads = max(1, min(room, self.runtime.threads))
                operator, own = pruning.restrict(
                    operator, source, rows, level.rows, scratch, in_memory, threads
                )
            title, rule = f"{self.title} {hop}", rule_of(self.recipe.rule)
            is_followed, is_standardised = hop < route.last, self.recipe.is_standardised
            work = Hop(title, operator, rule, source, own, out, self.held, is_followed, is_standardised)
            compute_hop(replace(work, is_read_back=is_followed or self.kept is not None), self.runtime)
            durable.remove_folder(scratch)
        return ComputedHop(hop, out, rows, self.files.paths(recipe))

    def _in_memory(self, values: HopRows, is_followed: bool) -> Any:
        """The values, if they are held or are about to be. It leaves room for selecting rows from them."""
        needed = pruning.pruning_memory(self.graph.csr.rows)
        if self.runtime.working_memory() < needed:
            self.held.drop_spare()
        if self.fits and is_followed:
            with ThreadPoolExecutor(self.runtime.threads) as pool:
                return self.held.load(values, pool)
        if self.runtime.working_memory() < needed:
            self.held.drop()
        return self.held.rows_of(values)

    def _write_kept_rows(self, level: ComputedHop, kept: Selection, is_followed: bool) -> None:
        out = self.files.create(self.recipe.result(level.hop), kept.count)
        if out.finished:
            return
        with self.stage(level.hop):
            in_memory = self._in_memory(level.values, is_followed)
            mask = kept.mask() if level.rows is None else kept.mask()[level.rows.mask()]
            write_rows(out, selected_batches(level.values, mask, in_memory))
            out.seal(level.values.info)
