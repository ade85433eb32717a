"""Label propagation in plain SciPy, which shares no code with the product."""

import numpy as np
import scipy.sparse

ALPHAS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
MOST_STEPS = 50


def normalized_adjacency(edges: np.ndarray, nodes: int, self_loops: bool) -> scipy.sparse.csr_array:
    """D^-1/2 A D^-1/2 of the undirected graph, without repeated edges."""
    pairs = [edges, edges[:, ::-1]] + [np.arange(nodes).repeat(2).reshape(-1, 2)] * self_loops
    rows, columns = np.unique(np.concatenate(pairs), axis=0).T
    degrees = np.bincount(rows, minlength=nodes)
    weights = (degrees[rows] * degrees[columns]) ** -0.5
    return scipy.sparse.csr_array((weights, (rows, columns)), shape=(nodes, nodes))


def label_propagation(
    edges: np.ndarray, labels: np.ndarray, split: dict[str, np.ndarray]
) -> dict[str, float]:
    """Each part's accuracy in percent, at the alpha and step count that do best on validation data."""
    adjacency = normalized_adjacency(edges, len(labels), self_loops=False)
    seeds = np.zeros((len(labels), labels.max() + 1))
    seeds[split["train"], labels[split["train"]]] = 1
    tried = []
    for alpha in ALPHAS:
        spread = seeds
        for _ in range(MOST_STEPS):
            spread = alpha * (adjacency @ spread) + (1 - alpha) * seeds
            right = spread.argmax(axis=1) == labels
            tried.append({part: 100 * right[nodes].mean() for part, nodes in split.items()})
    return max(tried, key=lambda scores: scores["valid"])
