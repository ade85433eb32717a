"""File locks, which the system releases when their process ends. `path` is the lock file."""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


class BusyError(InputError):
    """Another command holds the lock."""


class NoLocksError(InputError):
    """The file system cannot lock files."""


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold the lock alone, or refuse at once. The file stays, so that readers can lock it too."""
    with path.open("ab") as file:
        _lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


@contextmanager
def shared(path: Path) -> Iterator[None]:
    """Keep writers out, or refuse at once. Creates nothing, and needs no write access."""
    if not path.exists():
        yield
        if path.exists():  # there was nothing to lock, and a writer has come since
            raise _busy(path)
        return
    with path.open("rb") as file:
        with suppress(NoLocksError):  # where nothing can be locked, no writer starts
            _lock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield


def is_locked(path: Path) -> bool:
    """Whether a writer holds the lock."""
    try:
        with shared(path):
            return False
    except BusyError:
        return True


@contextmanager
def in_turn(path: Path, activity: str) -> Iterator[None]:
    """Wait for the lock, hold it alone, and leave no file behind."""
    while True:
        with path.open("ab") as file:
            try:
                _lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BusyError:
                log.info("Waiting for another hopstream command that is %s", activity)
                _lock(file, fcntl.LOCK_EX)
            except NoLocksError:
                path.unlink(missing_ok=True)
                raise
            if path.exists() and path.stat().st_ino == os.fstat(file.fileno()).st_ino:
                try:
                    yield
                finally:
                    path.unlink()
                return


def _lock(file: IO[bytes], operation: int) -> None:
    path = Path(file.name)
    try:
        fcntl.flock(file, operation)
    except BlockingIOError:
        raise _busy(path) from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        raise NoLocksError(
            f"The file system of {path.parent} cannot lock files (flock: {error.strerror}), so two commands "
            "could overwrite each other's work. Use a folder on another file system, or have this one "
            "mounted with locks (on Lustre, the option `flock`)."
        ) from None


def _busy(path: Path) -> BusyError:
    return BusyError(
        f"{path.parent} is busy: another hopstream command is using it. "
        "Wait for that one to end, or set workdir to another folder."
    )
