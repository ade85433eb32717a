"""The sizes of boosted trees, and their memory. Loads no LightGBM."""

from typing import NamedTuple

from hopstream.storage.machine.runtime import MIB

# Features of up to this many columns may be a table, whose own columns suit trees best.
TABLE_COLUMNS = 256
# A tree is grown for each class, so with more a baseline would cost more than most models.
MOST_TREE_CLASSES = 256
# LightGBM's cache of histograms, and the values from which it finds its bins.
HISTOGRAM_BYTES, BINNED_VALUES = 16 * MIB, 1 << 20


def tree_bytes(rows: int, columns: int, classes: int) -> int:
    """A byte for each binned value, scores and gradients, each column's bins, and what finds them."""
    return rows * (columns + 64 + 72 * classes) + 12_000 * columns + HISTOGRAM_BYTES + 24 * BINNED_VALUES


class OwnTrees(NamedTuple):
    """Those that read only a node's own columns, and so give the score without the graph."""

    trees: int  # of all classes together
    rate: float
    rows: int
    columns: int  # more are hashed
    values: int  # rows × classes

    def most_rows(self, classes: int) -> int:
        return min(self.rows, max(1000, self.values // classes))

    def working_bytes(self, rows: int, width: int, classes: int) -> int:
        finer_bins = 3 * 12_000 * width * (width <= TABLE_COLUMNS)
        return finer_bins + tree_bytes(min(rows, self.most_rows(classes)), min(width, self.columns), classes)


# Beside a model that has no such trees of its own.
BASELINE_TREES = OwnTrees(800, 0.1, 20_000, 1024, 1 << 18)
