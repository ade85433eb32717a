"""Files that are mapped from the page cache. In huge pages, that costs a hundredth of a copy."""

import ctypes
import errno
import mmap
import os
import resource
import weakref
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_long, c_size_t, c_void_p
from typing import IO

import numpy as np

HUGE_PAGE_BYTES = 2 << 20
# Unlike touching the pages, this reports a read error and does not kill the process. Linux 5.14 added it.
MADV_POPULATE_READ = 22
MAP_FAILED = c_void_p(-1).value
MOST_MAPPINGS = 32_000  # half of what Linux allows a process by default

# Python's own `mmap` holds a file open for each mapping, and the GIL while it waits for the disk.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes, _libc.mmap.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_long), c_void_p
_libc.munmap.argtypes = c_void_p, c_size_t
_libc.madvise.argtypes = c_void_p, c_size_t, c_int
_libc.mincore.argtypes = c_void_p, c_size_t, c_char_p


def has_room_for(mappings: int) -> bool:
    """Mappings take address space, even while they take no memory."""
    return mappings <= MOST_MAPPINGS and resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY


def map_file(file: IO[bytes]) -> np.ndarray:
    """Its bytes, read-only. A page counts as this process's memory from its first use to `release`."""
    size = os.fstat(file.fileno()).st_size
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == MAP_FAILED:
        raise _error(ctypes.get_errno())
    _libc.madvise(address, size, mmap.MADV_HUGEPAGE)  # only a wish
    contents = (ctypes.c_char * size).from_address(address)
    weakref.finalize(contents, _libc.munmap, address, size).atexit = False  # a thread may still be reading
    return np.frombuffer(memoryview(contents).toreadonly(), np.uint8)


def release(mapped: np.ndarray) -> None:
    """Take its pages out of this process's memory. They stay in the page cache, and can be used again."""
    if _libc.madvise(mapped.ctypes.data, mapped.nbytes, mmap.MADV_DONTNEED):
        raise _error(ctypes.get_errno())


def one_by_one(mapped: np.ndarray) -> Iterator[np.ndarray]:
    """Each huge page's worth of its bytes: read from the disk if need be, and released after its turn."""
    contents = mapped.reshape(-1).view(np.uint8)
    for start in range(0, len(contents), HUGE_PAGE_BYTES):
        piece = contents[start : start + HUGE_PAGE_BYTES]
        _populate(piece)
        yield piece
        release(piece)


def read_ahead(mapped: np.ndarray) -> None:
    """Bring it into the page cache, unless both of its ends are there."""
    first = mapped.ctypes.data
    if not (_is_cached(first) and _is_cached(first + mapped.nbytes - 1)):
        for _ in one_by_one(mapped):
            pass


def begins_with_huge_page(file: IO[bytes]) -> bool:
    """It depends on the kernel, on the file system, and on how the file came into the page cache."""
    try:
        mapped = map_file(file)[:HUGE_PAGE_BYTES]
        faults = _faults()
        _populate(mapped)
    except OSError:
        return False
    # Small pages take a fault for every 64 KiB, and the interpreter may cause a few of its own.
    return len(mapped) == HUGE_PAGE_BYTES and _faults() - faults < 8


def _is_cached(address: int) -> bool:
    status = ctypes.create_string_buffer(1)
    return _libc.mincore(address - address % mmap.PAGESIZE, 1, status) == 0 and bool(status.raw[0] & 1)


def _faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_minflt + usage.ru_majflt


def _populate(mapped: np.ndarray) -> None:
    if _libc.madvise(mapped.ctypes.data, mapped.nbytes, MADV_POPULATE_READ):
        # A page that cannot be read is reported as a bad address.
        raise _error(errno.EIO if ctypes.get_errno() == errno.EFAULT else ctypes.get_errno())


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
