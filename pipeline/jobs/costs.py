"""What building a graph and propagating over it cost."""

import math
from collections.abc import Container
from dataclasses import replace
from itertools import pairwise
from typing import Any

from hopstream.jobs.estimates import INDEX_BYTES_PER_ROW, Estimate, Forecast
from hopstream.stages.kernels.devices import expects_gpu, hops_are_local
from hopstream.stages.kernels.gpu.memory import PINNED_BYTES
from hopstream.stages.kernels.interface import HUB_ENTRIES, Rule
from hopstream.stages.propagation.engine.costs import hop_cost
from hopstream.stages.propagation.engine.operator import rule_of, rule_recipe
from hopstream.stages.propagation.engine.tiling import HopShape, Machine, tile
from hopstream.stages.propagation.pruning import pruned_bytes, pruning_memory
from hopstream.stages.propagation.strategy import Strategy, Task, choose_strategy, in_bands
from hopstream.stages.settings import HopSettings
from hopstream.storage.column_groups import GROUP_BYTES
from hopstream.storage.machine.runtime import GPU_LIBRARY_BYTES
from hopstream.storage.rows import MAX_CHUNK_ROWS

# On disk: an operator's three float32 scales for each node.
SCALE_BYTES_PER_NODE = 12
# Fewer columns are advised for a hop that reads its input this many times.
MANY_PASSES, FEWEST_COMPONENTS = 4, 32


