"""Writes that survive a kill, a full disk and a power cut."""

import errno
import fcntl
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from hopstream.storage.errors import DamageError, InputError

PARTIAL_SUFFIX = ".partial"
PARTIAL_NAME = re.compile(rf"\.(?P<of>.*)\.[0-9a-f]{{12}}\{PARTIAL_SUFFIX}", re.DOTALL)
# Some CIFS and FUSE mounts fail with these when a folder is synced. Nothing more can be done there.
CANNOT_SYNC = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
Commit = Callable[[], None]  # finishes a write that `begin_write` started
# In a folder that was written without waiting for the disk: when the machine had started.
UNSYNCED_MARK = ".unsynced"

_unsynced: set[str] = set()


@contextmanager
def disposable(folder: Path, is_quick: bool) -> Iterator[None]:
    """For a cache. If it `is_quick` to fill, no write in it waits for the disk. See `discard_if_unsafe`."""
    mark, prefix = folder / UNSYNCED_MARK, f"{folder}/"
    if is_quick:
        if not mark.exists():
            write_json(mark, psutil.boot_time())
        _unsynced.add(prefix)
    elif mark.exists():  # so that a restart does not discard the long work that follows
        sync_tree(folder)
        mark.unlink()
    try:
        yield
    finally:
        _unsynced.discard(prefix)


def discard_if_unsafe(folder: Path) -> None:
    """Delete a `disposable` folder if the machine has restarted since it was written without syncing."""
    if (started := contents_of(folder / UNSYNCED_MARK)) and float(started) != psutil.boot_time():
        remove_folder(folder)


def must_sync(path: Path) -> bool:
    return not f"{path}/".startswith(tuple(_unsynced))


def sync_folder(folder: Path) -> None:
    if not must_sync(folder):
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in folder.rglob("*"):
        sync_folder(path)  # fsync works alike on files


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def temporary_name(path: Path) -> Path:
    # Unique, because a worker that Dask considers dead may still be writing the same block.
    return path.with_name(f".{path.name}.{secrets.token_hex(6)}{PARTIAL_SUFFIX}")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the name `path` only once it is whole and on disk."""
    make_folder(folder := path.parent)
    temporary = temporary_name(path)
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            if must_sync(path):
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        temporary.unlink(missing_ok=True)
        if isinstance(error, OSError):
            error.filename = error.filename or str(path)
        raise
    sync_folder(folder)


def begin_write(path: Path, *parts: bytes | memoryview, pad_to: int = 0, uncached: bool = False) -> Commit:
    """Write `parts`, padded with zeros to `pad_to` bytes, under a temporary name.

    The buffers may be reused on return. Calling the result waits for the disk and renames the file.
    `uncached` spares the copy into the page cache, and needs parts that are whole pages of memory.
    """
    with ExitStack() as stack:
        file = stack.enter_context(replacing(path))
        if uncached:
            with suppress(OSError):  # not every file system can
                fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
        size = sum(_write(file.fileno(), part) for part in parts)
        if size < pad_to:
            file.truncate(pad_to)
        return stack.pop_all().close


def _write(descriptor: int, part: bytes | memoryview) -> int:
    """Unbuffered: Python would copy a part below `st_blksize` to memory that `O_DIRECT` refuses."""
    done, view = 0, memoryview(part)
    while done < view.nbytes:
        try:
            done += os.write(descriptor, view.cast("B")[done:])
        except OSError as error:
            if error.errno != errno.EINVAL or not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT:
                raise
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)  # this file system wants another alignment
    return done


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=indent).encode() + b"\n")


def contents_of(file: str | Path) -> bytes | None:
    """None if there is no such file."""
    try:
        with open(file, "rb", buffering=0) as opened:
            return opened.readall()
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_json(path: Path, contents: bytes | None = None) -> Any:
    """`contents` are the file's, if they have been read already."""
    try:
        return json.loads(path.read_bytes() if contents is None else contents)
    except (FileNotFoundError, NotADirectoryError):
        raise DamageError(path, "is missing") from None
    except ValueError:
        raise DamageError(path, "is not valid JSON") from None


@contextmanager
def expecting_entries(path: Path | str) -> Iterator[None]:
    """A missing key or a wrong type within the block counts as damage to the file at `path`."""
    try:
        yield
    except (KeyError, TypeError, AttributeError):
        raise DamageError(path, "is not as hopstream wrote it") from None


@contextmanager
def parsing_json(path: Path, contents: bytes | None = None) -> Iterator[Any]:
    """The contents of a JSON file of ours, within `expecting_entries`."""
    with expecting_entries(path):
        yield read_json(path, contents)


def require_format(found: int, newest: int, what: object) -> None:
    if found > newest:
        raise InputError(
            f"{what} has format {found}, but this hopstream reads up to format {newest}. Upgrade hopstream."
        )


def remove_folder(folder: Path) -> None:
    """Delete a folder after renaming it, so that an interruption never leaves it half deleted."""
    if folder.exists():
        obsolete = temporary_name(folder)
        folder.rename(obsolete)
        _remove(obsolete)


def remove_partials(folder: Path, of: str | None = None) -> None:
    """Delete what interrupted writers left directly in `folder`: of one name, or of any."""
    for name in names_in(folder):
        if (partial := PARTIAL_NAME.fullmatch(name)) and of in (None, partial["of"]):
            _remove(folder / name)


def names_in(folder: str | Path) -> list[str]:
    """Empty if it cannot be listed. This takes a tenth of the time of `Path.glob`."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _remove(path: Path) -> None:
    """Delete a file or folder. Of a symbolic link, only the link is deleted."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    make_folder(target.parent)
    try:
        os.link(source, target)
    except OSError:  # exFAT and some network file systems have no hard links
        with source.open("rb") as original, replacing(target) as copy:
            shutil.copyfileobj(original, copy)


def swap_in(complete: Path, final: Path) -> None:
    """Give the folder `complete` the name `final`. `finish_swap` completes an interrupted swap."""
    finish_swap(final)
    complete.rename(_incoming(final))
    sync_folder(final.parent)
    finish_swap(final)


def finish_swap(final: Path) -> None:
    if _incoming(final).exists():
        obsolete = temporary_name(final)
        if final.exists():
            final.rename(obsolete)
        _incoming(final).rename(final)
        sync_folder(final.parent)
        with suppress(OSError):  # on NFS, a reader's open files cannot be deleted yet
            _remove(obsolete)


def _incoming(final: Path) -> Path:
    return final.with_name(f".{final.name}.incoming")
