"""What each hop did to the nodes, summarised chunk by chunk from the kernel's measures."""

from typing import Any

import numpy as np

from hopstream.stages.kernels import interface

OVER_SMOOTHED_COSINE = 0.95
COSINE_BINS = 400  # of equal width from -1 to 1
# A squared norm's bin is its float32 exponent and two leading bits, so the norm doubles every eight bins.
NORM_SHIFT = 21
TRACKED_NODES = 1 << 15


def unpack_bits(count: int, hexadecimal: str) -> np.ndarray:
    """The (count,) booleans that a `tracked` entry holds."""
    return np.unpackbits(np.frombuffer(bytes.fromhex(hexadecimal), np.uint8), count=count) > 0


def summarise_chunk(measures: np.ndarray, first_row: int, rows: int) -> dict[str, Any]:
    """A chunk's note, from its (chunk's rows, MEASURES) `measures`. `rows` is the height of the whole hop."""
    cosines, squared_norms, *counts = np.ascontiguousarray(measures.T)
    smooth = cosines >= OVER_SMOOTHED_COSINE
    stride = max(1, rows // TRACKED_NODES)
    tracked = smooth[-first_row % stride :: stride]
    cosine_bins = ((cosines + 1) * (COSINE_BINS / 2)).astype(np.int32).clip(0, COSINE_BINS - 1)
    return {
        "cosines": _histogram(cosine_bins),
        "norms": _histogram(squared_norms.view(np.int32) >> NORM_SHIFT),
        "over_smoothed": int(np.count_nonzero(smooth)),
        "tracked": [len(tracked), np.packbits(tracked).tobytes().hex()],
        "nonzero": int(counts[interface.NONZERO - 2].sum(dtype=np.float64)),
        "flushed": int(counts[interface.FLUSHED - 2].sum(dtype=np.float64)),
    }


def _histogram(bins: np.ndarray) -> list[list[int]]:
    counts = np.bincount(bins)
    used = np.flatnonzero(counts)
    return [used.tolist(), counts[used].tolist()]


def summarise_hop(notes: list[dict[str, Any]], rows: int, whole: bool) -> dict[str, Any]:
    """Histograms are [values, counts]. `whole`: every node was computed, not just those a pruned hop needs.

    `tracked` has a bit, in hexadecimal, for each of `tracked_nodes` evenly spaced rows: set if over-smoothed.
    """
    tracked = np.concatenate([unpack_bits(*note["tracked"]) for note in notes])
    cosine_bins, cosine_counts = _merged([note["cosines"] for note in notes])
    norm_bins, norm_counts = _merged([note["norms"] for note in notes])
    squared_norms = (norm_bins << NORM_SHIFT | 1 << NORM_SHIFT - 1).astype(np.int32).view(np.float32)
    norms = np.where(norm_bins > 0, np.sqrt(squared_norms), 0)
    return {
        "rows": rows,
        "whole": whole,
        "cosines": [((cosine_bins + 0.5) * 2 / COSINE_BINS - 1).round(4).tolist(), cosine_counts.tolist()],
        "norms": [[float(f"{norm:.4g}") for norm in norms], norm_counts.tolist()],
        "over_smoothed": sum(note["over_smoothed"] for note in notes),
        "tracked_nodes": len(tracked),
        "tracked": np.packbits(tracked).tobytes().hex(),
    }


def _merged(histograms: list[list[list[int]]]) -> tuple[np.ndarray, np.ndarray]:
    bins, counts = np.concatenate(histograms, axis=1)
    totals = np.bincount(bins, counts).astype(np.int64)
    return np.flatnonzero(totals), totals[totals > 0]
