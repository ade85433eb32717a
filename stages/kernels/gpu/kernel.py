"""Runs the Triton kernels over a band. Panels are packed into two slabs: one fills, one is swept."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from hopstream.stages.kernels.gpu import triton_sweep
from hopstream.stages.kernels.gpu.cuda import Device
from hopstream.stages.kernels.gpu.memory import Arrays, Buffers
from hopstream.stages.kernels.gpu.transfers import Link
from hopstream.stages.kernels.interface import HUB_ENTRIES, Band, Entries, Panel, Rule

WIDEST_BLOCK = 4096
MOST_EDGES = 16
VALUES_PER_WARP = 512  # of a step's (edges, block) tile; more would spill registers
FLOAT32_RANGE = (1e-37, 1e37)


def tile_of(width: int) -> dict[str, int]:
    block = min(WIDEST_BLOCK, 1 << (width - 1).bit_length())
    edges = min(MOST_EDGES, max(1, VALUES_PER_WARP // block))
    return {"WIDTH": width, "BLOCK": block, "EDGES": edges, "num_warps": max(1, block // VALUES_PER_WARP)}


def hub_pieces(offsets: np.ndarray, hubs: np.ndarray, first: int, stop: int) -> np.ndarray:
    """(row, first entry) of each run of HUB_ENTRIES that `hubs` have among entries `first` to `stop`."""
    begins, ends = np.clip(offsets[hubs], first, stop), np.clip(offsets[hubs + 1], first, stop)
    counts = -(-(ends - begins) // HUB_ENTRIES)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.stack([np.repeat(hubs, counts), np.repeat(begins, counts) + within * HUB_ENTRIES], axis=1)


@dataclass
class Slab:
    """Rows `first` to `stop` of the previous hop. `swept` passes when no kernel reads them any more."""

    arrays: dict[str, torch.Tensor]
    swept: Any
    first: int = 0
    stop: int = 0


class GpuKernel:
    """A `Kernel`. Once it holds the whole previous hop, an empty panel at the hop's end stands for all."""

    def __init__(self, rule: Rule, buffers: Buffers, device: Device, pool: Executor, threads: int) -> None:
        self.rule, self.buffers, self.device = rule, buffers, device
        self.link = Link(device, pool, threads)
        self.arrays = self._allocate(buffers.band_arrays())
        self.slabs = deque(
            Slab(self._allocate(buffers.slab_arrays()), device.kernels.mark()) for _ in range(buffers.slabs)
        )
        self.has_hop = False

    def _allocate(self, arrays: Arrays) -> dict[str, torch.Tensor]:
        return {name: self.device.empty(shape, dtype) for name, (shape, dtype) in arrays.items()}

    def begin(self, band: Band) -> None:
        """The device is idle here, since the band before ended by waiting for its results."""
        self.band, self.carried = band, False
        self.hubs = np.flatnonzero(np.diff(band.offsets) > HUB_ENTRIES)
        if len(self.hubs) > self.buffers.hubs:
            raise ValueError(f"{len(self.hubs)} hubs do not fit device buffers for {self.buffers.hubs}")
        hub_slots = np.zeros(len(band.own), np.int32)
        hub_slots[self.hubs] = np.arange(len(self.hubs))
        self._upload(own=band.own, scales=band.scales, offsets=band.offsets, hub_slots=hub_slots)
        self.device.kernels.run(self.arrays["hub_sums"][: len(self.hubs)].zero_)

    def load(self, entries: Entries) -> None:
        self.loaded = range(entries.first, entries.first + len(entries.columns))
        pieces = hub_pieces(self.band.offsets, self.hubs, self.loaded.start, self.loaded.stop)
        self.pieces = len(pieces)
        self.device.copies.wait(self.device.kernels.mark())  # they may still read the entries before these
        self._upload(columns=entries.columns, weights=entries.weights, pieces=pieces)

    def _upload(self, **arrays: np.ndarray) -> None:
        for name, values in arrays.items():
            self.link.upload(values, self.arrays[name])

    def gather(self, panel: Panel, last: bool) -> None:
        if not self.has_hop:
            self._pack(panel)
        if last or panel.first + len(panel.column_scales) == self.buffers.source_rows:
            self._sweep(last)
        if last:
            self.device.copies.wait(self.device.kernels.mark())
            self.link.download(self.arrays["own"], self.band.out)
            self.link.download(self.arrays["measures"], self.band.measures)

    def _pack(self, panel: Panel) -> None:
        """Copy the panel into slabs. A full one is swept only when more rows come, as it may be the last."""
        done = 0
        for chunk in panel.chunks:
            while len(chunk):
                if self.slabs[0].stop - self.slabs[0].first == self.buffers.slab_rows:
                    self._sweep(last=False)
                slab = self.slabs[0]
                if slab.first == slab.stop:
                    slab.first = slab.stop = panel.first + done
                    self.device.copies.wait(slab.swept)
                held = slab.stop - slab.first
                count = min(len(chunk), self.buffers.slab_rows - held)
                self.link.upload(chunk[:count], slab.arrays["slab"][held:])
                self.link.upload(panel.column_scales[done : done + count], slab.arrays["slab_scales"][held:])
                chunk, done, slab.stop = chunk[count:], done + count, slab.stop + count

    def _sweep(self, last: bool) -> None:
        slab, kernels = self.slabs[0], self.device.kernels
        kernels.wait(self.device.copies.mark())
        for launch in self.launches(last):
            kernels.run(launch)
        slab.swept, self.carried = kernels.mark(), True
        self.has_hop = self.buffers.holds_hop
        if not self.has_hop:
            slab.first = slab.stop
            self.slabs.rotate()

    def launches(self, last: bool) -> list[Callable[[], object]]:
        """The kernels, with their arguments, that add the current slab to the band."""
        rule, slab = self.rule, self.slabs[0]
        constants = tile_of(self.buffers.width)
        available = {
            **self.arrays,
            **slab.arrays,
            **constants,
            "loaded_first": self.loaded.start,
            "loaded_stop": self.loaded.stop,
            "slab_first": slab.first,
            "slab_stop": slab.stop,
            "partial": int(not self.buffers.holds_hop),
            "carried": int(self.carried),
            "decay": float(rule.decay),
            "temperature": float(np.clip(rule.temperature, *FLOAT32_RANGE)),
            "residual": float(rule.residual),
            "SIMILARITY": rule.similarity,
            "WEIGHTED": self.buffers.weighted,
            "RENORMALIZE": rule.renormalize,
            "MIX": rule.mix,
        }
        rows_kernel = triton_sweep.finish_rows if last else triton_sweep.add_rows
        return [
            partial(
                kernel[(programs,)],
                **{name: available[name] for name in kernel.arg_names},
                num_warps=constants["num_warps"],
            )
            for kernel, programs in (
                (triton_sweep.add_hub_pieces, self.pieces),
                (rows_kernel, len(self.band.own)),
            )
            if programs
        ]
