"""Sorted runs of keys on disk, read by key range and shortened from the top as they are used up."""

import os

import numpy as np
import xxhash

from hopstream.storage import durable
from hopstream.storage.artefact import Artefact
from hopstream.storage.durable import Commit
from hopstream.storage.errors import DamageError

PAGE = np.dtype([("first_key", "u8"), ("keys_checksum", "u8"), ("weights_checksum", "u8")])


def _checksums(values: np.ndarray, page_keys: int) -> list[int]:
    return [
        xxhash.xxh3_64_intdigest(values[at : at + page_keys].data) for at in range(0, len(values), page_keys)
    ]


class Spill:
    """A run's files shrink, so they are checked page by page against its index, the block that commits it."""

    def __init__(self, artefact: Artefact, page_keys: int, weighted: bool) -> None:
        self.artefact, self.page_keys = artefact, page_keys
        self.kinds = {"keys": np.uint64, "weights": np.float32} if weighted else {"keys": np.uint64}
        self._pages: list[np.ndarray] = []

    def has_run(self, run: int) -> bool:
        return f"index/{run}" in self.artefact.blocks

    def stage_run(self, run: int, keys: np.ndarray, weights: np.ndarray | None, loops: int) -> Commit:
        pages = np.zeros(-(-len(keys) // self.page_keys), PAGE)
        pages["first_key"] = keys[:: self.page_keys]
        commits = []
        for kind, values in zip(self.kinds, (keys, weights), strict=False):
            assert values is not None
            pages[f"{kind}_checksum"] = _checksums(values, self.page_keys)
            commits.append(durable.stage(self.artefact.path / kind / str(run), values.data))
        commits.append(self.artefact.stage(f"index/{run}", pages, note={"keys": len(keys), "loops": loops}))

        def commit() -> None:
            for step in commits:
                step()

        return commit

    def finish(self, runs: int) -> None:
        notes = [self.artefact.blocks[f"index/{run}"].note for run in range(runs)]
        self.artefact.seal(
            {"keys": [note["keys"] for note in notes], "loops": sum(n["loops"] for n in notes)}
        )

    def split_points(self, part_keys: int) -> list[int]:
        """Keys that cut all runs together into ranges of at most `part_keys` plus a page of each run."""
        runs = range(len(self.artefact.info["keys"]))
        self._pages = [self.artefact.read(f"index/{run}", PAGE) for run in runs]
        firsts = np.sort(np.concatenate([np.zeros(1, np.uint64), *(p["first_key"] for p in self._pages)]))
        return [*np.unique(firsts[:: part_keys // self.page_keys]).tolist(), 2**64 - 1]

    def _pages_below(self, run: int, key: int) -> int:
        return int(np.searchsorted(self._pages[run]["first_key"], np.uint64(key)))

    def read_range(self, low: int, high: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The keys from `low` up to `high`, run after run, with their weights."""
        spans = [
            (max(0, self._pages_below(run, low) - 1), self._pages_below(run, high))
            for run in range(len(self._pages))
        ]
        room = sum(stop - start for start, stop in spans) * self.page_keys
        found = {kind: np.empty(room, dtype) for kind, dtype in self.kinds.items()}
        count = 0
        for run, (start, stop) in enumerate(spans):
            pieces = {
                kind: self._read_pages(run, kind, start, stop, out[count:]) for kind, out in found.items()
            }
            first, last = np.searchsorted(pieces["keys"], np.array([low, high], np.uint64)).tolist()
            for piece in pieces.values():
                piece[: last - first] = piece[first:last]
            count += last - first
        return found["keys"][:count], found["weights"][:count] if "weights" in found else None

    def _read_pages(self, run: int, kind: str, start: int, stop: int, out: np.ndarray) -> np.ndarray:
        path = self.artefact.path / kind / str(run)
        out = out[: min(stop * self.page_keys, self.artefact.info["keys"][run]) - start * self.page_keys]
        try:
            with path.open("rb") as file:
                file.seek(start * self.page_keys * out.itemsize)
                whole = file.readinto(out.data) == out.nbytes
        except FileNotFoundError:
            raise DamageError(path, "is missing") from None
        expected = self._pages[run][f"{kind}_checksum"][start:stop].tolist()
        if not whole or _checksums(out, self.page_keys) != expected:
            raise DamageError(path, "does not match its checksums")
        return out

    def drop_from(self, key: int) -> None:
        """Give back the disk space of the keys from `key` up."""
        for run in range(len(self._pages)):
            for kind, dtype in self.kinds.items():
                path = self.artefact.path / kind / str(run)
                size = self._pages_below(run, key) * self.page_keys * np.dtype(dtype).itemsize
                if size < path.stat().st_size:
                    os.truncate(path, size)
