"""The state of a training job, saved between epochs now and then."""

import logging
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from hopstream.storage.errors import DamageError
from hopstream.storage.machine import durable
from hopstream.training.saved.model_folder import check_checkpoint

log = logging.getLogger("hopstream")

INTERVAL_SECONDS = 10.0
# The interval grows so that saving takes no more than this share of the time.
TIME_SHARE = 0.03


class Checkpoint:
    """`runs` are the finished runs' results and `best` the best one's weights, a set for each round.

    `rounds` are the finished rounds of the run in progress. With no `path`, nothing is saved.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.due = time.monotonic() + INTERVAL_SECONDS
        state = self._load(path) if path and path.exists() else {}
        self.runs: list[dict[str, Any]] = state.get("runs", [])
        self.best: list[dict[str, torch.Tensor]] = state.get("best", [])
        self.rounds: list[dict[str, Any]] = state.get("stages", [])
        self._fitting: dict[str, Any] | None = state.get("fitting")

    @staticmethod
    def _load(path: Path) -> dict[str, Any]:
        try:
            check_checkpoint(path)
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (DamageError, RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            log.warning("%s is damaged; training from the start.", path)
            return {}
        log.info(
            "Resuming run %d after epoch %d.", len(state["runs"]) + 1, len(state["fitting"]["train_loss"])
        )
        return state

    def interrupted(self) -> dict[str, Any] | None:
        """The state of the round that was in progress, given out once."""
        state, self._fitting = self._fitting, None
        return state

    def save_if_due(self, fitting: Callable[[], dict[str, Any]]) -> None:
        """`fitting` gives the state of the round in progress."""
        if self.path is None or (start := time.monotonic()) < self.due:
            return
        with durable.replacing(self.path) as file:
            state = {"runs": self.runs, "best": self.best, "stages": self.rounds, "fitting": fitting()}
            try:
                torch.save(state, file)
            except RuntimeError as error:  # torch wraps the OSError of a full disk
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        end = time.monotonic()
        self.due = end + max(INTERVAL_SECONDS, (end - start) / TIME_SHARE)
