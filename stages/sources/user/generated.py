"""Features for a graph that has none."""

from collections.abc import Iterator

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.storage.rows import rebatch

BLOCK_VALUES = 1 << 18


def generated_features(settings: SourceSettings, nodes: Nodes) -> Rows:
    width = settings.random_features
    return RandomRows((nodes.count, width), settings.seed) if width else Ones(nodes.count)


class RandomRows:
    """Standard normal values. Each block has a seed of its own, so any row can be the first one read."""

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


class Ones:
    """One column of ones: the features of a graph that has none."""

    def __init__(self, nodes: int) -> None:
        self.name, self.identity = "source.random_features", {"ones": nodes}
        self.shape: tuple[int, ...] = (nodes, 1)
        self.dtype: np.dtype = np.dtype(np.float32)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        for first in range(start, self.shape[0], size):
            yield np.ones((min(size, self.shape[0] - first), 1), self.dtype)
