"""Choosing the device, and moving rows onto it."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.training.data.scaling import Scaling

log = logging.getLogger("hopstream")


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise InputError(
            f"resources.device is {name}, but torch {torch.__version__} finds {torch.cuda.device_count()} "
            "CUDA devices. Set resources.device=cpu, or check the driver and that torch is a CUDA build."
        )
    device = torch.device("cuda", index)
    if not (failure := _failure_on(device)):
        return device
    problem = (
        f"torch {torch.__version__} cannot use {device}: {failure}. Free the card, or install a torch that "
        "suits it: a driver below 580 or a card below sm_75 needs the CUDA 12.6 build."
    )
    if name != "auto":
        raise InputError(f"{problem} Or set resources.device=cpu.")
    log.warning("%s Using the CPU.", problem)
    return torch.device("cpu")


def _failure_on(device: torch.device) -> str | None:
    """torch lists cards that it has no kernels for, so only running one tells."""
    try:
        torch.ones(1, device=device).sum().item()
    except Exception as error:  # torch's deferred checks raise a plain Exception
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


@contextmanager
def torch_session(runtime: Runtime) -> Iterator[torch.device]:
    """Apply the runtime's limits to torch, and leave the caller's threads and random state as they were."""
    device = choose_device(runtime.device if runtime.may_use_gpu else "cpu")
    on_gpu = device.type == "cuda"
    threads = torch.get_num_threads()
    torch.set_num_threads(runtime.threads)
    if on_gpu and runtime.device_memory:
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, runtime.device_memory / total), device)
    try:
        with torch.random.fork_rng([device.index] if on_gpu else []), torch.enable_grad():
            yield device
    except torch.cuda.OutOfMemoryError:
        raise InputError(
            f"The model ran out of memory on {device}. Lower train.batch_size or train.hidden, or raise "
            "resources.device_memory. In place of appnp or ppnp, use train.model=mlp_ppr."
        ) from None
    finally:
        torch.set_num_threads(threads)
        if on_gpu and runtime.device_memory:
            torch.cuda.set_per_process_memory_fraction(1.0, device)


def half_type(device: torch.device, wanted: bool) -> torch.dtype | None:
    """The 16-bit type for mixed precision, if it is wanted and the device is a GPU."""
    if not wanted or device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def random_state(device: torch.device) -> dict[str, torch.Tensor]:
    on_gpu = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state(), **on_gpu}


def set_random_state(state: dict[str, torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)


class Uploader:
    """Turns host rows into scaled float32 tensors. On a GPU, copies pinned memory on its own stream."""

    def __init__(self, device: torch.device, scaling: Scaling | None = None) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.scaling = scaling and [torch.tensor(v, device=device) for v in (scaling.shift, scaling.factor)]

    def buffer(self, rows: int, columns: int, dtype: np.dtype) -> torch.Tensor:
        kind = torch.float16 if dtype == np.float16 else torch.float32
        return torch.empty((rows, columns), dtype=kind, pin_memory=self.stream is not None)

    def copy(self, host: torch.Tensor) -> torch.Tensor:
        """Safe on a loading thread: it waits for the copy alone, while the model's stream runs on."""
        if self.stream is None:
            return host
        with torch.cuda.stream(self.stream):
            values = host.to(self.device, non_blocking=True)
        self.stream.synchronize()
        return values

    def finish(self, values: torch.Tensor, scaled: bool) -> torch.Tensor:
        """On the model's thread. May change `values` in place."""
        if self.stream is not None:
            values.record_stream(torch.cuda.current_stream(self.device))
        values = values.float()
        return values.sub_(self.scaling[0]).mul_(self.scaling[1]) if scaled and self.scaling else values
