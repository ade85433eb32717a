"""Whether hops are computed in bands of whole rows or in slabs of columns, and what each way costs.

Both give the same bits. `plan` and `run` share this choice.
"""

from dataclasses import replace
from typing import NamedTuple

from hopstream.stages.kernels.interface import REPLACE, UNIFORM, Rule
from hopstream.stages.propagation.engine.costs import Cost, copying_cost, hop_cost
from hopstream.stages.propagation.engine.tiling import HopShape, Machine, Tiling, tile
from hopstream.stages.propagation.pruning import pruning_memory
from hopstream.storage.column_groups import GROUP_BYTES, column_groups, group_height

# Restricting the graph for a pruned hop, in sorted keys: for each of its entries, and each one that is kept.
SCANNED_KEYS, RESTRICTED_KEYS = 0.02, 0.4
# Slabs read less, so they are taken even if they seem this much slower.
SLAB_TOLERANCE = 1.05
# Memory that is left free beside a slab, as a share of it, since the run measures what is free again later.
SLAB_MARGIN = 0.02
# The same for the least that slabs need, in bytes.
LEAST_MARGIN = 32 << 20


class Task(NamedTuple):
    """Consecutive hops of one matrix."""

    shapes: list[HopShape]  # of their whole rows
    rule: Rule
    entries: int  # of the whole graph
    kept: int | None  # the rows that are wanted; None for all
    wanted: list[bool]  # for each hop

    @property
    def nodes(self) -> int:
        return self.shapes[0].source_rows

    @property
    def is_separable(self) -> bool:
        """Whether each column can be computed without the others."""
        return (self.rule.similarity, self.rule.mix) == (UNIFORM, REPLACE)


class Strategy(NamedTuple):
    costs: list[Cost]  # of each hop
    tilings: list[Tiling]  # for slabs, of the widest
    slab_groups: int = 0  # the groups of columns in a slab; 0 for bands

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs)


def choose_strategy(task: Task, machine: Machine, free_disk: float) -> Strategy:
    bands, first = in_bands(task, machine), task.shapes[0]
    if not task.is_separable or bands.tilings[0].resident or first.rows < task.nodes:
        return bands
    # Joining the slabs of all rows takes the room of one more hop.
    is_tight = task.kept is None and free_disk < (sum(task.wanted) + 2) * first.rows * first.row_bytes
    is_small = machine.memory < _least_for_slabs(task) + LEAST_MARGIN
    if is_tight or is_small or first.row_bytes <= GROUP_BYTES:
        return bands
    slabs = best_slabs(task, machine)
    return slabs if slabs.seconds < SLAB_TOLERANCE * bands.seconds else bands


def in_bands(task: Task, machine: Machine, groups: int = 1, is_loaded: bool = False) -> Strategy:
    """Also for one slab of several `groups`. The source of the first slab `is_loaded` beforehand."""
    costs, tilings, is_held, is_slab = [], [], is_loaded, task.shapes[0].heights is not None
    for number, (shape, is_wanted) in enumerate(zip(task.shapes, task.wanted, strict=True), 1):
        is_pruned, is_followed = shape.rows < task.nodes, number < len(task.shapes)
        tiling, threads = tile(shape, machine, is_followed and not is_pruned, may_map=groups == 1)
        attention = task.rule.similarity != UNIFORM
        cost = hop_cost(shape, tiling, machine._replace(threads=threads), attention, is_held, groups)
        # A slab is loaded for the next hop before its rows are selected, and so is read only once.
        is_preloaded = is_slab and tiling.resident
        if is_pruned:
            cost = cost.plus(_restricting_cost(task, shape, machine, is_held or is_preloaded))
        is_held = tiling.holds_result
        is_cut = is_wanted and task.kept not in (None, shape.rows)
        if is_cut and not (is_held or (is_preloaded and is_followed)):
            cost = cost.plus(copying_cost(machine._replace(threads=1), shape.rows * shape.row_bytes))
        costs.append(cost)
        tilings.append(tiling)
    return Strategy(costs, tilings)


