"""The time that is left for a whole run, from its plan."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from hopstream.execution.display import showing_time_left
from hopstream.jobs.estimates import Estimate


class Outlook:
    """`stages` are those that are still to do, in order. Training has no estimate, and is left out."""

    def __init__(self, stages: list[Estimate]) -> None:
        self.stages = [stage for stage in stages if stage.seconds is not None]
        self._spent: dict[str, float] = defaultdict(float)
        self._running: tuple[str, float] | None = None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer, self._running = self._running, (name, started := time.monotonic())
        try:
            with showing_time_left(self.seconds_left):
                yield
        finally:
            self._spent[name] += time.monotonic() - started
            self._running = outer

    def seconds_left(self, of_bar: float) -> float | None:
        """`of_bar` is what the work under way still takes. None outside the planned stages."""
        names = [stage.name for stage in self.stages]
        if (running := self._running) is None or running[0] not in names:
            return None
        position = names.index(running[0])
        current = self.stages[position]
        earlier = [stage for stage in self.stages[:position] if stage.interleaved and current.interleaved]
        now = self._left(current) - (time.monotonic() - running[1])
        return max(of_bar, now) + sum(map(self._left, earlier + self.stages[position + 1 :]))

    def _left(self, stage: Estimate) -> float:
        return max(0, (stage.seconds or 0) - self._spent[stage.name])
