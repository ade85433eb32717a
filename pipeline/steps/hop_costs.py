"""What a series of hops costs, for any step that propagates."""

import math
from dataclasses import replace

from hopstream.stages.kernels.devices import expects_gpu
from hopstream.stages.kernels.gpu.memory import PINNED_BYTES
from hopstream.stages.kernels.interface import HUB_ENTRIES
from hopstream.stages.propagation.engine.tiling import HopShape, choose_tiling, tile_here, tiling_seconds
from hopstream.stages.propagation.pruning import pruned_bytes, pruning_memory
from hopstream.steps.estimates import INDEX_BYTES_PER_ROW, Estimate, Forecast
from hopstream.storage.libraries import PROPAGATING
from hopstream.storage.rows import MAX_CHUNK_ROWS
from hopstream.storage.runtime import GPU_LIBRARY_BYTES

# One core's time for an entry of the graph: a fixed part, and a part for each byte of a row.
ENTRY_SECONDS, ENTRY_SECONDS_PER_BYTE = 40e-9, 0.2e-9
# On disk: an operator's three float32 scales for each node.
SCALE_BYTES_PER_NODE = 12


def series_costs(forecast: Forecast, hops: int, width: int, itemsize: int) -> list[Estimate]:
    """Of hops 1 to `hops` of a matrix with `width` columns."""
    by_hop = enumerate(_rows_by_hop(forecast, hops, width * itemsize), 1)
    return [_hop_cost(forecast, hop, rows, width, itemsize) for hop, rows in by_hop]


def worst_hop(forecast: Forecast, width: int, itemsize: int) -> tuple[HopShape, int]:
    """A full hop with as many hubs in one chunk as there can be, and the least memory for any hop."""
    nodes = forecast.sizes.nodes
    full = HopShape(nodes, nodes, width, itemsize, forecast.layout.keys, forecast.layout.weighted)
    worst = replace(full, chunk_hubs=min(full.height, full.entries // HUB_ENTRIES))
    pruning = 0 if forecast.keeps_all else pruning_memory(nodes)
    return worst, max(worst.least_memory(), pruning, min(nodes, MAX_CHUNK_ROWS) * INDEX_BYTES_PER_ROW)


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


def _hop_cost(forecast: Forecast, hop: int, rows: int, width: int, itemsize: int) -> Estimate:
    nodes, row_bytes, runtime, layout = (
        forecast.sizes.nodes,
        width * itemsize,
        forecast.runtime,
        forecast.layout,
    )
    shape = HopShape(rows, nodes, width, itemsize, layout.keys * rows // nodes, layout.weighted)
    (worst, least), libraries = worst_hop(forecast, width, itemsize), PROPAGATING | forecast.held_libraries
    room = max(least, runtime.memory - forecast.base(libraries))
    tiling, threads, page_cache = tile_here(shape, room, runtime.threads)
    wanted, passes = choose_tiling(worst, 1 << 62, threads).memory, tiling.passes(shape)
    # A full hop is deleted before the next one's kept rows are copied out; a pruned one is not.
    kept, scales = forecast.kept * row_bytes, SCALE_BYTES_PER_NODE * nodes * (hop == 1)
    peak = (
        nodes * row_bytes
        if rows == nodes
        else kept + pruned_bytes(rows, shape.entries, row_bytes, shape.weighted)
    )
    seconds = shape.entries * (ENTRY_SECONDS + ENTRY_SECONDS_PER_BYTE * row_bytes) / threads
    seconds += tiling_seconds(shape, tiling, threads, page_cache)
    reads = passes * nodes * row_bytes + shape.entries * shape.entry_bytes
    detail = "in memory" if tiling.resident else f"{passes} bands × {tiling.panels(shape)} panels"
    if expects_gpu(runtime):
        # Bands are sized by the GPU's free memory, which only the run finds out, so assume the whole budget.
        # device=auto can fall back to the CPU, so only a GPU that is asked for raises the least memory.
        detail, wanted = "on the GPU", runtime.memory
        least += 0 if runtime.device == "auto" else GPU_LIBRARY_BYTES + PINNED_BYTES
    detail += f", about {rows:,} rows" if rows < nodes else ""
    memory = forecast.memory(libraries, least, wanted)
    return Estimate(f"hop {hop}", *memory, int(peak) + scales, kept + scales, reads, seconds, detail, kept)