def _restricting_cost(task: Task, shape: HopShape, machine: Machine, is_held: bool) -> Cost:
    alone, source = machine._replace(threads=1), 0 if is_held else shape.source_rows * shape.row_bytes
    graph = copying_cost(alone, task.entries * shape.entry_bytes, shape.entries * shape.entry_bytes)
    own_rows = copying_cost(alone, source, shape.rows * shape.row_bytes)
    keys = SCANNED_KEYS * task.entries + RESTRICTED_KEYS * shape.entries
    return graph.plus(own_rows, Cost(keys * machine.speeds.sorted_key))


def best_slabs(task: Task, machine: Machine) -> Strategy:
    """The widest that fit, or narrower ones that stay in memory from hop to hop."""
    # Slabs that were begun go on under any budget. One that is too small is refused by the hop itself.
    machine = machine._replace(memory=max(machine.memory, _least_for_slabs(task)))
    groups = len(column_groups(task.shapes[0].width, task.shapes[0].itemsize))
    widest = next((count for count in range(groups, 1, -1) if slab_fits(task, count, machine)), 1)
    evened = {-(-groups // -(-groups // count)) for count in (widest, max(1, widest // 2))}
    return min((in_slabs(task, machine, count) for count in sorted(evened)), key=lambda each: each.seconds)


def _least_for_slabs(task: Task) -> int:
    """It can exceed that for bands, since a group's chunks have more rows."""
    narrowest = _narrowed(task, GROUP_BYTES // task.shapes[0].itemsize)
    return max(shape.least_memory() for shape in narrowest.shapes)


def slab_fits(task: Task, groups: int, machine: Machine) -> bool:
    shape = _narrowed(task, groups * GROUP_BYTES // task.shapes[0].itemsize).shapes[0]
    beside = shape.panel_bytes(shape.source_chunks) + pruning_memory(task.nodes)
    return (1 + SLAB_MARGIN) * max(beside, shape.resident_memory(machine.threads)) <= machine.memory


def in_slabs(task: Task, machine: Machine, slab_groups: int) -> Strategy:
    whole, fits = task.shapes[0], slab_fits(task, slab_groups, machine)
    columns = min(whole.width, slab_groups * GROUP_BYTES // whole.itemsize)
    count, rest = divmod(whole.width, columns)

    def slab(width: int, is_loaded: bool = False) -> Strategy:
        return in_bands(_narrowed(task, width), machine, -(-width * whole.itemsize // GROUP_BYTES), is_loaded)

    first, others = slab(columns, fits), [cost.times(count - 1) for cost in slab(columns).costs]
    by_slab = [first.costs, others, *([slab(rest).costs] if rest else [])]
    costs = [Cost().plus(*each) for each in zip(*by_slab, strict=True)]
    hop_bytes, dealt = task.nodes * whole.row_bytes, (whole.width - fits * columns) * whole.itemsize
    files = dealt // GROUP_BYTES * task.nodes // group_height(task.nodes, whole.row_bytes)
    costs[0] = costs[0].plus(copying_cost(machine, hop_bytes, task.nodes * dealt, files))
    joined = (task.kept or task.nodes) * whole.row_bytes  # and the hop before is read for the statistics
    joining = copying_cost(machine, 2 * joined, joined)
    costs = [cost.plus(joining.times(wanted)) for cost, wanted in zip(costs, task.wanted, strict=True)]
    return Strategy(costs, first.tilings, slab_groups)


def _narrowed(task: Task, width: int) -> Task:
    def narrowed(shape: HopShape) -> HopShape:
        heights = group_height(shape.rows, shape.row_bytes), group_height(shape.source_rows, shape.row_bytes)
        return replace(shape, width=min(width, shape.width), heights=heights)

    return task._replace(shapes=list(map(narrowed, task.shapes)))
