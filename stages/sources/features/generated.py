"""Features for a graph that has none."""

from collections.abc import Iterator

import numpy as np
import xxhash

from hopstream.stages.dataset import Description, Rows
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.join.nodes import ComputedRows, Nodes, counted_ids
from hopstream.storage.migration import earlier_work
from hopstream.storage.preparation import FeaturePreparation
from hopstream.storage.rows import rebatch
from hopstream.storage.schema import BY_ID, BY_POSITION
from hopstream.storage.workdir_view import WorkdirView

BLOCK_VALUES = 1 << 18  # decides the values of `RandomByPosition`
SLICE_VALUES = 1 << 15  # few enough for the temporary arrays to stay in the processor's cache


def generated_features(
    settings: SourceSettings, nodes: Nodes, like: FeaturePreparation, workdir: WorkdirView
) -> tuple[Rows, Description]:
    """A workdir keeps the generator that it was begun with, unless it is made like another."""
    width, seed = settings.random_features, settings.seed
    if not width:
        return ComputedRows("source.random_features", nodes.count, _ones, {"ones": nodes.count}), {}
    own = BY_POSITION if earlier_work(workdir).random_features else BY_ID
    if (like.random_features or {}).get("generator", own) == BY_POSITION:
        return RandomByPosition((nodes.count, width), seed), {}
    rows = RandomById(nodes.user_ids or counted_ids(0, nodes.count), width, seed)
    return rows, {"random_features": {"generator": BY_ID, "seed": seed, "width": width}}


def _ones(rows: np.ndarray) -> np.ndarray:
    return np.ones((len(rows), 1), np.float32)


class RandomById:
    """Standard normal values that follow from the seed and each node's id as text, so `7` is `"7"`."""

    def __init__(self, ids: Rows, width: int, seed: int) -> None:
        self.name, self.ids = "source.random_features", ids
        self.shape: tuple[int, ...] = (ids.shape[0], width)
        self.dtype: np.dtype = np.dtype(np.float32)
        self.identity = {"random": list(self.shape), "seed": seed, "generator": BY_ID, "nodes": ids.identity}
        self._salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        width = self.shape[1]
        height = max(1, SLICE_VALUES // width)
        for ids in self.ids.batches(start, size):
            batch = np.empty((len(ids), width), self.dtype)
            for first in range(0, len(ids), height):
                keys = _hashes(ids[first : first + height]) ^ self._salt
                batch[first : first + height] = _normal_rows(keys, width)
            yield batch


def _hashes(ids: np.ndarray) -> np.ndarray:
    spelled = map(str.encode, map(str, ids.tolist()))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, spelled), np.uint64, len(ids))


def _normal_rows(keys: np.ndarray, width: int) -> np.ndarray:
    """(keys, width): each key starts a SplitMix64 sequence, and Box-Muller makes two values of each word."""
    words = keys[:, None] + np.arange(1, (width + 1) // 2 + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    words ^= words >> 31
    radius = np.sqrt(-2 * np.log(((words >> 32) + 0.5) / 2**32))
    angle = (words & 0xFFFFFFFF) * (2 * np.pi / 2**32)
    pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2)
    return pairs.reshape(len(keys), -1)[:, :width]


class RandomByPosition:
    """The generator of version 0.1.0. Each block has a seed of its own, so any row can be read first."""

    def __init__(self, shape: tuple[int, ...], seed: int) -> None:
        self.name, self.shape, self.seed = "source.random_features", shape, seed
        self.dtype: np.dtype = np.dtype(np.float32)
        self.identity = {"random": list(shape), "seed": seed}

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        return rebatch(self._blocks(start), size)

    def _blocks(self, start: int) -> Iterator[np.ndarray]:
        nodes, width = self.shape
        height = max(1, BLOCK_VALUES // width)
        for first in range(start - start % height, nodes, height):
            random = np.random.default_rng([self.seed, first // height])
            block = random.standard_normal((min(height, nodes - first), width), np.float32)
            yield block[max(0, start - first) :]
