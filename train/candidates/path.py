"""Following a method's path to its best point, with checkpoints on the way."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hopstream.storage.machine import durable
from hopstream.training.candidates.method import FitRows, Method, State, joined, part_of

log = logging.getLogger("hopstream")

SAVE_SECONDS = 10.0
# A finished fit that took less is quicker to repeat than to save.
WORTH_SAVING_SECONDS = 1.0


@dataclass
class Progress:
    losses: list[float] = field(default_factory=list)
    latest: State = field(default_factory=dict)  # empty once the path has ended
    best: State = field(default_factory=dict)
    outputs: np.ndarray = field(default_factory=lambda: np.empty(0))  # the best point's, on validation rows

    def save(self, path: Path) -> None:
        states: dict[str, Any] = joined({"latest": self.latest, "best": self.best})
        with durable.replacing(path) as file:
            np.savez(file, losses=self.losses, outputs=self.outputs, **states)

    @classmethod
    def load(cls, path: Path | None) -> Self:
        if path is None or not path.exists():
            return cls()
        try:
            with np.load(path) as packed:
                arrays = dict(packed)
            latest, best = part_of(arrays, "latest"), part_of(arrays, "best")
            return cls(arrays["losses"].tolist(), latest, best, arrays["outputs"])
        except Exception:  # zipfile trusts its headers, so a damaged one can raise nearly anything
            log.warning("%s is damaged; fitting that part again.", path)
            return cls()


class Race(NamedTuple):
    """The losses of a constant answer, and of the best candidate so far."""

    start: float
    leader: float

    def is_lost(self, losses: list[float], points: int) -> bool:
        """Whether a path of so many `points` stays behind even if it goes on gaining as it last did."""
        before, now = [self.start, *losses][-2:]
        return now - max(0, before - now) * (points - len(losses)) > self.leader


def best_point(
    method: Method,
    rows: Callable[[], FitRows],
    loss: Callable[[np.ndarray], float],
    checkpoint: Path | None,
    race: Race | None = None,
) -> Progress:
    """The point whose validation outputs have the least `loss`; the latest among equals."""
    progress, started = Progress.load(checkpoint), time.monotonic()
    if progress.best and not progress.latest:
        return progress
    saved = started
    for state, outputs in method.path(rows(), progress.latest, len(progress.losses)):
        progress.latest = state
        progress.losses.append(loss(outputs))
        if progress.losses[-1] <= min(progress.losses):
            progress.best, progress.outputs = method.learnt(progress.latest), outputs
        if 0 < method.patience < len(progress.losses) - int(np.argmin(progress.losses)):
            break
        if race and method.slowing_points and race.is_lost(progress.losses, method.slowing_points):
            break
        if checkpoint and time.monotonic() - saved > SAVE_SECONDS:
            progress.save(checkpoint)
            saved = time.monotonic()
    progress.latest = {}
    if checkpoint and time.monotonic() - started > WORTH_SAVING_SECONDS:
        progress.save(checkpoint)
    return progress
