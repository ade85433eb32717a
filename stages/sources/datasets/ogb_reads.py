"""Keeps what was read from a damaged copy of an archive out of every result.

A CRC speaks only at the end of a member, when a stage has long since committed its first blocks. So a
member's identity is its recorded CRC, which survives moving and copying, plus a count of abandoned reads.
A read is abandoned when it fails its CRC, or when it is unfinished and the file is replaced.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from hopstream.stages.sources.datasets.ogb_files import Files
from hopstream.stages.sources.datasets.zipstream import ArchiveError
from hopstream.storage.errors import InputError
from hopstream.storage.workdir_view import WorkdirView

STATE_KEY = "archive_reads"

Batch = TypeVar("Batch")


@contextmanager
def suspecting_damage(verify: Callable[[], None]) -> Iterator[None]:
    """Garbage usually shows before the CRC does. Ask the CRC before blaming the contents."""
    try:
        yield
    except ArchiveError:
        raise
    except InputError:
        verify()
        raise


class Reads:
    """The record, in the workdir's state, of reading one `part` of a data set from `member`."""

    def __init__(self, workdir: WorkdirView, files: Files, member: str, part: str) -> None:
        self._workdir, self._files, self._member = workdir, files, member
        self._copy = files.copy(member)
        contents = files.contents(member)
        self._key = f"{part} {contents}"
        last = workdir.recall(STATE_KEY, self._key) or {"abandoned": 0, "unfinished": None}
        self._abandoned = last["abandoned"] + (last["unfinished"] not in (None, self._copy))
        self.identity: Any = {"part": part, "contents": contents, "abandoned_reads": self._abandoned}

    def checked(
        self, batches: Iterator[Batch], plausible: Callable[[Batch], bool], verify: Callable[[], None]
    ) -> Iterator[Batch]:
        """Pass `batches` on. One that a stage might refuse waits until `verify` has tested the CRC."""
        self._record(self._abandoned, self._copy)
        verified = False
        try:
            with suspecting_damage(verify):
                for batch in batches:
                    if not verified and not plausible(batch):
                        verify()
                        verified = True
                    yield batch
        except ArchiveError:
            self._record(self._abandoned + 1, None)
            raise
        if self._files.copy(self._member) != self._copy:
            name = self._files.name(self._member)
            raise InputError(f"{name} changed while it was being read. Run again once it is complete.")
        self._record(self._abandoned, None)

    def _record(self, abandoned: int, unfinished: list[int] | None) -> None:
        self._workdir.remember(STATE_KEY, self._key, {"abandoned": abandoned, "unfinished": unfinished})
