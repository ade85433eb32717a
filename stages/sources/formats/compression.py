"""Files that may be compressed, as streams of their contents."""

import bz2
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from hopstream.stages.dataset import file_identity, require_unchanged
from hopstream.stages.sources.formats.words import show
from hopstream.storage.errors import InputError

# Used to estimate the size of the contents. It is low, so that the estimate refuses no run.
RATIO = 2
# zipfile raises RuntimeError for a password, and NotImplementedError (one of those) for an unknown method.
DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
# fsspec's name for the codec of each suffix.
CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zstd": "zstd", ".zip": "zip"}
# The file classes of these codecs take a later stream with a damaged start for the end of the file.
DECOMPRESSORS = {"bz2": bz2.BZ2Decompressor, "xz": lzma.LZMADecompressor}
READ_BYTES = 1 << 16


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in CODECS


def name_of_contents(path: Path) -> str:
    """`edges.csv` for `edges.csv.gz`, for a zip that holds it, and for itself."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with unpacked(path) as member:
            return member.name
    return path.stem if is_compressed(path) else path.name


def size_of_contents(path: Path) -> int:
    """The bytes of a plain file, or a low estimate for a compressed one."""
    return path.stat().st_size * (RATIO if is_compressed(path) else 1)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The file's contents. A checksum is checked when their end is read."""
    identity = file_identity(path)
    try:
        with _decompressed(path) if is_compressed(path) else path.open("rb") as stream:
            yield stream
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    require_unchanged(path, identity)


@contextmanager
def _decompressed(path: Path) -> Iterator[IO[bytes]]:
    from fsspec.compression import compr, zstd

    codec = CODECS[path.suffix.lower()]
    with path.open("rb") as file:  # fsspec would take some paths for URLs
        try:
            member = {"filename": _only_member(path)} if codec == "zip" else {}
            if codec in DECOMPRESSORS:
                yield io.BufferedReader(_Streams(file, DECOMPRESSORS[codec]))
            else:
                with compr[codec](file, mode="rb", **member) as stream:
                    yield stream
        except (*DAMAGE, zstd.ZstdError) as error:
            raise InputError(
                f"{path} is truncated, corrupt or not a plain {path.suffix} file ({error}). "
                "Copy it again, or unpack it."
            ) from None


class _Streams(io.RawIOBase):
    """The contents of streams laid end to end, as pbzip2 writes them. Zeros may pad each."""

    def __init__(self, file: IO[bytes], decompressor: Callable[[], Any]) -> None:
        self.file, self.decompressor, self.current = file, decompressor, decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, out: Any) -> int:
        while True:
            packed = b""
            if self.current.eof:
                if not (packed := self._after_padding(self.current.unused_data)):
                    return 0
                self.current = self.decompressor()
            elif self.current.needs_input and not (packed := self.file.read(READ_BYTES)):
                raise EOFError("it ends within a stream")
            if contents := self.current.decompress(packed, len(out)):
                out[: len(contents)] = contents
                return len(contents)

    def _after_padding(self, packed: bytes) -> bytes:
        while not (packed := packed.lstrip(b"\0")) and (more := self.file.read(READ_BYTES)):
            packed = more
        return packed


def _only_member(path: Path) -> str:
    """Leaves out folders, and hidden files such as the `__MACOSX/._edges.csv` that macOS adds."""
    with zipfile.ZipFile(path) as archive:
        files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    names = [name for name in files if not PurePosixPath(name).name.startswith(".")]
    if len(names) != 1:
        listed = ", ".join(map(show, names[:6])) + (", ..." if names[6:] else "")
        raise InputError(
            f"{path} holds {len(names):,} files ({listed}), but a zip must hold one. Unzip it, "
            "and give the file that you want, or the folder if they are parts of one table."
        )
    return names[0]
