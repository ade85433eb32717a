"""A matrix propagated hop after hop, keeping only the hops and rows that are wanted."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hopstream.stages.graph.build import Graph
from hopstream.stages.propagation import pruning
from hopstream.stages.propagation.engine.operator import build_operator, operator_recipe, rule_of
from hopstream.stages.propagation.engine.panels import ReusedArray
from hopstream.stages.selection import Selection, selected_batches
from hopstream.storage import durable
from hopstream.storage.rows import RowArray
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir import Workdir


@dataclass(frozen=True)
class ChainRecipe:
    """The recipes of a chain's hops. It computes nothing, so `plan` and `status` use it too."""

    matrix: dict[str, Any]
    graph: dict[str, Any]
    r: float
    self_loops: str
    rule: dict[str, Any]  # as `rule_recipe` gives it
    kept: Any  # the recipe of the kept rows; None if all are kept

    def full(self, hop: int) -> dict[str, Any]:
        """The recipe of `hop` for all nodes."""
        if hop == 0:
            return self.matrix
        rule = {f"propagate.{name}": value for name, value in self.rule.items()}
        return self.matrix | operator_recipe(self.graph, self.r, self.self_loops) | rule | {"hop": hop}

    def result(self, hop: int) -> dict[str, Any]:
        """The recipe of `hop` for the kept rows."""
        return self.full(hop) if self.kept is None else self.full(hop) | {"rows": self.kept}

    def pruned(self, hop: int, last: int) -> dict[str, Any]:
        """The recipe of `hop` for only the rows that the result of hop `last` depends on."""
        if hop == last:
            return self.result(hop)
        return self.full(hop) | {"rows": pruning.frontier_recipe(self.graph, self.kept, last - hop)}


class ComputedHop(NamedTuple):
    """A computed hop, of all nodes or of a frontier."""

    hop: int
    values: RowArray
    rows: Selection | None


@dataclass(frozen=True)
class Chain:
    recipe: ChainRecipe
    graph: Graph
    first: Callable[[], RowArray]  # makes the "hop" artefact of `recipe.matrix`
    row_bytes: int
    kept: Selection | None
    workdir: Workdir
    runtime: Runtime
    title: str = "hop"
    timed: Callable[[str], AbstractContextManager[Any]] = nullcontext
    reused: ReusedArray = field(default_factory=ReusedArray)

    def results(self, wanted: Sequence[int], keep_last_full: bool = False) -> dict[int, RowArray]:
        """The kept rows of the `wanted` hops. With `keep_last_full`, a later call can go on from there."""
        missing = [hop for hop in wanted if not self._is_finished(self.recipe.result(hop))]
        if self.kept is None:
            for hop in [hop for hop in missing if hop - 1 in wanted or hop == 0]:
                self._advance([hop], wanted)
                missing.remove(hop)
        if missing:
            self._advance(missing, wanted)
        self.reused.drop()
        cached = [k for k in range(max(wanted) + 1) if self._is_cache(k, wanted) and self._has_full(k)]
        if cached and keep_last_full:
            self.workdir.artefact("hop", self.recipe.full(cached.pop()))
        self.workdir.discard(*(self.workdir.locate("hop", self.recipe.full(hop)) for hop in cached))
        return {hop: RowArray(self.workdir.locate("hop", self.recipe.result(hop))) for hop in wanted}

    def _is_finished(self, recipe: dict[str, Any]) -> bool:
        return self.workdir.artefact("hop", recipe).finished

    def _is_cache(self, hop: int, wanted: Sequence[int]) -> bool:
        """Whether the hop for all nodes is only an intermediate result."""
        return self.kept is not None or hop not in wanted

    def _has_full(self, hop: int) -> bool:
        return self.workdir.has("hop", self.recipe.full(hop))

    def _advance(self, missing: list[int], wanted: Sequence[int]) -> None:
        last = max(missing)
        needed: dict[int, Selection] = {}
        if self.kept is not None:
            self.runtime.working_memory("pruning", pruning.pruning_memory(self.graph.csr.rows))
            arguments = (self.graph.csr, self.graph.recipe, self.kept, last, self.row_bytes, self.workdir)
            needed = {last - depth: rows for depth, rows in enumerate(pruning.frontiers(*arguments))}
        level = self._starting_point(min(missing), last, needed)
        while True:
            if self.kept is not None and level.hop in missing:
                self._write_kept_rows(level, self.kept)
            if level.hop == last:
                return
            with self.timed(f"{self.title} {level.hop + 1}"):
                previous, level = level, self._next(level, last, needed.get(level.hop + 1))
            last_full = previous.rows is None and level.rows is not None
            if self._is_cache(previous.hop, wanted) and not last_full:
                self.workdir.discard(previous.values.path)

    def _level_recipe(self, hop: int, last: int, rows: Selection | None) -> dict[str, Any]:
        return self.recipe.full(hop) if rows is None else self.recipe.pruned(hop, last)

    def _starting_point(self, latest: int, last: int, needed: dict[int, Selection]) -> ComputedHop:
        for hop in range(latest, 0, -1):
            for rows in (needed.get(hop), None):
                recipe = self._level_recipe(hop, last, rows)
                if self.workdir.has("hop", recipe) and self._is_finished(recipe):
                    return ComputedHop(hop, RowArray(self.workdir.locate("hop", recipe)), rows)
        return ComputedHop(0, self.first(), None)

    def _next(self, level: ComputedHop, last: int, rows: Selection | None) -> ComputedHop:
        from hopstream.stages.propagation.engine.bands import Hop
        from hopstream.stages.propagation.engine.hop import compute_hop

        source, hop = level.values, level.hop + 1
        path = self.workdir.artefact("hop", self._level_recipe(hop, last, rows)).path
        out = RowArray.create(path, (rows.count if rows else len(source), source.shape[1]), source.dtype)
        if not out.finished:
            operator = build_operator(self.graph, self.recipe.r, self.recipe.self_loops, self.workdir)
            own, scratch = source, self.workdir.scratch / "pruned"
            if rows is not None:
                self.reused.drop()
                operator, own = pruning.restrict(operator, source, rows, level.rows, scratch)
            title, rule = f"{self.title} {hop}", rule_of(self.recipe.rule)
            compute_hop(Hop(title, operator, rule, source, own, out, self.reused), self.runtime)
            durable.remove_folder(scratch)
        return ComputedHop(hop, out, rows)

    def _write_kept_rows(self, level: ComputedHop, kept: Selection) -> None:
        path = self.workdir.artefact("hop", self.recipe.result(level.hop)).path
        out = RowArray.create(path, (kept.count, level.values.shape[1]), level.values.dtype)
        if not out.finished:
            mask = kept.mask() if level.rows is None else kept.mask()[level.rows.mask()]
            with self.timed(f"{self.title} {level.hop}" if level.hop else "features"):
                out.fill(selected_batches(level.values, mask))
                out.seal(level.values.info)
