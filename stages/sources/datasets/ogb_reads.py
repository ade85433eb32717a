"""Keeps what was read from a damaged copy of an archive out of every result.

A CRC is checked only at the end of a member, after a stage has committed its first blocks. So a
member's identity is its recorded CRC, which survives moving and copying, plus a count of abandoned reads.
A read is abandoned when it fails its CRC, or when it is unfinished and the file is replaced.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.stages.sources.datasets.ogb_files import ArrayHeader, OgbFiles
from hopstream.stages.sources.datasets.zipstream import ArchiveError
from hopstream.storage.errors import InputError
from hopstream.storage.workdir_view import WorkdirView

STATE_KEY = "archive_reads"

BatchTest = Callable[[np.ndarray], bool]


@contextmanager
def check_crc_on_error(verify: Callable[[], None]) -> Iterator[None]:
    """On a parse error, check the CRC first, so that damage is reported as damage."""
    try:
        yield
    except ArchiveError:
        raise
    except InputError:
        verify()
        raise


@dataclass(frozen=True)
class MemberReader:
    """Reads the edges, features or labels from one member of an archive."""

    name: str
    files: OgbFiles
    member: str
    header: ArrayHeader
    batches: Callable[[int, int], Iterator[np.ndarray]]  # as `Rows.batches`
    verify: Callable[[], None]  # reads the whole member, to check its CRC


class CheckedRows:
    """A member as `Rows`, with each read recorded in the workdir's state.

    `part` is edges, features or labels. `is_valid` says whether a batch's values are in range.
    """

    def __init__(self, reader: MemberReader, part: str, is_valid: BatchTest, workdir: WorkdirView) -> None:
        self._reader, self._is_valid, self._workdir = reader, is_valid, workdir
        self.name, self.shape = reader.name, reader.header.shape
        self.dtype = np.dtype(reader.header.dtype).newbyteorder("=")
        self._copy = reader.files.copy_stamp(reader.member)
        contents = reader.files.content_stamp(reader.member)
        self._key = f"{part} {contents}"
        last = workdir.recall(STATE_KEY, self._key) or {"abandoned": 0, "unfinished": None}
        self._abandoned = last["abandoned"] + (last["unfinished"] not in (None, self._copy))
        self.identity: Any = {"part": part, "contents": contents, "abandoned_reads": self._abandoned}
        self.identity["shape"] = list(self.shape)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        """Checks the CRC before it yields an invalid batch, so that damage is reported as damage."""
        reader = self._reader
        self._record(self._abandoned, self._copy)
        verified = False
        try:
            with check_crc_on_error(reader.verify):
                for batch in reader.batches(start, size):
                    if not verified and not self._is_valid(batch):
                        reader.verify()
                        verified = True
                    yield batch
        except ArchiveError:
            self._record(self._abandoned + 1, None)
            raise
        if reader.files.copy_stamp(reader.member) != self._copy:
            name = reader.files.name(reader.member)
            raise InputError(f"{name} changed while it was being read. Run again once it is complete.")
        self._record(self._abandoned, None)

    def _record(self, abandoned: int, unfinished: list[int] | None) -> None:
        self._workdir.remember(STATE_KEY, self._key, {"abandoned": abandoned, "unfinished": unfinished})
