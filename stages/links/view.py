"""The graph that pairs are described from, and the names of what describes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hopstream.storage.csr import Csr
from hopstream.storage.rows import RowArray

# The walks that share an input, by their number of steps.
WALK_LENGTHS = ((2, 2), (3, 3), (4, 4), (5, 5), (6, 7), (8, 11), (12, 17))
# The columns of `paths.path_inputs`. A value x is given as log(1 + x / unit).
PATH_UNITS = {
    "neighbours of the node": 1,
    "neighbours of the other": 1,
    "already linked": 1,
    "common neighbours": 1,
    "common neighbours, Adamic-Adar": 0.1,
    "common neighbours, resource allocation": 0.01,
    "common neighbours, share of all neighbours": 0.01,
    "paths of 3 edges": 1,
    "paths of 3 edges through a common neighbour": 1,
    "the node's neighbours like the other, share": 0.01,
    "the node's neighbours like the other, sum of cosines": 0.01,
    "the node's neighbours like the other, sum of squared cosines": 1e-3,
    "the node's neighbours like the other, greatest cosine": 0.01,
    "the node's neighbours like the other, with hubs discounted": 1e-3,
    "the other's neighbours like the node, share": 0.01,
    "the other's neighbours like the node, sum of cosines": 0.01,
    "the other's neighbours like the node, sum of cubed cosines": 1e-4,
    "the other's neighbours like the node, greatest cosine": 0.01,
    "steps between them": 1,
    "nodes within the node's reach": 1,
    "chance of a return to the node in 2 steps": 0.01,
    "chance of a return to the node in 3 steps": 1e-3,
    "mean of 1 / degree over the other's neighbours": 0.01,
} | {f"walks of {low if low == high else f'{low} to {high}'} steps": 1e-5 for low, high in WALK_LENGTHS}
DIRECTION_NAMES = (
    "edges out of the node",
    "edges into the node",
    "edges out of the other",
    "edges into the other",
    "the other links to the node",
    "common targets",
    "paths from the other to the node",
    "paths from the node to the other",
    "common sources",
)

# In spans.
HISTORY_WINDOWS = {
    "in the last 64th of a span": 1 / 64,
    "in the last 8th of a span": 1 / 8,
    "in the last span": 1,
    "in the last 4 spans": 4,
    "in all": math.inf,
}


def history_names() -> list[str]:
    """Of the columns of `history.pair_history`."""
    kinds = ["from the node to the other", "from the other to the node"]
    kinds += [f"{way} the {end}" for end in ("node", "other") for way in ("from", "to")]
    patterns = [f"events {{}} {window}" for window in HISTORY_WINDOWS]
    patterns += ["time since the last event {}", "time since the first event {}"]
    return [pattern.format(kind) for kind in kinds for pattern in patterns]


def input_names(graphs: Sequence[str], two_types: bool, directed: bool, tables: Sequence[str]) -> list[str]:
    names = ["place among the node's candidates", "is a candidate"]
    names += [f"{name}, in {graph}" if graph else name for graph in graphs for name in PATH_UNITS]
    names += DIRECTION_NAMES if directed else ()
    names += [f"length of the {end}'s {table}" for end in ("node", "other") for table in tables]
    return names + [f"cosine of the node's {own} and the other's {its}" for own in tables for its in tables]


@dataclass(frozen=True)
class View:
    """All types share one numbering, so every CSR is square. Weights are not read."""

    graphs: dict[str, Csr]  # with both directions of each edge; first the predicted relation, named ""
    targets: range  # the nodes that may be a pair's other end
    two_types: bool = False
    directions: tuple[Csr, Csr] | None = None  # each node's targets, and each node's sources
    tables: dict[str, RowArray] = field(default_factory=dict)  # the features and their hops, of one width
    repeats: bool = False  # whether a node's partners stay candidates

    @property
    def input_names(self) -> list[str]:
        return input_names(list(self.graphs), self.two_types, bool(self.directions), list(self.tables))

    @property
    def baseline_names(self) -> tuple[str, str]:
        return "popularity", "item_cosine" if self.two_types else "common_neighbours"
