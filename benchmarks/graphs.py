"""Writes a generated graph of any size as .npy files: skewed degrees, shuffled ids, planted classes."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.special import ndtri

from hopstream.stages.compiling import compiled
from hopstream.stages.parallel import in_order

BATCH_VALUES = 1 << 23
QUANTILES = 4096
CLASS_SIGNAL = 0.12  # in standard deviations of the noise, so that features alone classify poorly
U64 = np.uint64


@compiled
def _mixed(value: np.uint64) -> np.uint64:
    """SplitMix64, so that any batch can be made without the ones before it."""
    value = (value + U64(1)) * U64(0x9E3779B97F4A7C15)
    value = (value ^ value >> U64(30)) * U64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> U64(27)) * U64(0x94D049BB133111EB)
    return value ^ value >> U64(31)


@compiled
def _shuffled(rank: int, nodes: int, bits: int) -> int:
    """A permutation of the nodes: one of `bits`-bit numbers, repeated until it lands on a node."""
    value, mask, shift = U64(rank), U64((1 << bits) - 1), U64(bits // 2 + 1)
    while True:
        for multiplier in (U64(0x9E3779B1), U64(0x85EBCA77), U64(0xC2B2AE3D)):
            value = (value * multiplier + U64(12345)) & mask
            value ^= value >> shift
        if value < nodes:
            return np.int64(value)


@compiled
def _edges(
    out: np.ndarray, first: int, nodes: int, bits: int, classes: int, homophily: float, hub: int
) -> None:
    for index in range(len(out)):
        edge = first + index
        one, two = _mixed(U64(2 * edge)), _mixed(U64(2 * edge + 1))
        source = np.int64(one % U64(nodes))
        target = int(nodes * ((two >> U64(11)) / 2.0**53) ** 3)
        if (two & U64(1023)) < 1024 * homophily:
            target = min(nodes - 1, target - target % classes + source % classes)
        if edge < hub:
            source, target = 2 * edge + 1, 0
        out[index, 0], out[index, 1] = _shuffled(source, nodes, bits), _shuffled(target, nodes, bits)


@compiled
def _classes(nodes: int, bits: int, classes: int) -> np.ndarray:
    out = np.empty(nodes, np.int16)
    for rank in range(nodes):
        out[_shuffled(rank, nodes, bits)] = rank % classes
    return out


@compiled
def _features(out: np.ndarray, first: int, labels: np.ndarray, signs: np.ndarray, values: np.ndarray) -> None:
    rows, width = out.shape
    for row in range(rows):
        pattern = signs[labels[first + row]]
        for start in range(0, width, 5):
            draw = _mixed(U64((first + row) * width + start) + U64(1 << 62))
            for column in range(start, min(width, start + 5)):
                out[row, column] = values[pattern[column], draw & U64(QUANTILES - 1)]
                draw >>= U64(12)


class Planted:
    """A generated graph, any batch of which can be made by itself."""

    def __init__(
        self,
        nodes: int,
        edges: int,
        width: int,
        dtype: str = "float32",
        classes: int = 8,
        homophily: float = 0.6,
        hub: bool = False,
    ) -> None:
        self.nodes, self.edges, self.width, self.random = nodes, edges, width, np.random.default_rng(0)
        bits = (nodes - 1).bit_length()
        self._wiring = nodes, bits, classes, homophily, hub * (nodes // 2)
        self.classes = _classes(nodes, bits, classes)
        self._signs = self.random.integers(2, size=(classes, width), dtype=np.uint8)
        noise = ndtri((np.arange(QUANTILES) + 0.5) / QUANTILES)
        self._values = np.stack([noise - CLASS_SIGNAL, noise + CLASS_SIGNAL]).astype(dtype)

    def edge_batches(self) -> Iterator[np.ndarray]:
        return _batches((self.edges, 2), np.int32, lambda out, first: _edges(out, first, *self._wiring))

    def feature_batches(self) -> Iterator[np.ndarray]:
        as_bits = f"u{self._values.itemsize}"

        def fill(out: np.ndarray, first: int) -> None:
            _features(out.view(as_bits), first, self.classes, self._signs, self._values.view(as_bits))

        return _batches((self.nodes, self.width), self._values.dtype, fill)

    def labels(self, share: float) -> np.ndarray:
        """-1 for the other nodes."""
        return np.where(self.random.random(self.nodes, np.float32) >= share, np.int16(-1), self.classes)


def _batches(
    shape: tuple[int, int], dtype: Any, fill: Callable[[np.ndarray, int], None]
) -> Iterator[np.ndarray]:
    height = max(1, BATCH_VALUES // shape[1])

    def batch(first: int) -> np.ndarray:
        out = np.empty((min(height, shape[0] - first), shape[1]), dtype)
        fill(out, first)
        return out

    return in_order(batch, range(0, shape[0], height), 2)


def write_npy(file: IO[bytes], shape: tuple[int, ...], dtype: Any, batches: Iterable[np.ndarray]) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for batch in batches:
        file.write(np.ascontiguousarray(batch, dtype).data.cast("B"))


def generate(
    folder: Path,
    nodes: int,
    edges: int,
    width: int,
    dtype: str = "float32",
    classes: int = 8,
    homophily: float = 0.6,
    labelled: float = 0.1,
    hub: bool = False,
) -> list[str]:
    """Write edges, features and labels, unless the same are there. Returns the settings that name them.

    A source is uniform; a target's rank is nodes × u³. With `hub`, one node is joined to half the others.
    """
    stamp = folder / "GENERATED.txt"
    about = f"A generated graph, not real data: {nodes=} {edges=} {width=} {dtype=} {classes=} {homophily=} "
    about += f"{labelled=} {hub=}\n"
    if not stamp.exists() or stamp.read_text() != about:
        folder.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        graph = Planted(nodes, edges, width, dtype, classes, homophily, hub)
        with (folder / "edges.npy").open("wb") as file:
            write_npy(file, (edges, 2), np.int32, graph.edge_batches())
        with (folder / "features.npy").open("wb") as file:
            write_npy(file, (nodes, width), dtype, graph.feature_batches())
        np.save(folder / "labels.npy", graph.labels(labelled))
        stamp.write_text(about)
    return [f"source.{name}={folder / name}.npy" for name in ("edges", "features", "labels")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=300_000)
    parser.add_argument("--edges", type=int, default=3_000_000)
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args()
    generate(options.folder, options.nodes, options.edges, options.width)
    print(
        f"Generated graph (not real data): {options.nodes:,} nodes, {options.edges:,} edges, {options.folder}"
    )
