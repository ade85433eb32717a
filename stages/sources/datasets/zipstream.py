"""Compressed files as streams of bytes: zip members, and an .npz inside another archive."""

import gzip
import io
import struct
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB

PIECE_BYTES = MIB // 2
# Enough to inflate a whole chunk of the store while the stage is busy with the one before.
PIECES_AHEAD = 32
OUTER_PIECES_AHEAD = 4
STREAM_MEMORY = (PIECES_AHEAD + OUTER_PIECES_AHEAD + 12) * PIECE_BYTES

# zipfile trusts its headers, so a damaged one surfaces as any of these.
DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, struct.error, RuntimeError, ValueError)

Item = TypeVar("Item")


class ArchiveError(InputError):
    def __init__(self, name: object, state: str, cause: object) -> None:
        super().__init__(f"{name} is {state} ({cause}). Replace it with a sound copy and run again.")


@contextmanager
def as_archive_error(name: object) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise ArchiveError(name, "truncated", "its compressed data end early") from None
    except DAMAGE as error:
        raise ArchiveError(name, "corrupt", error) from None


def open_zip(path: Path, name: object) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(path)
    except DAMAGE:
        cause = f"its {path.stat().st_size:,} bytes do not end in a zip directory"
        raise ArchiveError(name, "truncated or corrupt", cause) from None
    if any(member.header_offset < 0 for member in archive.infolist()):
        archive.close()
        raise ArchiveError(name, "truncated or corrupt", "its directory points outside the file")
    return archive


def pieces_of(file: IO[bytes] | io.BufferedIOBase) -> Iterator[bytes]:
    while piece := file.read(PIECE_BYTES):
        yield piece


def member_pieces(path: Path, member: str, name: object) -> Iterator[bytes]:
    """A member of a zip file. Its CRC is checked at the end."""
    with open_zip(path, name) as archive, as_archive_error(name):
        if member not in archive.namelist():
            raise ArchiveError(name, "incomplete or corrupt", f"it has no {member}")
        with archive.open(member) as file:
            yield from pieces_of(file)


def drain(items: Iterator[Any]) -> None:
    deque(items, maxlen=0)


def read_ahead(items: Iterator[Item], depth: int = PIECES_AHEAD) -> Generator[Item, None, None]:
    """The same items, made on another thread at most `depth` in advance. zlib releases the GIL."""
    pool = ThreadPoolExecutor(1, "hopstream-inflate")
    following = partial(next, items, None)
    try:
        pending = deque(pool.submit(following) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(following))
            yield item
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _PieceReader(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


def as_file(pieces: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_PieceReader(pieces))


def streamed_members(pieces: Iterator[bytes], name: object) -> Iterator[tuple[str, bytes]]:
    """(member, piece) through a zip that can only be read forwards. An empty piece ends each member."""
    from stream_unzip import TruncatedDataError, UnzipError, stream_unzip

    try:
        for raw_name, _, contents in stream_unzip(pieces, chunk_size=PIECE_BYTES):
            member = raw_name.decode(errors="replace")
            yield from ((member, piece) for piece in contents if piece)
            yield member, b""
    except TruncatedDataError:
        raise ArchiveError(name, "truncated or corrupt", "it ends inside an array") from None
    except UnzipError as error:
        raise ArchiveError(name, "corrupt", type(error).__name__) from None


class ForwardZip:
    """A zip inside a compressed stream. Members that are asked for in their stored order share one pass."""

    def __init__(self, restart: Callable[[], Iterator[bytes]], name: str) -> None:
        self.name = name
        self._restart = restart
        # Where the last finished read stopped, and the members behind that point.
        self._paused: tuple[Iterator[tuple[str, bytes]], set[str]] | None = None

    def pieces(self, member: str, to_the_end: bool = False) -> Iterator[bytes]:
        """One member. `to_the_end` goes on through the rest, which checks the enclosing stream's CRC too."""
        paused, self._paused = self._paused, None
        if paused is None or member in paused[1]:
            outer = read_ahead(self._restart(), OUTER_PIECES_AHEAD)
            paused = read_ahead(streamed_members(outer, self.name)), set()
        stream, passed = paused
        for found, piece in stream:
            passed.add(found)
            if found == member:
                if not piece:
                    break
                yield piece
        else:
            raise ArchiveError(self.name, "incomplete or corrupt", f"it has no {member}")
        if to_the_end:
            drain(stream)
        else:
            self._paused = paused
