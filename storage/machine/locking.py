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
    """Hold the lock, or raise `BusyError` at once. The file is left in place for `is_locked`."""
    with path.open("ab") as file:
        _lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def is_locked(path: Path) -> bool:
    """Whether a writer holds the lock. Creates nothing, and needs no write access."""
    try:
        # No writer can be running if there is no lock file, or the file system has no locks.
        with suppress(FileNotFoundError, NotADirectoryError, NoLocksError), path.open("rb") as file:
            _lock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BusyError:
        return True
    return False


@contextmanager
def in_turn(path: Path, activity: str) -> Iterator[None]:
    """Wait for the lock, hold it, then delete the lock file. `activity` ends the message about waiting."""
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
            # The previous holder may have deleted the file that we locked. If so, start again.
            if _is_at(file, path):
                try:
                    yield
                finally:
                    path.unlink()
                return


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _lock(file: IO[bytes], operation: int) -> None:
    path = Path(file.name)
    try:
        fcntl.flock(file, operation)
    except BlockingIOError:
        raise BusyError(
            f"{path.parent} is busy: another hopstream command is using it. "
            "Wait for that one to end, or set workdir to another folder."
        ) from None
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        raise NoLocksError(
            f"The file system of {path.parent} cannot lock files (flock: {error.strerror}), so two commands "
            "could overwrite each other's work. Use a folder on another file system, or have this one "
            "mounted with locks (on Lustre, the option `flock`)."
        ) from None
