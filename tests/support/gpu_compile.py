"""Compiles every kernel that a hop launches, for a GPU that need not be there. Prints one JSON line each.

The arguments are those of real launches, and they take Triton's own path as far as the binary.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from hopstream.stages.kernels.gpu.kernel import GpuKernel
from hopstream.stages.kernels.gpu.memory import Buffers
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.kernels.self_check import DEGREES, SOURCE_ROWS, STRIP_ROWS, small_hop
from support.gpu import InterpretedDevice

CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def stack_bytes(binary):
    """What a thread spills to memory."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary)
        file.flush()
        usage = subprocess.check_output([CUOBJDUMP, "-res-usage", file.name], text=True)
    return {name.lower(): int(count) for name, count in re.findall(r"(REG|STACK):(\d+)", usage)}


def compile_all(capability, variants):
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )
    binaries = {}

    def compile_only(kernel, grid):
        return lambda **arguments: binaries.setdefault(
            kernel.warmup(grid=grid, **arguments), arguments["WIDTH"]
        )

    triton.JITFunction.__getitem__ = compile_only
    for rule, width, itemsize, weighted in variants:
        buffers = Buffers(len(DEGREES), sum(DEGREES), 1, STRIP_ROWS, SOURCE_ROWS, width, itemsize, weighted)
        small_hop(GpuKernel(Rule(*rule), buffers, InterpretedDevice(pinned_bytes=1 << 20), None, 1), buffers)
    for binary, width in binaries.items():
        facts = {
            "name": binary.name,
            "width": width,
            "target": re.search(r"\.target (sm_\d+)", binary.asm["ptx"])[1],
            "vector_loads": "ld.global.v4" in binary.asm["ptx"],
            "narrow_products": len(re.findall(r"arith\.muli .*i32", binary.asm["ttir"])),
        }
        print(json.dumps(facts | stack_bytes(binary.asm["cubin"])))


if __name__ == "__main__":
    compile_all(int(sys.argv[1]), json.loads(sys.argv[2]))
