"""Failures that are reported as one message, without a traceback."""

from pathlib import Path
from typing import Any


class HopstreamError(Exception):
    """A failure whose message names the cause and the remedy. Exit status 1."""


class InputError(HopstreamError):
    """Bad settings or input. Exit status 2."""


class BudgetError(InputError):
    """The memory budget is below the bytes `needed`."""

    needed: int


class DivergedError(InputError):
    """With these settings, the values of a hop or a model grow without bound."""


class DamageError(HopstreamError):
    """A file that hopstream wrote is missing or no longer matches its checksum."""

    def __init__(self, path: Path | str, problem: str) -> None:
        super().__init__(path, problem)
        self.path: Any = path  # a Path, or a URL as text
        self.problem = problem

    def __str__(self) -> str:
        return (
            f"{self.path} {self.problem}. Repeat the `hopstream run` that made it to recompute what is "
            "damaged; if this is a copy, copy it again."
        )


class UnknownIdsError(InputError):
    """A file names nodes that the graph lacks."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem} {remedy}")
        self.problem, self.remedy = problem, remedy
