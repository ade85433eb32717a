"""What the pipeline provides for models that need the graph as well as the hops."""

from typing import Protocol

import scipy.sparse

from hopstream.storage.rows import RowArray


class GraphAccess(Protocol):
    """Arrays passed and returned are sealed, float32, and have one row for each row of the store."""

    @property
    def nodes(self) -> int: ...

    @property
    def entries(self) -> int: ...

    def adjacency(self) -> scipy.sparse.csr_array:
        """The normalised adjacency, self loops included, in memory. The caller checks that it fits."""

    def propagate_labels(self, seeds: RowArray, hops: int) -> RowArray:
        """`hops` mean hops without self loops, out of core. Nodes outside the store start at zero."""

    def personalised_pagerank(self, scores: RowArray, alpha: float, steps: int) -> RowArray:
        """`steps` of Z ← (1 − α) Â Z + α `scores`, out of core."""
