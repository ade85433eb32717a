"""Runs the Triton kernels over a band. One strip of rows is uploaded while the other is read."""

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
from hopstream.stages.kernels.gpu.transfers import Transfers
from hopstream.stages.kernels.interface import HUB_ENTRIES, Band, Entries, Panel, Rule

WIDEST_BLOCK = 4096
MOST_EDGES = 16
VALUES_PER_WARP = 512  # of one (edges, block) tile; more would spill registers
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
class Strip:
    """Rows `first` to `stop` of the previous hop. The event `swept` completes once kernels have read them."""

    arrays: dict[str, torch.Tensor]
    swept: Any
    first: int = 0
    stop: int = 0


class GpuKernel:
    """A `Kernel`. Once it holds the whole previous hop, `gather` needs only one empty panel per band."""

    def __init__(self, rule: Rule, buffers: Buffers, device: Device, pool: Executor, threads: int) -> None:
        self.rule, self.buffers, self.device = rule, buffers, device
        self.transfers = Transfers(device, pool, threads)
        self.arrays = self._allocate(buffers.band_arrays())
        strips = (self._allocate(buffers.strip_arrays()) for _ in range(buffers.strips))
        self.strips = deque(Strip(arrays, device.kernels.mark()) for arrays in strips)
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
        # Kernels may still be reading the earlier entries.
        self.device.copies.wait(self.device.kernels.mark())
        self._upload(columns=entries.columns, weights=entries.weights, pieces=pieces)

    def _upload(self, **arrays: np.ndarray) -> None:
        for name, values in arrays.items():
            self.transfers.upload(values, self.arrays[name])

    def gather(self, panel: Panel, last: bool) -> None:
        if not self.has_hop:
            self._pack(panel)
        if last or panel.stop == self.buffers.source_rows:
            self._sweep(last)
        if last:
            self.device.copies.wait(self.device.kernels.mark())
            self.transfers.download(self.arrays["own"], self.band.out)
            self.transfers.download(self.arrays["measures"], self.band.measures)

    def _pack(self, panel: Panel) -> None:
        """Copy the panel into strips. A full one is swept only when more rows come, as it may be the last."""
        done = 0
        for chunk in panel.chunks:
            while len(chunk):
                if self.strips[0].stop - self.strips[0].first == self.buffers.strip_rows:
                    self._sweep(last=False)
                strip = self.strips[0]
                if strip.first == strip.stop:
                    strip.first = strip.stop = panel.first + done
                    self.device.copies.wait(strip.swept)
                held = strip.stop - strip.first
                count = min(len(chunk), self.buffers.strip_rows - held)
                self.transfers.upload(chunk[:count], strip.arrays["strip"][held:])
                self.transfers.upload(
                    panel.column_scales[done : done + count], strip.arrays["strip_scales"][held:]
                )
                chunk, done, strip.stop = chunk[count:], done + count, strip.stop + count

    def _sweep(self, last: bool) -> None:
        strip, kernels = self.strips[0], self.device.kernels
        kernels.wait(self.device.copies.mark())
        for launch in self.launches(last):
            kernels.run(launch)
        strip.swept, self.carried = kernels.mark(), True
        self.has_hop = self.buffers.holds_hop
        if not self.has_hop:
            strip.first = strip.stop
            self.strips.rotate()

    def launches(self, last: bool) -> list[Callable[[], object]]:
        """The kernels, with their arguments, that add the current strip to the band."""
        rule, strip = self.rule, self.strips[0]
        available = {
            **self.arrays,
            **strip.arrays,
            **tile_of(self.buffers.width),
            "loaded_first": self.loaded.start,
            "loaded_stop": self.loaded.stop,
            "strip_first": strip.first,
            "strip_stop": strip.stop,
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
        launches: list[Callable[[], object]] = []
        for kernel, programs in (triton_sweep.add_hub_pieces, self.pieces), (rows_kernel, len(self.band.own)):
            if programs:
                arguments = {name: available[name] for name in (*kernel.arg_names, "num_warps")}
                launches.append(partial(kernel[(programs,)], **arguments))
        return launches