def graph_cost(forecast: Forecast) -> Estimate:
    layout, sizes, threads = forecast.layout, forecast.sizes, forecast.runtime.threads
    index = min(sizes.nodes, MAX_CHUNK_ROWS) * INDEX_BYTES_PER_ROW + 16 * min(sizes.nodes, layout.run_keys)
    least, wanted = (max(index, layout.shared_memory + n * layout.thread_memory) for n in (1, threads))
    kept = layout.entry_bytes + 32 * sizes.nodes
    peak = max(kept, layout.spill_bytes + max(sizes.edge_scratch_bytes, layout.entry_bytes // 12))
    reads, speeds = 16 * sizes.edges + layout.spill_bytes, forecast.runtime.speeds
    disk = forecast.writing_seconds(layout.spill_bytes + kept) + layout.spill_bytes * speeds.disk_read_byte
    seconds = max(layout.keys * speeds.sorted_key / threads, disk)
    seconds += sizes.deflated * 16 * sizes.edges * speeds.inflated_byte
    return Estimate("graph", *forecast.memory(forecast.libraries, least, wanted), peak, kept, reads, seconds)


def series_costs(
    forecast: Forecast,
    hops: int,
    width: int,
    itemsize: int,
    settings: HopSettings | None = None,
    stored: Container[int] = (),
) -> list[Estimate]:
    """Of hops 1 to `hops` of a matrix with `width` columns. The last and those `stored` are kept."""
    if not hops:
        return []
    runtime, entries = forecast.runtime, forecast.layout.keys
    rule = rule_of(rule_recipe(settings, 1)) if settings else Rule()
    kept = None if forecast.keeps_all else max(1, forecast.kept)
    wanted = [hop in stored or hop == hops for hop in range(1, hops + 1)]
    task = Task(_shapes(forecast, hops, width, itemsize), rule, entries, kept, wanted)
    least, libraries = worst_hop(forecast, width, itemsize)[1], forecast.hop_libraries
    machine = Machine.here(runtime, max(least, runtime.memory - forecast.base(libraries)))
    is_local = hops_are_local(runtime)
    chosen = choose_strategy(task, machine, forecast.disk_left) if is_local else in_bands(task, machine)
    return [_estimate(forecast, task, chosen, hop) for hop in range(1, hops + 1)]


def mean_cost(forecast: Forecast, source_rows: int, width: int, itemsize: int, is_saved: bool) -> Estimate:
    """Of one mean hop, in which the nodes of `forecast` gather from `source_rows` others."""
    nodes, layout, runtime = forecast.sizes.nodes, forecast.layout, forecast.runtime
    shape = HopShape(nodes, source_rows, width, itemsize, layout.keys, layout.weighted)
    least = _with_most_hubs(shape).least_memory()
    machine = Machine.here(runtime, max(least, runtime.memory - forecast.base(forecast.hop_libraries)))
    if not is_saved:
        machine = machine._replace(speeds=machine.speeds._replace(disk_write_byte=0, disk_commit=0))
    tiling = tile(shape, machine, False)[0]
    cost, scales = hop_cost(shape, tiling, machine, False, False), SCALE_BYTES_PER_NODE * nodes
    memory, disk = forecast.memory(forecast.hop_libraries, least, tiling.memory), nodes * shape.row_bytes
    return Estimate("", *memory, disk + scales, disk + scales, cost.reads, cost.seconds)


def reduction_advice(forecast: Forecast, costs: list[Estimate], settings: HopSettings) -> list[str]:
    """For hops that need whole rows, if reading them takes longer than computing."""
    width, itemsize, disk = forecast.sizes.width, forecast.itemsize, forecast.runtime.speeds.disk_read_byte

    def reads_dominate(hop: Estimate, columns: int) -> bool:
        once = forecast.sizes.nodes * columns * itemsize + 4 * forecast.layout.keys
        return hop.reads > MANY_PASSES * once and 2 * hop.reads * disk > (hop.seconds or 0)

    is_reducible = settings.method != "plain" and width >= 2 * FEWEST_COMPONENTS
    if not (is_reducible and costs and reads_dominate(costs[0], width)):
        return []
    columns = 1 << (width // 2).bit_length() - 1
    while True:
        reduced = series_costs(forecast, len(costs), columns, itemsize, settings, range(len(costs)))[0]
        if columns == FEWEST_COMPONENTS or not reads_dominate(reduced, columns):
            break
        columns //= 2
    now, then = (
        f"{hop.reads / 1e9:,.0f} GB in {(hop.seconds or 0) / 60:,.0f} min" for hop in (costs[0], reduced)
    )
    return [
        f"Reading dominates, since NPA needs whole rows: hop 1 reads {now}. With "
        f"source.features.reduce={columns} it would read {then}. Plain hops also read less."
    ]


def worst_hop(forecast: Forecast, width: int, itemsize: int) -> tuple[HopShape, int]:
    """A full hop with as many hubs in one chunk as there can be, and the least memory for any hop."""
    nodes, layout = forecast.sizes.nodes, forecast.layout
    worst = _with_most_hubs(HopShape(nodes, nodes, width, itemsize, layout.keys, layout.weighted))
    pruning = 0 if forecast.keeps_all else pruning_memory(nodes)
    return worst, max(worst.least_memory(), pruning, min(nodes, MAX_CHUNK_ROWS) * INDEX_BYTES_PER_ROW)


def _with_most_hubs(shape: HopShape) -> HopShape:
    return replace(shape, chunk_hubs=min(shape.height, shape.entries // HUB_ENTRIES))


def _rows_by_hop(forecast: Forecast, hops: int, row_bytes: int) -> list[int]:
    """The rows that each hop computes, were the kept nodes' neighbours spread at random."""
    nodes, degree = forecast.sizes.nodes, forecast.layout.keys / forecast.sizes.nodes
    pruned: list[int] = []
    rows, room = float(max(1, forecast.kept)), float(nodes * row_bytes)
    while not forecast.keeps_all and len(pruned) < hops:
        if (room := room - pruned_bytes(rows, rows * degree, row_bytes, forecast.layout.weighted)) < 0:
            break
        pruned.append(int(rows))
        rows = nodes - (nodes - rows) * math.exp(-rows * degree / nodes)
    return [nodes] * (hops - len(pruned)) + pruned[::-1]


def _shapes(forecast: Forecast, hops: int, width: int, itemsize: int) -> list[HopShape]:
    nodes, layout = forecast.sizes.nodes, forecast.layout
    return [
        HopShape(rows, before, width, itemsize, layout.keys * rows // nodes, layout.weighted)
        for before, rows in pairwise([nodes, *_rows_by_hop(forecast, hops, width * itemsize)])
    ]


def _estimate(forecast: Forecast, task: Task, chosen: Strategy, hop: int) -> Estimate:
    shape, tiling, cost = task.shapes[hop - 1], chosen.tilings[hop - 1], chosen.costs[hop - 1]
    nodes, row_bytes, runtime = task.nodes, shape.row_bytes, forecast.runtime
    worst, least = worst_hop(forecast, shape.width, shape.itemsize)
    wanted = tile(worst, Machine(1 << 62, runtime.threads), len(task.shapes) > 1)[0].memory
    wanted += 0 if forecast.keeps_all else pruning_memory(nodes)
    # A full hop is deleted before the next one's kept rows are copied out; a pruned one is not.
    kept, scales = forecast.kept * row_bytes, SCALE_BYTES_PER_NODE * nodes * (hop == 1)
    peak = kept + pruned_bytes(shape.rows, shape.entries, row_bytes, shape.weighted)
    peak = nodes * row_bytes if shape.rows == nodes else peak
    detail = (
        "in memory" if tiling.resident else f"{tiling.passes(shape)} bands × {tiling.panels(shape)} panels"
    )
    if chosen.slab_groups:
        columns = chosen.slab_groups * GROUP_BYTES // shape.itemsize
        detail = f"{-(-shape.width // columns)} slabs of {columns} columns"
        if forecast.keeps_all:  # the slabs of all later hops, and one joined
            peak = (len(task.shapes) - hop + 2) * nodes * row_bytes
        elif hop > 1:  # of one slab, and a run may choose wider ones than the plan does
            peak -= min(peak, shape.rows * row_bytes * (1 + (shape.rows < nodes))) / 2
    if expects_gpu(runtime):
        # Bands are sized by the GPU's free memory, which only the run finds out, so assume the whole budget.
        # device=auto can fall back to the CPU, so only a GPU that is asked for raises the least memory.
        detail, wanted = "on the GPU", runtime.memory
        least += 0 if runtime.device == "auto" else GPU_LIBRARY_BYTES + PINNED_BYTES
    detail += f", about {shape.rows:,} rows" if shape.rows < nodes else ""
    memory = forecast.memory(forecast.hop_libraries, least, wanted)
    disk = int(peak) + scales, kept + scales
    extras: dict[str, Any] = {"writes": cost.writes, "interleaved": chosen.slab_groups > 0}
    return Estimate(f"hop {hop}", *memory, *disk, cost.reads, cost.seconds, detail, kept, **extras)
