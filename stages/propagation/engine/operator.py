"""The normalised adjacency Â_ij = d_i^(r−1) A_ij d_j^(−r), as scales around the shared CSR.

d is a node's own row sum, self loop included: on a directed graph, the weight that it gathers.
A degree of 0 gives a scale of 0, unless its exponent is 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.stages.graph.build import Graph
from hopstream.stages.kernels import interface
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.settings import HopSettings
from hopstream.storage.csr import Csr
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir

BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Operator:
    csr: Csr
    row_scales: RowArray  # (row, 2) float32, as `Band.scales`
    column_scales: RowArray  # (column,) float32


def operator_recipe(graph: dict[str, Any], r: float, self_loops: str) -> dict[str, Any]:
    return graph | {"propagate.r": float(r), "graph.self_loops": self_loops}


def scales_of(degrees: np.ndarray, r: float, self_loops: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From rows of `Graph.degrees`: those nodes' row scales, column scales and self loops' weights."""
    loops = degrees[:, 1] if self_loops == "keep" else np.full(len(degrees), float(self_loops == "one"))
    totals = degrees[:, 0].astype(np.float64) + loops
    return _power(totals, r - 1), _power(totals, -r), loops


def build_operator(graph: Graph, r: float, self_loops: str, workdir: Workdir) -> Operator:
    def scales() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return (scales_of(batch, r, self_loops) for batch in graph.degrees.batches(size=BATCH_ROWS))

    def row_scales() -> Iterator[np.ndarray]:
        return (np.stack([row, loops * column], axis=1).astype(np.float32) for row, column, loops in scales())

    def column_scales() -> Iterator[np.ndarray]:
        if r == 0:  # the only r for a graph between two types, whose columns' degrees are not known
            firsts = range(0, graph.columns, BATCH_ROWS)
            return (np.ones(min(BATCH_ROWS, graph.columns - first), np.float32) for first in firsts)
        return (column.astype(np.float32) for _, column, _ in scales())

    recipe, nodes = operator_recipe(graph.recipe, r, self_loops), len(graph.degrees)
    return Operator(
        graph.csr,
        workdir.array("row-scales", recipe, (nodes, 2), np.float32, row_scales),
        workdir.array("column-scales", recipe, (graph.columns,), np.float32, column_scales),
    )


def _power(degrees: np.ndarray, exponent: float) -> np.ndarray:
    return np.power(degrees, exponent, out=np.full(len(degrees), float(exponent == 0)), where=degrees > 0)


def uses_sigma(settings: HopSettings) -> bool:
    return settings.method == "npa" and settings.local_attention and settings.similarity == "rbf"


def rule_recipe(settings: HopSettings, sigma: float | None) -> dict[str, Any]:
    """The settings that decide a hop's rule, without those that it ignores."""
    recipe: dict[str, Any] = {"method": "npa" if settings.method == "npa" else "plain"}
    if settings.method == "npa":
        recipe |= {"local_attention": settings.local_attention, "renormalize": settings.renormalize}
        if settings.local_attention:
            recipe["similarity"] = settings.similarity
        if uses_sigma(settings):
            recipe["sigma"] = sigma
        if settings.residual is not None:
            recipe["residual"] = settings.residual
        else:
            recipe["global_attention"] = settings.global_attention
            if settings.global_attention:
                recipe["temperature"] = settings.temperature
    return recipe


def rule_of(recipe: dict[str, Any]) -> Rule:
    """The kernel's form of what `rule_recipe` gives."""
    similarities = {None: interface.UNIFORM, "rbf": interface.RBF, "cosine": interface.COSINE}
    mix = interface.GATE if "temperature" in recipe else interface.REPLACE
    return Rule(
        similarity=similarities[recipe.get("similarity")],
        decay=0.5 / recipe["sigma"] ** 2 if "sigma" in recipe else 0.0,
        renormalize=recipe.get("renormalize", False),
        mix=interface.RESIDUAL if "residual" in recipe else mix,
        temperature=float(recipe.get("temperature", 1)),
        residual=float(recipe.get("residual", 0)),
    )
