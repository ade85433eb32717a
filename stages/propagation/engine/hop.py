"""Computes and seals one hop, in this process or on a Dask cluster."""

import logging
from dataclasses import replace

import numpy as np

from hopstream.stages.features import warn_if_flushed
from hopstream.stages.kernels.cpu.kernel import load_kernel
from hopstream.stages.kernels.devices import device_memory_for
from hopstream.stages.kernels.gpu.memory import PINNED_BYTES
from hopstream.stages.propagation.engine.bands import Hop, compute_bands
from hopstream.stages.propagation.engine.panels import is_mappable
from hopstream.stages.propagation.engine.statistics import summarise_hop
from hopstream.stages.propagation.engine.tiling import HopShape, Machine, choose_gpu_tiling, chunk_loads, tile
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray

log = logging.getLogger("hopstream")


def compute_hop(hop: Hop, runtime: Runtime) -> None:
    """Compute the chunks that `hop.out` lacks, and seal it."""
    out, csr = hop.out, hop.operator.csr
    if out.missing_chunks():
        entries, hubs = chunk_loads(csr, out.height)
        sizes = len(out), len(hop.source), out.shape[1], out.dtype.itemsize, csr.entries, csr.weighted
        shape = HopShape(*sizes, hubs, (out.height, hop.source.height))
        if runtime.scheduler:
            from hopstream.stages.propagation.engine.cluster import compute_on_cluster

            compute_on_cluster(hop, shape, entries, runtime)
        else:
            _compute_here(hop, shape, entries, runtime)
    notes = out.notes()
    statistics = summarise_hop(notes, len(out), whole=hop.own is hop.source)
    out.seal({"statistics": statistics, "devices": sorted({note["device"] for note in notes})})
    if not hop.is_standardised:
        warn_if_flushed(hop.title, notes)


def _compute_here(hop: Hop, shape: HopShape, entries: np.ndarray, runtime: Runtime) -> None:
    missing, least, held = hop.out.missing_chunks(), shape.least_memory(), hop.held
    held.drop_unless_like(hop.source)
    if on_device := device_memory_for(
        runtime, hop.rule, shape.least_buffers(), least - held.nbytes, hop.title
    ):
        held.drop()
        memory = runtime.working_memory(hop.title, least + PINNED_BYTES)
        threads = shape.threads_within(memory - PINNED_BYTES, runtime.threads)
        tiling = choose_gpu_tiling(shape, memory, on_device, threads)
        tiling = tiling._replace(maps_panels=not tiling.resident and is_mappable(hop.source))
    else:
        load_kernel(hop.rule, shape.itemsize, shape.source_rows, shape.width)
        machine = Machine.here(runtime, runtime.working_memory(hop.title, least - held.nbytes) + held.nbytes)
        if shape.resident_memory(machine.threads) > machine.memory:  # the plan could only guess this
            machine = machine.mapping_huge_pages(is_mappable(hop.source))
        is_whole = hop.own is hop.source and len(missing) == hop.out.chunks
        may_hold = is_whole and (hop.is_followed or held.has_spare)
        tiling, threads = tile(shape, machine, may_hold, isinstance(hop.source, RowArray))
    if not tiling.resident:
        held.drop()
    elif not tiling.holds_result:
        held.drop_spare()
    bands = tiling.cut_bands(missing, entries)
    if len(missing) < hop.out.chunks:
        log.info("%s: resuming with %d of %d chunks left.", hop.title, len(missing), hop.out.chunks)
    if tiling.buffers:
        strips = -(-shape.source_rows // tiling.buffers.strip_rows)
        log.debug("%s: %d bands × %d strips on the GPU.", hop.title, len(bands), strips)
    elif not tiling.resident:
        log.debug("%s: %d bands × %d panels.", hop.title, len(bands), tiling.panels(shape))
    rows = sum(stop - start for start, stop in map(hop.out.chunk_rows, missing))
    with runtime.progress(hop.title, rows, "rows") as advance:
        compute_bands(hop, bands, tiling, replace(runtime, threads=threads), advance)
