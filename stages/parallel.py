"""Bounded use of threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import Self, TypeVar

from hopstream.storage.durable import Commit

Item = TypeVar("Item")
Result = TypeVar("Result")

COMMIT_THREADS = 4
PENDING_COMMITS = 32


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


class Committer:
    """Waits for the disk in the background, so that computing goes on. Leaving it waits for everything."""

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(COMMIT_THREADS)
        self._pending: deque[Future[None]] = deque()
        return self

    def add(self, commit: Commit) -> None:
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
