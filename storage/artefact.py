"""A folder of checksummed blocks that is filled block by block and then sealed.

While it is being filled, each finished block has a record under `.records/`. Sealing merges the records
into `manifest.json`. Progress is read from those two alone, never from which files exist. In a folder that
need not survive a power cut, the records are the lines of one file, which is quicker.

A small run opens artefacts a thousand times, so their files are named by strings, not by `Path` objects.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import xxhash

from hopstream.storage.errors import DamageError
from hopstream.storage.machine import durable, pages
from hopstream.storage.machine.durable import Commit

FORMAT = 1
MANIFEST = "manifest.json"
RECORDS, RECORD_LINES = ".records", ".records.jsonl"
SMALL_MANIFEST_BYTES = 16 << 10
# The blocks of arrays, graphs, converted tables and models.
BLOCK_NAME = re.compile(r"(?!keys/|weights/)\w+(/\d+)+|(zarr|model|metrics|history)\.json|[\w-]+\.npz")
# Small enough to be hashed while still in the processor's cache.
PIECE_BYTES = 1 << 18
SAMPLED_BLOCKS, LEAST_HUGE_SHARE = 16, 0.7
# A smaller block is checked even by `spot_reads`.
LEAST_UNCHECKED_BYTES = 1 << 20
SPOT_READING = ContextVar("spot reading", default=False)

_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Block(NamedTuple):
    size: int  # bytes
    checksum: str
    note: Any = None


def fingerprint(recipe: Any) -> str:
    """The name of whatever is made from `recipe`, a JSON value listing its inputs and settings."""
    return hashlib.sha256(_sorted_json(recipe).encode()).hexdigest()[:16]


def fingerprint_of(folder: Path) -> str:
    """That of the recipe of an artefact in a workdir's cache."""
    return folder.name.rpartition("-")[2]


def with_checksum(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"checksum": fingerprint(record)}


def require_checksum(record: dict[str, Any], path: Path | str) -> None:
    """Check what `with_checksum` gave. Version 0.1.0 wrote no checksum, so a record without one passes."""
    contents = {key: value for key, value in record.items() if key != "checksum"}
    if "checksum" in record and record["checksum"] != fingerprint(contents):
        raise DamageError(path, "does not match its checksum")


@contextmanager
def spot_reads() -> Iterator[None]:
    """For a few rows from all over an array, whose checksums would take a read of the whole.

    A large block that nothing has written to since it was sealed is then checked only for its length.
    """
    token = SPOT_READING.set(True)
    try:
        yield
    finally:
        SPOT_READING.reset(token)


def _bytes_of(data: bytes | np.ndarray) -> memoryview:
    if isinstance(data, np.ndarray):
        return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
    return memoryview(data)


def _file_version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns


def _blocks_of(listing: dict[str, Any]) -> dict[str, Block]:
    return {name: Block(*fields) for name, fields in listing.items()}


def _checked_manifest(contents: bytes, folder: Path) -> dict[str, Any]:
    with durable.parsing_json(path := folder / MANIFEST, contents) as manifest:
        durable.require_format(manifest["format"], FORMAT, folder)
        require_checksum(manifest, path)
        return manifest | {"info": manifest["info"], "blocks": _blocks_of(manifest["blocks"])}


_small_manifest = lru_cache(128)(_checked_manifest)


def is_sealed(folder: Path) -> bool:
    return os.path.exists(f"{folder}/{MANIFEST}")


