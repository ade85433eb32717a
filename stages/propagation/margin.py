"""Attention and the Edge Weight Margin on a sample of edges, worked out afterwards from the stored hops.

Hop k + 1 gives the edge into i from j the weight Â_ij f(m_i, m_j), with m from hop k.
Its margin is (s − d) / d, where s and d are the mean weights of edges whose ends have the same label and
different ones. Self loops are not edges here, and `renormalize` is not applied.
"""

import numpy as np

from hopstream.stages.graph.build import Graph
from hopstream.stages.kernels import interface
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation.engine.operator import scales_of
from hopstream.storage.csr import Window

PIECE_VALUES = 1 << 19


def normalised_weights(graph: Graph, edges: Window, r: float, self_loops: str) -> np.ndarray:
    """Â_ij of each edge, of shape (edges,)."""
    own, other = (scales_of(graph.degrees.take(nodes.astype(np.int64)), r, self_loops) for nodes in edges[:2])
    return own[0] * other[1] * (edges.weights if graph.csr.weighted else 1)


def compare_ends(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance and the cosine between rows `left` and `right` of `values`, pair by pair."""
    distances, cosines = np.empty((2, len(left)))
    size = max(1, PIECE_VALUES // values.shape[1])
    for start in range(0, len(left), size):
        here = slice(start, start + size)
        own, other = (values[rows[here]].astype(np.float64) for rows in (left, right))
        distances[here] = _norms(own - other)
        lengths = (_norms(own) + interface.NORM_EPSILON) * (_norms(other) + interface.NORM_EPSILON)
        cosines[here] = np.einsum("ij,ij->i", own, other) / lengths
    return distances, cosines


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def attention_factors(rule: Rule, distances: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """The attention factor f(m_i, m_j) of each edge, from its ends' distance and cosine."""
    if rule.similarity == interface.RBF:
        return np.exp(-rule.decay * distances)
    return cosines.clip(0) if rule.similarity == interface.COSINE else np.ones(len(distances))


def edge_weight_margin(weights: np.ndarray, same: np.ndarray) -> float | None:
    """None where it is undefined: there are edges of one kind only, or d is too near 0 to divide by."""
    if same.all() or not same.any():
        return None
    alike, unlike = weights[same].mean(), weights[~same].mean()
    return float((alike - unlike) / unlike) if unlike >= np.finfo(np.float32).tiny else None
