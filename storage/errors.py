"""Failures that are reported as one message, without a traceback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

Result = TypeVar("Result")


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


class SeveralFaultsError(InputError):
    """A heading, and then each fault after a `BULLET`."""

    BULLET = "\n- "


class Faults:
    """Gathers the refusals of checks that do not depend on each other, and raises them as one at its end.

    with Faults() as faults:
        for column in columns:
            with faults.noting():
                check(column)
    """

    def __init__(self) -> None:
        self.found: dict[str, InputError] = {}  # by message, so that none is repeated

    def add(self, error: InputError) -> None:
        several = isinstance(error, SeveralFaultsError)
        for message in str(error).split(SeveralFaultsError.BULLET)[1:] if several else [str(error)]:
            self.found.setdefault(message, error)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Leave the block at its first fault, and go on after it. A budget that is too small ends all."""
        try:
            yield
        except BudgetError:
            raise
        except InputError as error:
            self.add(error)

    def attempt(self, work: Callable[..., Result], *arguments: Any) -> Result | None:
        """What `work` gives, or None after a fault."""
        with self.noting():
            return work(*arguments)
        return None

    def stop_if_any(self) -> None:
        if len(self.found) > 1:
            heading = f"{len(self.found)} things are wrong with the inputs:"
            raise SeveralFaultsError(SeveralFaultsError.BULLET.join([heading, *self.found])) from None
        for error in self.found.values():
            raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, InputError):
            self.add(error)
        if error is None or isinstance(error, InputError):
            self.stop_if_any()
