"""A store of ours behind a URL. Chunks are fetched whole and checked: zarr may fetch parts, unchecked."""

from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import xxhash

from hopstream.storage.artefact import MANIFEST
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.rows import METADATA, RowArray
from hopstream.storage.schema import StoreSchema
from hopstream.training.data.matrices import OwnMatrix
from hopstream.training.data.store import Store, expecting_whole, from_members


def open_remote(location: str, attributes: Any) -> Store:
    system, folder = fsspec.url_to_fs(location)

    def member(name: str) -> RemoteMatrix:
        return RemoteMatrix(RemoteArray(system, f"{folder}/{name}", f"{location}/{name}"))

    with expecting_whole(location):
        schema = StoreSchema.from_attributes(attributes, f"{location}/{METADATA}")
        return from_members(location, schema, member)


class RemoteArray(RowArray):
    """It is only read, and keeps the last block, since rows are asked for in ascending order."""

    def __init__(self, system: Any, folder: str, url: str) -> None:
        self._system, self._folder, self.url = system, folder, url
        self._held: tuple[str, bytes] = ("", b"")
        super().__init__(Path(url))

    def reload(self) -> None:
        self.finished = True
        try:
            self._read_manifest(self._fetch(MANIFEST))
        except DamageError as error:
            raise DamageError(f"{self.url}/{MANIFEST}", error.problem) from None

    def read_into(self, name: str, out: np.ndarray, offset: int = 0) -> None:
        if self._held[0] != name:
            self._held = ("", b"")
            contents = self._fetch(name)
            if xxhash.xxh3_64_hexdigest(contents) != self._block(name).checksum:
                raise DamageError(f"{self.url}/{name}", "does not match its checksum")
            self._held = (name, contents)
        out.reshape(-1).view(np.uint8)[:] = np.frombuffer(self._held[1], np.uint8, out.nbytes, offset)

    def _fetch(self, name: str) -> bytes:
        try:
            return self._system.cat_file(f"{self._folder}/{name}")
        except (FileNotFoundError, KeyError):  # a ZIP archive raises KeyError
            raise DamageError(f"{self.url}/{name}", "is missing") from None
        except MemoryError:
            raise
        except Exception as error:  # each file system has errors of its own
            raise InputError(
                f"{self.url}/{name} cannot be read ({error}). Check that it is reachable and whole."
            ) from error


class RemoteMatrix(OwnMatrix):
    def __init__(self, array: RemoteArray) -> None:
        super().__init__(array)
        # The kept chunk, the next one while it arrives, and the copy that rows are taken from.
        self.name, self.reader_memory = array.url, 3 * array.height * array.row_bytes

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.array.take(rows)
