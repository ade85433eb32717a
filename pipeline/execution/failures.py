"""Failures of the system as messages. Imports no large library, since loading one may be what failed."""

import errno
import os
import re
import resource
import sys

from hopstream.storage.errors import BudgetError, HopstreamError, InputError

# A lower `ulimit -v` is refused: NumPy and Numba do not load (measured).
LEAST_ADDRESS_SPACE = 512 << 20
# A lower one gets a warning: a CUDA build of torch alone reserves about 3.5 GiB.
AMPLE_ADDRESS_SPACE = 6 << 30
BAD_PATH_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError, FileExistsError)
# How the loader, the thread library, torch and C++ say that an allocation failed.
NO_MEMORY = re.compile(
    r"(can't|cannot) allocate|out of memory|bad_alloc|failed to map segment|cannot map zero-fill"
    r"|can't start new thread|failed to launch worker thread",
    re.IGNORECASE,
)


def address_space_limit() -> int | None:
    """`ulimit -v`, in bytes."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def check_address_space() -> None:
    """Check `ulimit -v` first: a compiled library that cannot allocate may abort without a message."""
    if (limit := address_space_limit()) is None:
        return
    if limit < LEAST_ADDRESS_SPACE:
        raise InputError(f"The libraries cannot be loaded. {_address_space_remedy()}")
    if limit < AMPLE_ADDRESS_SPACE:
        print(f"Warning: This command may run out of memory. {_address_space_remedy()}", file=sys.stderr)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # it reserves a buffer for each core as it loads


def explained(error: Exception) -> HopstreamError | None:
    """The error as it is shown to the user. None: it is a fault of the program."""
    if isinstance(error, BudgetError) and address_space_limit():
        return InputError(f"{error} {_address_space_remedy()}")
    if isinstance(error, HopstreamError):
        return error
    if cause := _failed_allocation(error):
        remedy = "Lower resources.memory or resources.threads, and repeat the command; finished work is kept."
        remedy += f" {_address_space_remedy()}" if address_space_limit() else ""
        return HopstreamError(f"The system refused more memory or another thread ({cause}). {remedy}")
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some disk space" if full else "Put that right"
        message = f"{place}{error.strerror or error}. {remedy} and repeat the command; finished work is kept."
        return InputError(message) if isinstance(error, BAD_PATH_ERRORS) else HopstreamError(message)
    return None


def _failed_allocation(error: BaseException) -> str | None:
    """Libraries wrap the loader's error in their own, so the innermost is tried first."""
    if (inner := error.__cause__ or error.__context__) and (cause := _failed_allocation(inner)):
        return cause
    if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
        return " ".join(str(error).split())[:200] or type(error).__name__
    return None


def _address_space_remedy() -> str:
    return (
        f"`ulimit -v` allows {(address_space_limit() or 0) >> 20:,} MiB of address space, of which libraries "
        "and threads reserve much that they never use. Raise it, or lift it with `ulimit -v unlimited`."
    )
