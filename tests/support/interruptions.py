"""Stopping a run at one of its file operations."""

import itertools
import os
import signal

FILE_OPERATIONS = ("fsync", "replace", "rename", "link", "truncate", "unlink", "rmdir")


def break_at(operation, failure, names, patch):
    counter = itertools.count(1)
    for name in names:

        def counted(*given, _original=getattr(os, name), **named):  # noqa: B008
            if next(counter) >= operation:
                failure()
            return _original(*given, **named)

        patch.setattr(os, name, counted)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)
