"""Bounded use of threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from hopstream.storage.column_groups import HopRows, HopTarget
from hopstream.storage.machine.durable import Commit
from hopstream.storage.rows import rebatch

Item = TypeVar("Item")
Result = TypeVar("Result")

COMMIT_THREADS = 4
PENDING_COMMITS = 32


class Pool(ThreadPoolExecutor):
    """`map` does a single task on the calling thread, since a small one takes less than starting another."""

    def map(self, fn: Callable[..., Result], *items: Iterable[Any], **options: Any) -> Iterator[Result]:
        if len(tasks := list(zip(*items, strict=True))) == 1:
            return iter([fn(*tasks[0])])
        return super().map(lambda task: fn(*task), tasks, **options)


def in_order(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` on threads. At most `threads` items are being worked on, and one more is being read."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            if len(running) == threads:
                yield running.popleft().result()
            running.append(pool.submit(work, item))
            del item
        while running:
            yield running.popleft().result()


def read_in_parallel(array: HopRows, start: int, stop: int, out: np.ndarray, pool: Executor) -> np.ndarray:
    """`array.read_rows(start, stop, out)`, with one task for each chunk."""

    def read(chunk: int) -> None:
        low, high = array.chunk_rows(chunk)
        array.read_rows(max(low, start), min(high, stop), out[max(low, start) - start :])

    list(pool.map(read, range(start // array.height, -(-stop // array.height))))
    return out[: stop - start]


class Committer:
    """Finishes writes on background threads while computing goes on. Its `with` block waits for them all.

    If `is_only_write`, nothing is left to compute, so the calling thread finishes it.
    """

    def __init__(self, is_only_write: bool = False) -> None:
        self.is_only_write, self._pool = is_only_write, ThreadPoolExecutor(COMMIT_THREADS)
        self._pending: deque[Future[None]] = deque()
        self._adding = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def add(self, commit: Commit) -> None:
        if self.is_only_write:
            return commit()
        with self._adding:
            self._pending.append(self._pool.submit(commit))
            while self._pending and (len(self._pending) > PENDING_COMMITS or self._pending[0].done()):
                self._pending.popleft().result()

    def wait(self) -> None:
        while self._pending:
            self._pending.popleft().result()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._pool.shutdown()
        if error is None:
            self.wait()


def write_rows(out: HopTarget, batches: Iterable[np.ndarray], start: int = 0) -> None:
    """As `RowArray.fill`, but the next chunk is made while the disk takes this one."""
    missing = set(out.missing_chunks())
    with Committer(len(missing) == 1) as committer:
        for chunk, rows in enumerate(rebatch(batches, out.height), start // out.height):
            if chunk in missing:
                committer.add(out.begin_write_chunk(chunk, rows))
