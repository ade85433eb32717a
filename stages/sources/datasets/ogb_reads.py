"""Keeps what was read from a damaged copy of an archive out of every result.

A CRC is checked only at the end of a member, after a stage has committed its first blocks. So a
member's identity is its recorded CRC, which survives moving and copying, plus a count of abandoned reads.
A read is abandoned when it fails its CRC, or when it is unfinished and the file is replaced.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hopstream.stages.sources.datasets.ogb_files import ArrayHeader, Member
from hopstream.stages.sources.datasets.zipstream import ArchiveError, drain
from hopstream.storage.errors import InputError
from hopstream.storage.workdir_view import WorkdirView

STATE_KEY = "archive_reads"
REMEDY = "Replace it with the file that OGB publishes."

BatchTest = Callable[[np.ndarray], bool]


@contextmanager
def check_crc_on_error(contents: Iterator[bytes]) -> Iterator[None]:
    """On a parse error, first read `contents` up to their CRC, so that damage is reported as damage."""
    try:
        yield
    except ArchiveError:
        raise
    except InputError:
        drain(contents)
        raise


class CheckedRows(ABC):
    """An array in a member as `Rows`, with each read recorded in the workdir's state.

    `part` is edges, features or labels. `is_valid` says whether a batch's values are in range.
    """

    def __init__(
        self, member: Member, part: str, header: ArrayHeader, is_valid: BatchTest, workdir: WorkdirView
    ) -> None:
        self._member, self._is_valid, self._workdir = member, is_valid, workdir
        self.name, self.shape, self.dtype = (
            member.name,
            header.shape,
            np.dtype(header.dtype).newbyteorder("="),
        )
        self._copy, contents = self._copy_stamp(), member.content_stamp()
        self._key = f"{part} {contents}"
        last = workdir.recall(STATE_KEY, self._key) or {"abandoned": 0, "unfinished": None}
        self._abandoned = last["abandoned"] + (last["unfinished"] not in (None, self._copy))
        self.identity: Any = {"part": part, "contents": contents, "abandoned_reads": self._abandoned}
        self.identity["shape"] = list(self.shape)

    @abstractmethod
    def _contents(self) -> Iterator[bytes]:
        """The array as it is stored. Nothing is read until they are asked for."""

    @abstractmethod
    def _unchecked_batches(self, start: int, size: int) -> Iterator[np.ndarray]: ...

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        """Checks the CRC before it yields an invalid batch, so that damage is reported as damage."""
        self._record(self._abandoned, self._copy)
        contents = self._contents()
        try:
            with check_crc_on_error(contents):
                for batch in self._unchecked_batches(start, size):
                    if not self._is_valid(batch):
                        drain(contents)
                    yield batch
        except ArchiveError:
            self._record(self._abandoned + 1, None)
            raise
        if self._copy_stamp() != self._copy:
            name = self._member.name
            raise InputError(f"{name} changed while it was being read. Run again once it is complete.")
        self._record(self._abandoned, None)

    def _copy_stamp(self) -> list[int]:
        """Tells copies apart, which may be damaged differently. wget and rsync keep the time."""
        status = self._member.path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ino]

    def _record(self, abandoned: int, unfinished: list[int] | None) -> None:
        self._workdir.remember(STATE_KEY, self._key, {"abandoned": abandoned, "unfinished": unfinished})
