"""Chooses the kernel for `resources.device`."""

from concurrent.futures import Executor

from hopstream.stages.kernels.interface import Kernel, Rule
from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime


def require_device(runtime: Runtime) -> None:
    """Refuse a device that was asked for by name and is not there, before any work starts."""
    if runtime.device.startswith("cuda"):
        raise InputError(f"resources.device={runtime.device} is not available. Set resources.device=cpu.")


def make_kernel(rule: Rule, runtime: Runtime, pool: Executor) -> tuple[Kernel, str]:
    """The kernel, and the name of its device for the store's record."""
    from hopstream.stages.kernels.cpu import CpuKernel

    return CpuKernel(rule, pool, runtime.threads), "cpu"
