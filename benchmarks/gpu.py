"""One hop of a generated graph on a GPU: against cuSPARSE when it is resident, and the copy rate when not.

Both measure the kernel and its copies from host memory. Reading and writing files is left out.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse

from benchmarks.graphs import generate
from hopstream.stages.kernels import devices, interface
from hopstream.stages.kernels.cpu.kernel import CpuKernel
from hopstream.stages.kernels.interface import Band, Entries, Panel, Rule
from hopstream.stages.propagation.engine.tiling import HopShape, choose_gpu_tiling
from hopstream.storage.errors import HopstreamError
from hopstream.storage.machine.runtime import Runtime, show_bytes

TOLERANCE = {"float32": 1e-5, "float16": 2e-3}
REPEATS = 5
UNLIMITED = 1 << 60


class Problem:
    """A generated graph in memory, symmetric and with its self loops apart, as the engine holds it."""

    def __init__(self, nodes, edges, width):
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), nodes, edges, width)
            pairs, self.features = (np.load(Path(folder) / f"{name}.npy") for name in ("edges", "features"))
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        matrix = scipy.sparse.csr_array((np.ones(len(pairs), bool), pairs.T), shape=(nodes, nodes))
        self.matrix = (matrix + matrix.T).tocsr().sorted_indices()
        self.offsets, self.columns = (
            self.matrix.indptr.astype(np.int64),
            self.matrix.indices.astype(np.uint32),
        )
        self.scales = ((np.diff(self.offsets) + 1) ** -0.5).astype(np.float32)
        self.npa = Rule(interface.RBF, decay=(2 * width) ** -0.5, mix=interface.GATE, temperature=10.0)

    def shape(self, dtype):
        nodes, width = self.features.shape
        hubs = np.flatnonzero(np.diff(self.offsets) > interface.HUB_ENTRIES)
        sizes = (nodes, nodes, width, np.dtype(dtype).itemsize, len(self.columns), False)
        return HopShape(*sizes, int(np.bincount(hubs // HopShape(*sizes).height, minlength=1).max()))

    def hop(self, kernel, values, out, band_rows=UNLIMITED, band_entries=UNLIMITED):
        """Returns the bytes that went to and from the kernel."""
        moved = 0
        for start in range(0, len(values), band_rows):
            rows = slice(start, start + band_rows)
            offsets = self.offsets[start : start + band_rows + 1]
            scales = np.repeat(self.scales[rows, None], 2, axis=1)
            measures = np.empty((len(scales), interface.MEASURES), np.float32)
            band = Band(values[rows], scales, offsets - offsets[0], out[rows], measures)
            columns = self.columns[offsets[0] : offsets[-1]]
            kernel.begin(band)
            moved += sum(array.nbytes for array in band) + columns.nbytes
            for first in range(0, max(1, len(columns)), band_entries):
                kernel.load(Entries(first, columns[first : first + band_entries], np.empty(0, np.float32)))
                kernel.gather(
                    Panel(0, len(values), [values], self.scales), first + band_entries >= len(columns)
                )
                moved += values.nbytes + self.scales.nbytes
        return moved


def best_seconds(stream, work, prepare=lambda: None, repeats=REPEATS):
    """The quickest of several runs, after one that warms up."""
    times = []
    for _ in range(repeats + 1):
        stream.run(prepare)
        stream.mark().synchronize()
        started = time.perf_counter()
        stream.run(work)
        stream.mark().synchronize()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def require_agreement(name, found, expected):
    expected = expected.astype(np.float32)
    error = np.linalg.norm(np.linalg.norm(found - expected, axis=1)) / np.linalg.norm(
        np.linalg.norm(expected, axis=1)
    )
    if not error < TOLERANCE[found.dtype.name]:
        raise HopstreamError(f"{name} disagree: relative error {error:.2g}.")


def cusparse_hop(problem, device, repeats):
    """Seconds and result of a plain float32 hop by torch.sparse CSR, which calls cuSPARSE."""
    import torch

    scale = scipy.sparse.diags_array(problem.scales)
    looped = problem.matrix.astype(np.float32) + scipy.sparse.eye_array(len(problem.scales), dtype=np.float32)
    matrix = (scale @ looped @ scale).tocsr().sorted_indices()
    index = np.int32 if matrix.nnz < 2**31 else np.int64
    arrays = (matrix.indptr.astype(index), matrix.indices.astype(index), matrix.data, problem.features)
    *parts, values = (torch.from_numpy(array).to(device.place) for array in arrays)
    with warnings.catch_warnings(action="ignore"):  # that torch.sparse is in beta
        operator = torch.sparse_csr_tensor(*parts, size=matrix.shape)
    result = (operator @ values).cpu().numpy()
    return best_seconds(device.kernels, lambda: operator @ values, repeats=repeats), result


def resident_hop(problem, kernel, values, repeats):
    """Seconds of the kernels alone, and their result."""
    out = np.empty_like(values)
    problem.hop(kernel, values, out)
    kernel.carried = False
    launches = kernel.launches(last=True)

    def restore():
        kernel.arrays["own"].copy_(kernel.strips[0].arrays["strip"])
        kernel.arrays["hub_sums"].zero_()

    return best_seconds(
        kernel.device.kernels, lambda: [launch() for launch in launches], restore, repeats
    ), out


def copy_rate(device, size):
    """Bytes a second from pinned memory to the device."""
    host = device.pinned(size)
    remote = device.empty(tuple(host.shape), "uint8")
    return len(host) / best_seconds(device.copies, lambda: remote.copy_(host, non_blocking=True))


def measure(problem, device, device_memory, threads, dtypes=tuple(TOLERANCE), repeats=REPEATS):
    """Yields the report, line by line."""
    from hopstream.stages.kernels.gpu.kernel import GpuKernel

    peer, plain = cusparse_hop(problem, device, repeats)
    rate = copy_rate(device, min(problem.features.nbytes, 256 << 20))
    yield f"cuSPARSE, plain float32, resident: {peer * 1e3:.1f} ms. Pinned copy: {rate / 1e9:.1f} GB/s."
    with ThreadPoolExecutor(threads) as pool:
        for dtype in dtypes:
            shape, values = problem.shape(dtype), problem.features.astype(dtype)
            npa, out = np.empty_like(values), np.empty_like(values)
            problem.hop(CpuKernel(problem.npa, pool, threads), values, npa)
            whole = shape.buffers(shape.chunks, shape.entries, shape.rows)
            if whole.device_bytes() > min(device_memory, device.free_bytes()):
                raise HopstreamError(
                    f"A resident hop needs {show_bytes(whole.device_bytes())}. Lower --nodes."
                )
            for name, rule, expected in (("plain", Rule(), plain), ("NPA", problem.npa, npa)):
                seconds, found = resident_hop(
                    problem, GpuKernel(rule, whole, device, pool, threads), values, repeats
                )
                require_agreement(f"The resident {name} {dtype} hop and its peer", found, expected)
                yield f"{name} {dtype}, resident: {seconds * 1e3:.1f} ms, {peer / seconds:.2f} times as fast."
            # The share of a 28 GB hop that a 24 GB card holds.
            budget = max(values.nbytes * 24 // 28, shape.least_buffers().device_bytes())
            tiling = choose_gpu_tiling(shape, UNLIMITED, budget, threads)
            if tiling.buffers.holds_hop:
                yield f"NPA {dtype}, streamed: not measured, as this hop is too small to need strips."
                continue
            device.free_bytes()
            kernel = GpuKernel(problem.npa, tiling.buffers, device, pool, threads)
            for _ in range(2):  # the first compiles
                started = time.perf_counter()
                moved = problem.hop(kernel, values, out, tiling.buffers.rows, tiling.band_entries)
                seconds = time.perf_counter() - started
            del kernel
            require_agreement(f"The streamed NPA {dtype} hop and the CPU's", out, npa)
            yield (
                f"NPA {dtype}, streamed through {show_bytes(budget)}: {seconds:.2f} s "
                f"for {moved / 1e9:.1f} GB, {moved / seconds / rate:.0%} of the copy rate."
            )
    yield "All results agree: plain hops with cuSPARSE, NPA hops with the CPU kernel."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=4_000_000)
    parser.add_argument("--edges", type=int, default=58_000_000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--index", type=int, default=0, help="of the CUDA device")
    parser.add_argument("--device-gb", type=float, default=24, help="the most device memory to use")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    try:
        devices.require_device(Runtime(UNLIMITED, device=f"cuda:{options.index}"))
    except HopstreamError as error:
        sys.exit(f"There is no CUDA device to measure, so nothing was measured. {error}")
    import torch

    from hopstream.stages.kernels.gpu.cuda import Device

    device, problem = Device(options.index), Problem(options.nodes, options.edges, options.width)
    print(
        f"{torch.cuda.get_device_name(options.index)}, torch {torch.__version__}, {options.threads} threads"
    )
    print(
        f"Generated graph: {options.nodes:,} nodes, {len(problem.columns):,} entries, {options.width} columns"
    )
    try:
        for line in measure(problem, device, int(options.device_gb * 1e9) - device.reserved, options.threads):
            print(line, flush=True)
    except HopstreamError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
