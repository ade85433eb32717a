"""What a file system can do, found by trying it on an empty file that is removed at once."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hopstream.storage import durable, locking


class Abilities(NamedTuple):
    hard_links: bool = True
    no_locks: locking.NoLocksError | None = None


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def abilities(folder: Path) -> Abilities:
    """Tried beside `folder`, unless that is another file system. Assumed, if nothing can be written."""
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
