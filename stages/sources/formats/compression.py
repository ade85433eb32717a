"""Files that may be compressed, as streams of their contents."""

import bz2
import gzip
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


def _open_zstd(path: Path) -> IO[bytes]:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(pa.OSFile(str(path)), "zstd"))


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_only_member(archive))


def _only_member(archive: zipfile.ZipFile) -> str:
    """Leaves out folders, and hidden files such as the `__MACOSX/._edges.csv` that macOS adds."""
    files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    names = [name for name in files if not PurePosixPath(name).name.startswith(".")]
    if len(names) != 1:
        listed = ", ".join(map(show, names[:6])) + (", ..." if names[6:] else "")
        raise InputError(
            f"{archive.filename} holds {len(names):,} files ({listed}), but a zip must hold one. Unzip it, "
            "and give the file that you want, or the folder if they are parts of one table."
        )
    return names[0]


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
    ".zip": _open_zip,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in OPENERS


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
        with OPENERS[path.suffix.lower()](path) if is_compressed(path) else path.open("rb") as stream:
            yield stream
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except DAMAGE as error:
        if not is_compressed(path):
            raise
        raise InputError(
            f"{path} is truncated, corrupt or not a plain {path.suffix} file ({error}). "
            "Copy it again, or unpack it."
        ) from None
    require_unchanged(path, identity)
