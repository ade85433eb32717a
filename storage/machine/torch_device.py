"""The device on which torch runs a model, and its share of a card. Importing this loads torch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import GPU_CONTEXT_BYTES, Runtime, enough_mib, show_bytes

log = logging.getLogger("hopstream")


def device_for(runtime: Runtime) -> torch.device:
    return choose_device(runtime.device if runtime.may_use_gpu else "cpu", runtime.device_memory)


def choose_device(name: str, budget: int | None = None) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(
            f"resources.device is {name}, but torch {torch.__version__} finds {torch.cuda.device_count()} "
            "CUDA devices. Set resources.device=cpu, or check the driver and that torch is a CUDA build."
        )
    device = torch.device("cuda", index)
    if budget is not None and budget <= GPU_CONTEXT_BYTES:
        problem = (
            f"resources.device_memory is {show_bytes(budget)}, but CUDA itself takes "
            f"{show_bytes(GPU_CONTEXT_BYTES)}. Set it to {enough_mib(2 * GPU_CONTEXT_BYTES)}MiB or more."
        )
    elif failure := _failure_on(device):
        problem = (
            f"torch {torch.__version__} cannot use {device}: {failure}. Free the card, or install a torch "
            "that suits it: a driver below 580 or a card below sm_75 needs the CUDA 12.6 build."
        )
    else:
        return device
    if name != "auto":
        raise InputError(f"{problem} Or set resources.device=cpu.")
    _warn_once(f"{problem} Using the CPU.")
    return torch.device("cpu")


def _failure_on(device: torch.device) -> str | None:
    """torch lists cards that it has no kernels for, so only running one tells."""
    try:
        torch.ones(1, device=device).sum().item()
    except Exception as error:  # torch's deferred checks raise a plain Exception
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


@contextmanager
def using_card(device: torch.device, budget: int | None) -> Iterator[None]:
    """Make a card current, and keep to `budget` bytes of it and to any limit that the caller has set."""
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device):
        share = callers = torch.cuda.get_per_process_memory_fraction(device)
        if budget is not None:  # torch's limit leaves out the context
            total = torch.cuda.get_device_properties(device).total_memory
            share = min(callers, (budget - GPU_CONTEXT_BYTES) / total)
        torch.cuda.set_per_process_memory_fraction(share, device)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(callers, device)
            torch.cuda.empty_cache()
