"""Chooses the kernel for `resources.device`. torch is loaded only when a hop is about to use a GPU."""

import ctypes
import logging
from concurrent.futures import Executor
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hopstream.stages.kernels.gpu.memory import PINNED_BYTES, Buffers
from hopstream.stages.kernels.interface import Kernel, Rule
from hopstream.storage.errors import HopstreamError, InputError
from hopstream.storage.machine.libraries import torch_has_cuda
from hopstream.storage.machine.runtime import GPU_LIBRARY_BYTES, MIB, Runtime, show_bytes

if TYPE_CHECKING:
    from hopstream.stages.kernels.gpu.cuda import Device

log = logging.getLogger("hopstream")

_opened: dict[int, "Device"] = {}


def require_device(runtime: Runtime) -> None:
    """Refuse a device that was asked for by name and is not there, before any work starts."""
    if _is_named(runtime) and not runtime.scheduler and (reason := _why_unavailable(_index(runtime))):
        raise InputError(
            f"resources.device={runtime.device} is not available: {reason}, or set resources.device=cpu."
        )


def expects_gpu(runtime: Runtime) -> bool:
    """Whether this process will try a GPU, as far as can be told without loading torch."""
    return not runtime.scheduler and runtime.may_use_gpu and (_is_named(runtime) or not _why_unavailable(0))


def hops_are_local(runtime: Runtime) -> bool:
    """Whether this process computes the hops on its CPU, and not a GPU or Dask's workers."""
    return not (runtime.scheduler or expects_gpu(runtime))


def device_memory_for(runtime: Runtime, rule: Rule, least: Buffers, least_host: int, task: str) -> int | None:
    """Open and check the GPU. Returns the bytes that a hop may allocate on it, or None to use the CPU.

    The hop needs at least the buffers `least` on the device, and `least_host` bytes on the host.
    """
    require_device(runtime)
    index, named = _index(runtime), _is_named(runtime)
    if runtime.device == "cpu" or _why_unavailable(index):
        return None
    least_host += PINNED_BYTES + (0 if index in _opened else GPU_LIBRARY_BYTES)
    spare = runtime.working_memory(f"{task} on a GPU", least_host) if named else runtime.working_memory(task)
    if not runtime.may_use_gpu or spare < least_host:
        _log_once(logging.INFO, "resources.memory leaves too little room for torch, so the GPU is not used.")
        return None
    if failure := _self_check(index, rule, least.width, least.itemsize, least.weighted):
        problem = f"The self-check of cuda:{index} failed: {failure}."
        if named:
            remedy = "Repair the driver, torch or Triton, or set resources.device=cpu."
            raise HopstreamError(f"{problem} {remedy}")
        _log_once(logging.WARNING, f"{problem} Using the CPU.")
        return None
    try:
        return _usable_bytes(_opened[index], runtime.device_memory, least.device_bytes(), task)
    except InputError as error:
        if named:
            raise
        log.warning("%s Using the CPU.", error)
        return None


def make_kernel(
    rule: Rule, source_rows: int, runtime: Runtime, pool: Executor, buffers: Buffers | None = None
) -> tuple[Kernel, str]:
    """The kernel, and the name of its device for the store's record. `buffers` puts it on the GPU."""
    if buffers is None:
        from hopstream.stages.kernels.cpu.kernel import CpuKernel

        return CpuKernel(rule, pool, runtime.threads, source_rows), "cpu"
    from hopstream.stages.kernels.gpu.kernel import GpuKernel

    device = _opened[_index(runtime)]
    return GpuKernel(rule, buffers, device, pool, runtime.threads), device.name


def _is_named(runtime: Runtime) -> bool:
    return runtime.device.startswith("cuda")


def _index(runtime: Runtime) -> int:
    return int(runtime.device.partition(":")[2] or 0)


def _why_unavailable(index: int) -> str | None:
    """Why that GPU cannot be used, with the remedy."""
    if not torch_has_cuda():
        return "this torch was built without CUDA. Install a CUDA build"
    if not (count := _device_count()):
        return "no NVIDIA driver reports a device. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if index >= count:
        return f"the last device is cuda:{count - 1}. Name one that exists"
    if not find_spec("triton"):
        return "Triton is not installed. Install the version that your torch requires"
    return None


@cache
def _device_count() -> int:
    """Asks the driver directly, so that torch's memory is not needed before the hops."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def _open(index: int) -> "Device":
    from hopstream.stages.compiling import provide_triton_cache
    from hopstream.stages.kernels.gpu.cuda import Device

    provide_triton_cache()
    return Device(index)


@cache
def _self_check(index: int, rule: Rule, width: int, itemsize: int, weighted: bool) -> str | None:
    """What went wrong, if anything."""
    try:
        from hopstream.stages.kernels.self_check import check_device

        if index not in _opened:
            _opened[index] = _open(index)
        check_device(_opened[index], rule, width, itemsize, weighted)
    except Exception as error:  # drivers, compilers and their loaders raise all kinds
        log.debug("The GPU's self-check failed.", exc_info=True)
        return " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
    return None


def _usable_bytes(device: "Device", budget: int | None, least: int, task: str) -> int:
    if budget is not None and budget < (needed := least + device.reserved):
        raise InputError(
            f"resources.device_memory is {show_bytes(budget)}, but {task} needs {show_bytes(needed)}. "
            f"Set resources.device_memory={-(-needed // MIB)}MiB or more."
        )
    if (free := device.free_bytes()) < least:
        raise InputError(
            f"{device.name} has {show_bytes(free)} free, but {task} needs {show_bytes(least)}. "
            "End the programs that hold its memory, or choose another resources.device."
        )
    return free if budget is None else min(free, budget - device.reserved)


@cache
def _log_once(level: int, message: str) -> None:
    log.log(level, "%s", message)
