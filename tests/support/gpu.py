"""Stands in for a CUDA device: host memory for Triton's interpreter, and streams that run late."""

import math
from collections import deque
from typing import NamedTuple

import torch


class Event(NamedTuple):
    stream: "Stream"
    count: int

    def synchronize(self):
        while self.stream.done < self.count:
            self.stream.queued.popleft()()
            self.stream.done += 1


class Stream:
    """A lazy stream does nothing until something waits for it, so a missing wait gives a wrong result."""

    def __init__(self, lazy):
        self.lazy, self.queued, self.done = lazy, deque(), 0

    def run(self, work):
        self.queued.append(work)
        if not self.lazy:
            self.mark().synchronize()

    def mark(self):
        return Event(self, self.done + len(self.queued))

    def wait(self, event):
        self.run(event.synchronize)


class InterpretedDevice:
    name, place, reserved = "cuda:0", "cpu", 0

    def __init__(self, lazy=("copies", "kernels"), free=1 << 30, pinned_bytes=1000):
        self.copies, self.kernels = Stream("copies" in lazy), Stream("kernels" in lazy)
        self.free, self.pinned_bytes, self.allocated = free, pinned_bytes, 0

    def free_bytes(self):
        self.allocated = 0
        return self.free

    def empty(self, shape, dtype):
        """Filled with NaN or -1, so that reading what was never written shows."""
        kind = getattr(torch, dtype)
        self.allocated += math.prod(shape) * kind.itemsize
        return torch.full(shape, math.nan if kind.is_floating_point else -1, dtype=kind)

    def pinned(self, size):
        return torch.zeros(self.pinned_bytes, dtype=torch.uint8)


def hasten_interpreter(patch):
    """It patches all of triton.language at every inner call. Once a launch and module takes half the time."""
    from triton.runtime.interpreter import InterpretedFunction

    if not hasattr(InterpretedFunction, "run"):  # Triton 3.3 has no such method to wrap
        return
    launch, call, patched = InterpretedFunction.run, InterpretedFunction.__call__, set()

    def run(self, *arguments, **named):
        patched.clear()
        return launch(self, *arguments, **named)

    def inner_call(self, *arguments, **named):
        if self.fn.__module__ in patched:
            return self.rewrite()(*arguments, **named)
        patched.add(self.fn.__module__)
        return call(self, *arguments, **named)

    patch.setattr(InterpretedFunction, "run", run)
    patch.setattr(InterpretedFunction, "__call__", inner_call)
