"""What the hops of a chain are made from."""

from dataclasses import dataclass
from typing import Any

from hopstream.stages.propagation import pruning
from hopstream.stages.propagation.engine.operator import operator_recipe


@dataclass(frozen=True)
class ChainRecipe:
    """The recipes of a chain's hops. It computes nothing, so `plan` and `status` use it too."""

    matrix: dict[str, Any]
    graph: dict[str, Any]
    r: float
    self_loops: str
    rule: dict[str, Any]  # as `rule_recipe` gives it
    kept: Any  # the recipe of the kept rows; None if all are kept

    @property
    def is_standardised(self) -> bool:
        """Whether hop 0 is components, of features or labels. A value that float16 flushes is then noise."""
        return "projection" in self.matrix or "components" in self.matrix

    def full(self, hop: int) -> dict[str, Any]:
        """The recipe of `hop` for all nodes."""
        if hop == 0:
            return self.matrix
        rule = {f"propagate.{name}": value for name, value in self.rule.items()}
        return self.matrix | operator_recipe(self.graph, self.r, self.self_loops) | rule | {"hop": hop}

    def result(self, hop: int) -> dict[str, Any]:
        """The recipe of `hop` for the kept rows."""
        return self.full(hop) if self.kept is None else self.full(hop) | {"rows": self.kept}

    def pruned(self, hop: int, last: int) -> dict[str, Any]:
        """The recipe of `hop` for only the rows that the result of hop `last` depends on."""
        if hop == last:
            return self.result(hop)
        return self.full(hop) | {"rows": pruning.frontier_recipe(self.graph, self.kept, last - hop)}
