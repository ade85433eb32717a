"""Copies between host arrays and the device through two pinned buffers, so that filling overlaps sending."""

from collections import deque
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import torch

from hopstream.stages.kernels.gpu.cuda import Device
from hopstream.stages.kernels.gpu.memory import PINNED_BUFFER_BYTES

SMALLEST_THREAD_SHARE = 1 << 20


class Transfers:
    def __init__(self, device: Device, pool: Executor, threads: int) -> None:
        self.copies, self.pool, self.threads = device.copies, pool, threads
        # Each buffer with the event that marks the end of its last copy, the older first.
        self._buffers = deque((device.pinned(PINNED_BUFFER_BYTES), self.copies.mark()) for _ in range(2))
        self._size = len(self._buffers[0][0])

    def upload(self, source: np.ndarray, target: torch.Tensor) -> None:
        """Queue a copy into the start of `target`. On return `source` has been read, and may be unmapped."""
        host, remote = np.ascontiguousarray(source).reshape(-1).view(np.uint8), _bytes_of(target)
        if len(host) > len(remote):
            raise ValueError(f"{len(host)} bytes do not fit a device buffer of {len(remote)}")
        for at in range(0, len(host), self._size):
            part = host[at : at + self._size]
            buffer, idle = self._buffers.popleft()
            idle.synchronize()
            self._copy_on_host(buffer.numpy()[: len(part)], part)
            self._send(buffer, remote[at : at + len(part)], buffer[: len(part)])

    def download(self, source: torch.Tensor, target: np.ndarray) -> None:
        """Fill the contiguous `target` from the start of `source`, and wait for it."""
        host, remote = target.reshape(-1, copy=False).view(np.uint8), _bytes_of(source)
        pending: deque[tuple[np.ndarray, torch.Tensor, Any]] = deque()

        def receive() -> None:
            part, buffer, arrived = pending.popleft()
            arrived.synchronize()
            self._copy_on_host(part, buffer.numpy()[: len(part)])

        for at in range(0, len(host), self._size):
            if len(pending) == len(self._buffers):
                receive()
            part = host[at : at + self._size]
            buffer, _ = self._buffers.popleft()  # no wait: the stream runs its copies in order
            self._send(buffer, buffer[: len(part)], remote[at : at + len(part)])
            pending.append((part, *self._buffers[-1]))
        while pending:
            receive()

    def _send(self, buffer: torch.Tensor, target: torch.Tensor, source: torch.Tensor) -> None:
        self.copies.run(partial(target.copy_, source, non_blocking=True))
        self._buffers.append((buffer, self.copies.mark()))

    def _copy_on_host(self, target: np.ndarray, source: np.ndarray) -> None:
        """On several threads: one alone is slower than the bus, and a mapped source faults as it is read."""
        parts = min(self.threads, len(source) // SMALLEST_THREAD_SHARE)
        if parts > 1:
            list(self.pool.map(np.copyto, np.array_split(target, parts), np.array_split(source, parts)))
        else:
            np.copyto(target, source)


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1).view(torch.uint8)
