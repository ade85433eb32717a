"""Propagation with dense float64 matrices, sharing no code with the engine."""

import numpy as np


def adjacency(nodes, edges, weights=None, direction="both", self_loops="one", repeats="drop"):
    """A[i, j] is the weight with which i gathers from j. `edges` is (E, 2) of source and target."""
    matrix = np.zeros((nodes, nodes))
    for (source, target), weight in zip(
        edges, np.ones(len(edges)) if weights is None else weights, strict=True
    ):
        cells = {"in": {(target, source)}, "out": {(source, target)}}
        for cell in cells.get(direction, cells["in"] | cells["out"]):
            matrix[cell] = matrix[cell] + weight if repeats == "sum" else max(matrix[cell], weight)
    if self_loops != "keep":
        np.fill_diagonal(matrix, self_loops == "one")
    return matrix


def normalised(matrix, r=0.5):
    def power(exponent):
        return np.array([d**exponent if d > 0 or exponent == 0 else 0 for d in matrix.sum(axis=1)])

    return power(r - 1)[:, None] * matrix * power(-r)[None, :]


def unit_rows(rows):
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-10)


def step(
    operator,
    rows,
    method="npa",
    sigma=1.0,
    temperature=10,
    local_attention=True,
    global_attention=True,
    similarity="rbf",
    renormalize=False,
    residual=None,
):
    rows = np.asarray(rows, np.float64)
    if method == "plain":
        return operator @ rows
    if local_attention and similarity == "rbf":
        distances = np.stack([np.linalg.norm(rows - row, axis=1) for row in rows])
        operator = operator * np.exp(-distances / (2 * sigma**2))
    elif local_attention:
        factors = np.maximum(unit_rows(rows) @ unit_rows(rows).T, 0)
        np.fill_diagonal(factors, 1)
        operator = operator * factors
    if renormalize:
        totals = operator.sum(axis=1, keepdims=True)
        operator = operator / np.where(totals > 0, totals, 1)
    gathered = operator @ rows
    if residual is not None:
        return rows + residual * gathered
    if not global_attention:
        return gathered
    cosines = (unit_rows(gathered) * unit_rows(rows)).sum(axis=1, keepdims=True)
    gate = 1 / (1 + np.exp(-(1 - 2 * cosines) / temperature))
    return gate * gathered + (1 - gate) * rows


def hops(operator, features, count, **rule):
    found = [np.asarray(features, np.float64)]
    for _ in range(count):
        found.append(step(operator, found[-1], **rule))
    return found


def relative_error(found, expected):
    return np.linalg.norm(np.asarray(found, np.float64) - expected) / max(np.linalg.norm(expected), 1e-30)
