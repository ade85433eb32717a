"""`sigma: auto`: σ from the distances along a seeded sample of edges, and from how far labels agree."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hopstream.stages.graph.build import Graph
from hopstream.stages.sampling import sample_edges
from hopstream.stages.targets import TRAIN, NodeTargets
from hopstream.storage.artefact import Artefact
from hopstream.storage.rows import RowArray
from hopstream.storage.runtime import MIB
from hopstream.storage.workdir import Workdir

RULE_VERSION = 1
SAMPLE_VALUES = 1 << 21
MOST_SAMPLED_EDGES = 1 << 13
# median distance / 2σ²: at the median a neighbour keeps exp(−sharpness) of its weight.
TRUSTING_SHARPNESS = 0.125
WARY_SHARPNESS = 8.0
WARY_BELOW_HOMOPHILY = 0.15
FEWEST_LABELLED_EDGES = 20


def sigma_memory(nodes: int) -> int:
    return 2 * nodes + min(72 * MIB, 30_000 * nodes)


def sigma_recipe(features: dict[str, Any], graph: dict[str, Any], targets: Any) -> dict[str, Any]:
    return features | graph | {"rule": RULE_VERSION, "training labels": targets}


def known_sigma(recipe: dict[str, Any], workdir: Workdir) -> dict[str, Any]:
    return Artefact(workdir.locate("sigma", recipe)).info


def derive_sigma(
    recipe: dict[str, Any],
    graph: Graph,
    features: Callable[[], RowArray],
    targets: NodeTargets | None,
    workdir: Workdir,
) -> dict[str, Any]:
    """`sigma`, and the evidence for it."""
    artefact = workdir.artefact("sigma", recipe)
    if not artefact.finished:
        distance = _median_distance(graph, features())
        homophily = _training_homophily(graph, targets)
        wary = homophily is not None and homophily < WARY_BELOW_HOMOPHILY
        sigma = (
            math.sqrt(distance / 2 / (WARY_SHARPNESS if wary else TRUSTING_SHARPNESS)) if distance else 1.0
        )
        evidence = {"median_distance": distance, "training_homophily": homophily, "rule": RULE_VERSION}
        artefact.seal({"sigma": float(f"{sigma:.3g}"), **evidence})
    return artefact.info


def _median_distance(graph: Graph, features: RowArray) -> float:
    count = max(16, min(MOST_SAMPLED_EDGES, SAMPLE_VALUES // features.shape[1]))
    edges = sample_edges(graph.csr, count)
    left, right = np.split(features.take(np.concatenate([edges.rows, edges.columns]).astype(np.int64)), 2)
    distances = np.linalg.norm(np.subtract(left, right, dtype=np.float32), axis=1)
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _training_homophily(graph: Graph, targets: NodeTargets | None) -> float | None:
    """How much more often than chance an edge between training nodes joins one class: 0 chance, 1 always."""
    if targets is None or targets.labels is None or len(targets.labels.shape) > 1:
        return None
    edges = sample_edges(graph.csr, MOST_SAMPLED_EDGES, among=targets.roles.read_rows() == TRAIN)
    if len(edges.rows) < FEWEST_LABELLED_EDGES:
        return None
    ends = targets.labels.take(np.concatenate([edges.rows, edges.columns]).astype(np.int64))
    chance = float(np.sum((np.bincount(ends) / len(ends)) ** 2))
    return None if chance == 1 else (float(np.mean(np.equal(*np.split(ends, 2)))) - chance) / (1 - chance)