class Artefact:
    """Its `info` is shared with others of the same folder, so do not alter it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Each block's inode and time when its checksum was verified: another command may replace the file.
        self._verified: dict[str, tuple[int, int]] = {}
        self._has_checksum = True
        self.reload()

    def reload(self) -> None:
        """Read the records again, for instance after other processes have added blocks."""
        self.blocks: dict[str, Block] = {}
        self.info: dict[str, Any] = {}
        manifest = durable.contents_of(f"{self.path}/{MANIFEST}")
        self.finished = manifest is not None
        if manifest is not None:
            return self._read_manifest(manifest)
        for line in (durable.contents_of(f"{self.path}/{RECORD_LINES}") or b"").splitlines():
            with suppress(ValueError):  # a full disk cut it short, so its block is made again
                self.blocks |= _blocks_of(json.loads(line))
        for name in durable.names_in(f"{self.path}/{RECORDS}"):
            if name.endswith(".json"):
                with durable.parsing_json(self.path / RECORDS / name) as listing:
                    self.blocks |= _blocks_of(listing)

    def _read_manifest(self, contents: bytes) -> None:
        read = _small_manifest if len(contents) <= SMALL_MANIFEST_BYTES else _checked_manifest
        manifest = read(contents, self.path)
        self.info, self.blocks = manifest["info"], dict(manifest["blocks"])
        self._has_checksum = "checksum" in manifest

    def write(self, name: str, *parts: bytes | np.ndarray, pad_to: int = 0, note: Any = None) -> None:
        """Commit a block, with an optional JSON `note`. Safe to repeat, and from any thread or process."""
        self.begin_write(name, *parts, pad_to=pad_to, note=note)()

    def begin_write(
        self, name: str, *parts: bytes | np.ndarray, pad_to: int = 0, note: Any = None, uncached: bool = False
    ) -> Commit:
        """Start a `write`. Calling the result finishes it, as with `durable.begin_write`."""
        buffers = [_bytes_of(part) for part in parts]
        digest = xxhash.xxh3_64()
        for buffer in buffers:
            digest.update(buffer)
        size = sum(map(len, buffers))
        for start in range(size, pad_to, PIECE_BYTES):
            digest.update(bytes(min(PIECE_BYTES, pad_to - start)))
        block = Block(max(size, pad_to), digest.hexdigest(), note)
        commit_file = durable.begin_write(self.path / name, *buffers, pad_to=pad_to, uncached=uncached)

        def commit() -> None:
            commit_file()
            if durable.must_sync(self.path):
                record = self.path / RECORDS / f"{quote(name, safe='')}.json"
                durable.write_json(record, {name: block}, indent=None)
            else:
                with open(f"{self.path}/{RECORD_LINES}", "ab") as records:
                    records.write(b"\n" + json.dumps({name: block}).encode())
            self.blocks[name] = block

        return commit

    def seal(self, info: dict[str, Any] | None = None) -> None:
        """Declare the artefact complete. `info` is any JSON that describes the whole."""
        self.info = info or {}
        self.blocks = dict(sorted(self.blocks.items()))
        for folder in {os.path.dirname(name) for name in self.blocks} | {""}:
            durable.remove_partials(self.path / folder)
        manifest = {"format": FORMAT, "info": self.info, "blocks": self.blocks}
        durable.write_json(self.path / MANIFEST, with_checksum(manifest), indent=None)
        self._remove_records()
        self.finished = True

    def _remove_records(self) -> None:
        durable.remove_folder(self.path / RECORDS)
        (self.path / RECORD_LINES).unlink(missing_ok=True)

    def digest(self) -> str:
        """A fingerprint of the blocks' contents."""
        return fingerprint({name: block.checksum for name, block in self.blocks.items()})

    def digest_with_info(self) -> str:
        return fingerprint([self.info, {name: block.checksum for name, block in self.blocks.items()}])

    def read_into(self, name: str, out: np.ndarray, offset: int = 0) -> None:
        """Fill the contiguous `out` from byte `offset` of a block. Its first read checks the whole block."""
        target = _bytes_of(out)
        with self._open(name) as file:
            version = _file_version(os.fstat(file.fileno()))
            if self._is_trusted(name, version[1]):
                os.preadv(file.fileno(), [target], offset)  # a buffered read would take a page at least
                return
            if self._verified.get(name) == version:
                file.seek(offset)
                file.readinto(target)
                return
            digest = xxhash.xxh3_64()
            skipped = np.empty(PIECE_BYTES, np.uint8).data

            def hash_up_to(stop: int) -> None:
                while size := file.readinto(skipped[: stop - file.tell()]):
                    digest.update(skipped[:size])

            hash_up_to(offset)
            for start in range(0, len(target), PIECE_BYTES):
                piece = target[start : start + PIECE_BYTES]
                digest.update(piece[: file.readinto(piece)])
            hash_up_to(self.blocks[name].size)
        self._verify(name, digest.hexdigest(), version)

    def _is_trusted(self, name: str, modified: int) -> bool:
        is_spot = SPOT_READING.get() and self.finished and self.blocks[name].size >= LEAST_UNCHECKED_BYTES
        return is_spot and modified <= self._sealing_time()

    def _sealing_time(self) -> int:
        return os.stat(f"{self.path}/{MANIFEST}").st_mtime_ns

    def map(self, name: str) -> np.ndarray:
        """A checked block, as `pages.map_file` gives it."""
        with self._open(name) as file:
            mapped, version = pages.map_file(file), _file_version(os.fstat(file.fileno()))
        if self._verified.get(name) != version:
            digest = xxhash.xxh3_64()
            for piece in pages.one_by_one(mapped):
                digest.update(piece.data)
            self._verify(name, digest.hexdigest(), version)
        return mapped

    def maps_in_huge_pages(self) -> bool:
        """Whether all the blocks can be mapped at once, and most of a sample are then in huge pages."""
        if not pages.has_room_for(len(self.blocks)):
            return False
        large = [name for name, block in self.blocks.items() if block.size >= pages.HUGE_PAGE_BYTES]
        found = []
        for name in large[:: 1 + len(large) // SAMPLED_BLOCKS]:
            with self._open(name) as file:
                found.append(pages.begins_with_huge_page(file))
        return sum(found) > LEAST_HUGE_SHARE * len(found)

    def _verify(self, name: str, checksum: str, version: tuple[int, int]) -> None:
        if checksum != self.blocks[name].checksum:
            raise DamageError(self.path / name, "does not match its checksum")
        self._verified[name] = version

    def read(self, name: str, dtype: Any = np.uint8) -> np.ndarray:
        """A whole block as a one-dimensional array, with its checksum verified."""
        out = np.empty(self._block(name).size, np.uint8)
        self.read_into(name, out)
        return out.view(dtype)

    def checked_path(self, name: str) -> Path:
        """The file of a block, once its length and checksum are verified."""
        self.read_into(name, np.empty(0, np.uint8))
        return self.path / name

    def _block(self, name: str) -> Block:
        if name not in self.blocks:
            raise DamageError(self.path / name, "was never finished")
        return self.blocks[name]

    def _status(self, name: str) -> os.stat_result:
        """Of a block's file, which must be of the right length."""
        expected = self._block(name).size
        try:
            status = os.stat(f"{self.path}/{name}")
        except FileNotFoundError:
            raise DamageError(self.path / name, "is missing") from None
        if status.st_size != expected:
            raise DamageError(self.path / name, f"has {status.st_size:,} bytes instead of {expected:,}")
        return status

    def _open(self, name: str) -> Any:
        self._status(name)
        return open(f"{self.path}/{name}", "rb")

    def damage(self, thorough: bool = False) -> list[DamageError]:
        """Missing, resized and altered blocks. Unless `thorough`, reads only files touched since sealing."""
        sealed, found = self._sealing_time() if self.finished else math.inf, []
        for name in self.blocks:
            try:
                if self._status(name).st_mtime_ns > sealed or thorough:
                    self._verified.pop(name, None)
                    self.checked_path(name)
            except DamageError as error:
                found.append(error)
        return found + [DamageError(self.path / name, "is not in the manifest") for name in self._unlisted()]

    def _unlisted(self) -> list[str]:
        """Block files that the manifest omits. Only needed for 0.1.0, whose manifests have no checksum."""
        if not self.finished or self._has_checksum:
            return []
        files = (str(path.relative_to(self.path)) for path in self.path.rglob("[!.]*") if path.is_file())
        return [file for file in files if BLOCK_NAME.fullmatch(file) and file not in self.blocks]

    def reopen(self, without: Iterable[str]) -> None:
        """Unseal, forgetting some blocks, so that they are written again."""
        for name in without:
            self.blocks.pop(name, None)
        records = self.path / RECORDS
        temporary = durable.temporary_name(records)
        durable.write_json(temporary / "earlier.json", self.blocks, indent=None)
        self._remove_records()
        temporary.rename(records)
        (self.path / MANIFEST).unlink(missing_ok=True)
        durable.sync_folder(self.path)
        self.reload()

    def link_to(self, target: Path) -> None:
        """Make the same sealed artefact appear at `target`, sharing its disk space where possible."""
        names = [name for name in self.blocks if (self.path / name).exists()]
        temporary = durable.temporary_name(target)
        for name in [*names, MANIFEST]:
            durable.link_or_copy(self.path / name, temporary / name)
        for folder in {(temporary / name).parent for name in names} | {temporary}:
            durable.sync_folder(folder)
        temporary.rename(target)
        durable.sync_folder(target.parent)

    def warm(self, name: str) -> None:
        """Bring a block into the page cache without adding it to this process's memory."""
        # Only Linux allows `sendfile` to a file; elsewhere the block is read when it is touched.
        with self._open(name) as file, open(os.devnull, "wb") as nowhere, suppress(OSError):
            os.sendfile(nowhere.fileno(), file.fileno(), 0, self.blocks[name].size)
