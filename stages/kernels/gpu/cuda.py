"""The calls that need a real GPU, which tests replace: memory, streams and events."""

from collections.abc import Callable

import torch

from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import GPU_CONTEXT_BYTES

USABLE_SHARE_OF_FREE = 0.95


class Stream:
    """Work that the device does in order, some time after it is queued."""

    def __init__(self, index: int) -> None:
        self.index, self.queue = index, torch.cuda.Stream(index)

    def run(self, work: Callable[[], object]) -> None:
        # Triton launches on the current stream of the current device.
        with torch.cuda.device(self.index), torch.cuda.stream(self.queue):
            work()

    def mark(self) -> torch.cuda.Event:
        """An event that completes when all work queued so far is done. The host can `synchronize` on it."""
        return self.queue.record_event()

    def wait(self, event: torch.cuda.Event) -> None:
        """Hold back the work queued from now on until `event` completes."""
        self.queue.wait_event(event)


class Device:
    reserved = GPU_CONTEXT_BYTES

    def __init__(self, index: int) -> None:
        self.name, self.place = f"cuda:{index}", torch.device("cuda", index)
        self.copies, self.kernels = Stream(index), Stream(index)

    def free_bytes(self) -> int:
        with torch.cuda.device(self.place):
            torch.cuda.empty_cache()
            return int(USABLE_SHARE_OF_FREE * torch.cuda.mem_get_info()[0])

    def empty(self, shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        try:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.place)
        except torch.cuda.OutOfMemoryError:
            raise InputError(
                f"{self.name} ran out of memory, most likely because another program took some. "
                "Lower resources.device_memory and run again: finished bands stay."
            ) from None
        # torch's allocator tracks only the default stream, so tell it that our two streams use this memory.
        torch.cuda.synchronize(self.place)
        tensor.record_stream(self.copies.queue)
        tensor.record_stream(self.kernels.queue)
        return tensor

    def pinned(self, size: int) -> torch.Tensor:
        with torch.cuda.device(self.place):
            return torch.empty(size, dtype=torch.uint8, pin_memory=True)
