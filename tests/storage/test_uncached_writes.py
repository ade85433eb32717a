import errno
import fcntl
import os

import pytest

from hopstream.storage.machine import durable


@pytest.mark.parametrize("refuses", [False, True])
def test_parts_are_written_from_their_own_memory_and_cached_if_refused(tmp_path, monkeypatch, refuses):
    """The file system is a mock, which takes 1,000 bytes at a time."""
    flags, buffers, write = [0], [], os.write

    def control(file, command, value=0):
        flags.append(value if command == fcntl.F_SETFL else flags[-1])
        return flags[-1]

    def short_write(descriptor, view):
        if refuses and flags[-1] & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        buffers.append(view.obj)
        return write(descriptor, view[:1000])

    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "write", short_write)
    part = bytes(range(256)) * 16
    durable.begin_write(tmp_path / "block", part, b"", pad_to=5000, uncached=True)()
    assert (tmp_path / "block").read_bytes() == part.ljust(5000, b"\0")
    assert len(buffers) == 5 and all(buffer is part for buffer in buffers)
    assert bool(flags[-1] & os.O_DIRECT) != refuses
