"""`sigma: auto`: σ from the distances along a seeded sample of edges, and from how far labels agree."""

import math
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.graph.build import Graph
from hopstream.stages.sampling import sample_edges
from hopstream.stages.targets import TRAIN, NodeTargets
from hopstream.storage.labels.coding import ONE_CLASS, kind_of
from hopstream.storage.machine.runtime import MIB
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir

DERIVATION_VERSION = 2
SAMPLE_VALUES = 1 << 21
MOST_SAMPLED_EDGES = 1 << 13
# Sharpness is median distance / 2σ², so the median neighbour keeps exp(−sharpness) of its weight.
# The first is very large because rows that ignore their neighbours shrink with each hop, and so do their
# distances: a smaller value would stop ignoring neighbours after a few hops.
LOW_HOMOPHILY_SHARPNESS = 64.0
MEDIUM_HOMOPHILY_SHARPNESS = 2.0
HIGH_HOMOPHILY_SHARPNESS = 0.125
LOW_HOMOPHILY_LIMIT = 0.1
MEDIUM_HOMOPHILY_LIMIT = 0.4
FEWEST_LABELLED_EDGES = 10
STANDARD_ERRORS = 2


class Homophily(NamedTuple):
    """How much more often than chance an edge between training nodes joins one class: 0 chance, 1 always."""

    estimate: float
    upper_bound: float


def sigma_for(median_distance: float, sharpness: float) -> float:
    return math.sqrt(median_distance / 2 / sharpness)


def sigma_memory(nodes: int, width: int) -> int:
    """Bytes needed to derive σ. The sample has at least 16 edges, however wide the rows."""
    return 2 * nodes + max(min(72 * MIB, 30_000 * nodes), 320 * width)


def sigma_recipe(features: dict[str, Any], graph: dict[str, Any], targets: Any) -> dict[str, Any]:
    return features | graph | {"rule": DERIVATION_VERSION, "training labels": targets}


def derive_sigma(
    recipe: dict[str, Any],
    graph: Graph,
    features: RowArray,
    targets: NodeTargets | None,
    workdir: Workdir,
    among: np.ndarray | None = None,
) -> None:
    """Save `sigma`, and the evidence for it. With the mask `among`, no other node's features are read."""
    distance, homophily = _median_distance(graph, features, among), _training_homophily(graph, targets)
    sigma = sigma_for(distance, _sharpness(homophily)) if distance else 1.0
    evidence = {"median_distance": distance, "training_homophily": homophily and homophily.estimate}
    workdir.artefact("sigma", recipe).seal(
        {"sigma": float(f"{sigma:.3g}"), **evidence, "rule": DERIVATION_VERSION}
    )


def _sharpness(homophily: Homophily | None) -> float:
    """Uses the upper bound: with few labels, ignoring useful edges costs more than using poor ones."""
    if homophily is None or homophily.upper_bound >= MEDIUM_HOMOPHILY_LIMIT:
        return HIGH_HOMOPHILY_SHARPNESS
    is_low = homophily.upper_bound < LOW_HOMOPHILY_LIMIT
    return LOW_HOMOPHILY_SHARPNESS if is_low else MEDIUM_HOMOPHILY_SHARPNESS


def _median_distance(graph: Graph, features: RowArray, among: np.ndarray | None) -> float:
    count = max(16, min(MOST_SAMPLED_EDGES, SAMPLE_VALUES // features.shape[1]))
    edges = sample_edges(graph.csr, count, among)
    left, right = np.split(features.take(np.concatenate([edges.rows, edges.columns]).astype(np.int64)), 2)
    distances = np.linalg.norm(np.subtract(left, right, dtype=np.float32), axis=1)
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _training_homophily(graph: Graph, targets: NodeTargets | None) -> Homophily | None:
    if targets is None or targets.labels is None or kind_of(targets.labels) is not ONE_CLASS:
        return None
    edges = sample_edges(graph.csr, MOST_SAMPLED_EDGES, among=targets.roles.read_rows() == TRAIN)
    # An edge and its reverse are one observation.
    pairs = np.unique(np.sort(np.column_stack([edges.rows, edges.columns]), axis=1), axis=0)
    if len(pairs) < FEWEST_LABELLED_EDGES:
        return None
    ends = targets.labels.take(pairs.ravel().astype(np.int64))
    chance = float(np.sum((np.bincount(ends) / len(ends)) ** 2))
    if chance == 1:
        return None
    agreeing = float(np.mean(ends[::2] == ends[1::2]))
    shares = (agreeing, _wilson_upper_bound(agreeing, len(pairs)))
    return Homophily(*((share - chance) / (1 - chance) for share in shares))


def _wilson_upper_bound(share: float, count: int) -> float:
    spread = STANDARD_ERRORS**2 / count
    return (share + spread / 2 + math.sqrt(spread * share * (1 - share) + spread**2 / 4)) / (1 + spread)
