"""What a file system can do, and how much of it some folders take."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable, locking

LONGEST_NAME = 255


class Abilities(NamedTuple):
    hard_links: bool = True
    no_locks: locking.NoLocksError | None = None


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def one_path(paths: Sequence[Path]) -> Path:
    """Absolute paths as one, as a shell would write them: /data/{week1.csv,week2.csv}."""
    paths = list(dict.fromkeys(paths))
    if len(paths) == 1:
        return paths[0]
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    names = [str(path.relative_to(folder)) for path in paths]
    joined = folder / f"{{{','.join(names)}}}"
    if paths_in(joined) != paths or max(len(os.fsencode(part)) for part in joined.parts) > LONGEST_NAME:
        raise InputError(
            f"The list that begins with {paths[0]} is too long, or a name in it has a comma or a brace. "
            "Give a folder or a glob such as edges-*.csv."
        )
    return joined


def paths_in(path: Path) -> list[Path]:
    """Undoes `one_path`."""
    listed = re.fullmatch(r"(.*/)\{([^{}]+,[^{}]+)\}", str(path))
    return [Path(listed[1], name) for name in listed[2].split(",")] if listed else [path]


def abilities(folder: Path) -> Abilities:
    """Test links and locks with an empty file beside `folder`, or inside it if it is a mount point.

    If no file can be written, both are assumed to work.
    """
    place = nearest_existing(folder.resolve())
    if folder.exists() and not place.is_mount() and os.access(place.parent, os.W_OK):
        place = place.parent
    file, link = (durable.temporary_name(place / "trial") for _ in range(2))
    try:
        with locking.exclusive(file):
            with suppress(OSError):
                os.link(file, link)
            return Abilities(hard_links=link.exists())
    except locking.NoLocksError as error:
        return Abilities(no_locks=error)
    except OSError:
        return Abilities()
    finally:
        for path in (file, link):
            with suppress(OSError):
                path.unlink()


def folder_bytes(*folders: Path) -> int:
    """Disk in use, counting hard-linked files once."""
    sizes = {}
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.lstat(os.path.join(parent, name))
                    sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
