"""Sorted runs of keys on disk, read by key range and truncated once their largest keys are merged."""

import os

import numpy as np
import xxhash

from hopstream.storage.artefact import Artefact
from hopstream.storage.errors import DamageError
from hopstream.storage.machine import durable
from hopstream.storage.machine.durable import Commit

PAGE = np.dtype([("first_key", "u8"), ("keys_checksum", "u8"), ("weights_checksum", "u8")])


def _checksums(values: np.ndarray, page_keys: int) -> list[int]:
    pages = (values[at : at + page_keys] for at in range(0, len(values), page_keys))
    return [xxhash.xxh3_64_intdigest(page.data) for page in pages]


class Spill:
    """A run's files get truncated, so each page has its own checksum, kept in the run's `index` block."""

    def __init__(self, artefact: Artefact, page_keys: int, weighted: bool) -> None:
        self.artefact, self.page_keys = artefact, page_keys
        self.kinds = {"keys": np.uint64, "weights": np.float32} if weighted else {"keys": np.uint64}
        self._pages: list[np.ndarray] = []

    def has_run(self, run: int) -> bool:
        return f"index/{run}" in self.artefact.blocks

    def begin_write_run(self, run: int, keys: np.ndarray, weights: np.ndarray | None, loops: int) -> Commit:
        pages = np.zeros(-(-len(keys) // self.page_keys), PAGE)
        pages["first_key"] = keys[:: self.page_keys]
        commits = []
        for kind, values in zip(self.kinds, (keys, weights), strict=False):
            assert values is not None
            pages[f"{kind}_checksum"] = _checksums(values, self.page_keys)
            commits.append(durable.begin_write(self.artefact.path / kind / str(run), values.data))
        note = {"keys": len(keys), "loops": loops}
        commits.append(self.artefact.begin_write(f"index/{run}", pages, note=note))

        def commit() -> None:
            for commit_file in commits:
                commit_file()

        return commit

    def finish(self, runs: int) -> None:
        notes = [self.artefact.blocks[f"index/{run}"].note for run in range(runs)]
        loops = sum(note["loops"] for note in notes)
        self.artefact.seal({"keys": [note["keys"] for note in notes], "loops": loops})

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
        runs = range(len(self._pages))
        spans = [(max(0, self._pages_below(run, low) - 1), self._pages_below(run, high)) for run in runs]
        capacity = sum(stop - start for start, stop in spans) * self.page_keys
        found = {kind: np.empty(capacity, dtype) for kind, dtype in self.kinds.items()}
        count = 0
        for run, (start, stop) in enumerate(spans):
            pieces = {kind: self._read_pages(run, kind, start, stop, found[kind][count:]) for kind in found}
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
        """Truncate every run after its last page that has a key below `key`."""
        for run in range(len(self._pages)):
            for kind, dtype in self.kinds.items():
                path = self.artefact.path / kind / str(run)
                size = self._pages_below(run, key) * self.page_keys * np.dtype(dtype).itemsize
                if size < path.stat().st_size:
                    os.truncate(path, size)
