"""torch's state while a model runs, and moving rows onto its device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.machine.torch_device import device_for, using_card
from hopstream.training.data.scaling import Scaling

# What torch's Adam classes pass to its functions by default, with the fused kernel.
ADAM_RULE: dict[str, Any] = dict(beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False, fused=True)


@contextmanager
def torch_session(runtime: Runtime) -> Iterator[torch.device]:
    """Apply the runtime's limits to torch, and leave the caller's threads and random state as they were."""
    device = device_for(runtime)
    cards = [device.index] if device.type == "cuda" else []
    threads = torch.get_num_threads()
    torch.set_num_threads(runtime.threads)
    try:
        with using_card(device, runtime.device_memory), torch.random.fork_rng(cards), torch.enable_grad():
            yield device
    except torch.cuda.OutOfMemoryError:
        raise InputError(
            f"The model ran out of memory on {device}. Lower train.batch_size or train.hidden, or raise "
            "resources.device_memory. In place of appnp or ppnp, use train.model=mlp_ppr."
        ) from None
    finally:
        torch.set_num_threads(threads)


def seed_torch(device: torch.device, *numbers: int) -> None:
    """Seed what `torch_session` restores. `torch.manual_seed` would seed the caller's other cards too."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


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
        with torch.cuda.device(self.device) if self.stream else nullcontext():
            return torch.empty((rows, columns), dtype=kind, pin_memory=self.stream is not None)

    def copy(self, host: torch.Tensor) -> torch.Tensor:
        """Safe on a loading thread: it waits for the copy alone, while the model's stream runs on."""
        if self.stream is None:
            return host
        # Leaving a stream returns to the thread's current card, and so would open a context on card 0.
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            values = host.to(self.device, non_blocking=True)
        self.stream.synchronize()
        return values

    def finish(self, values: torch.Tensor, scaled: bool) -> torch.Tensor:
        """Call it on the model's thread. It may change `values` in place."""
        if self.stream is not None:
            values.record_stream(torch.cuda.current_stream(self.device))
        values = values.float()
        return values.sub_(self.scaling[0]).mul_(self.scaling[1]) if scaled and self.scaling else values
