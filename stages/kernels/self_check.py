"""A small hop on a device and on the CPU, to catch a broken driver or compiler before it is trusted."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hopstream.stages.kernels import interface
from hopstream.stages.kernels.cpu.kernel import CpuKernel
from hopstream.stages.kernels.gpu.cuda import Device
from hopstream.stages.kernels.gpu.kernel import GpuKernel
from hopstream.stages.kernels.gpu.memory import Buffers
from hopstream.stages.kernels.interface import Band, Entries, Kernel, Panel, Rule
from hopstream.storage.errors import HopstreamError

DEGREES = (3, 0, interface.HUB_ENTRIES + 9, 1, 70, 17)
SOURCE_ROWS, STRIP_ROWS = 20, 7
TOLERANCES = {"float32": 1e-4, "float16": 2e-3}


def check_device(device: Device, rule: Rule, width: int, itemsize: int, weighted: bool) -> None:
    """Raises unless both agree. It compiles and runs the same kernels that a hop of this kind will use."""
    # Use fixed σ and T: the user's could make all weights 0 and hide a fault. The compiled code is the same.
    rule = rule._replace(decay=width**-0.5, temperature=1.0, residual=0.5)
    buffers = Buffers(len(DEGREES), sum(DEGREES), 1, STRIP_ROWS, SOURCE_ROWS, width, itemsize, weighted)
    with ThreadPoolExecutor(1) as pool:
        expected = small_hop(CpuKernel(rule, pool, 1), buffers)
        found = small_hop(GpuKernel(rule, buffers, device, pool, 1), buffers)
    for name, values in expected.items():
        error = np.abs(found[name] - values) / np.maximum(1, np.abs(values))
        if not (error <= TOLERANCES[buffers.dtype]).all():
            raise HopstreamError(f"its {name} differ from the CPU's by {error.max():.2g}")


def small_hop(kernel: Kernel, buffers: Buffers) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)

    def near_one(*shape: int) -> np.ndarray:
        return random.uniform(0.5, 1.5, shape).astype(np.float32)

    source = near_one(SOURCE_ROWS, buffers.width).astype(buffers.dtype)
    own, scales = source[: buffers.rows].copy(), near_one(buffers.rows, 2)
    scales[:, 0] /= np.add(DEGREES, 1)
    measures = np.empty((buffers.rows, interface.MEASURES), np.float32)
    columns = np.concatenate([np.sort(random.integers(SOURCE_ROWS, size=degree)) for degree in DEGREES])
    kernel.begin(Band(own, scales, np.cumsum((0, *DEGREES)), own, measures))
    kernel.load(Entries(0, columns.astype(np.uint32), near_one(len(columns) if buffers.weighted else 0)))
    kernel.gather(Panel(0, SOURCE_ROWS, [source], near_one(SOURCE_ROWS)), last=True)
    return {"rows": own.astype(np.float32), "measures": measures}
