"""Personalised PageRank of a matrix, out of core."""

from collections.abc import Iterator
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation.engine.bands import Hop
from hopstream.stages.propagation.engine.hop import compute_hop
from hopstream.stages.propagation.engine.operator import Operator
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir


def personalised_pagerank(
    operator: Operator,
    scores: RowArray,
    name: Any,
    alpha: float,
    steps: int,
    workdir: Workdir,
    runtime: Runtime,
) -> RowArray:
    """`steps` iterations of Z ← (1 − α) Â Z + α `scores`, of shape (nodes, classes).

    `name` identifies the operator and the scores.
    """
    recipes = [{"pagerank": name, "alpha": alpha, "step": number} for number in range(steps + 1)]
    finished = [workdir.artefact("pagerank", recipe).finished for recipe in recipes]
    done = max(compress(range(steps + 1), finished), default=0)
    current = RowArray(workdir.locate("pagerank", recipes[done])) if done else scores

    def restarted(walked: RowArray) -> Iterator[np.ndarray]:
        for batch, start in zip(walked.batches(), scores.batches(), strict=True):
            batch *= 1 - alpha
            batch += alpha * start
            yield batch

    for number, recipe in enumerate(recipes[done + 1 :], done + 1):
        walked = RowArray.create(workdir.artefact("walk", recipe).path, scores.shape, scores.dtype)
        if not walked.finished:
            compute_hop(Hop(f"PageRank step {number}", operator, Rule(), current, current, walked), runtime)
        if current is not scores:
            workdir.discard(current.path)
        current = workdir.array("pagerank", recipe, scores.shape, scores.dtype, partial(restarted, walked))
        workdir.discard(walked.path)
    return current
