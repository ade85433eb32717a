"""What a job's artefacts are made from. Does no work."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from hopstream.config.settings import Settings
from hopstream.stages.dataset import Dataset
from hopstream.stages.features import features_recipe
from hopstream.stages.graph.build import graph_recipe
from hopstream.stages.node_members import kept_recipe
from hopstream.stages.propagation.engine.operator import rule_recipe
from hopstream.stages.propagation.recipe import ChainRecipe
from hopstream.stages.propagation.sigma import known_sigma, sigma_recipe
from hopstream.stages.targets import targets_recipe
from hopstream.storage.workdir_view import WorkdirView


@dataclass(frozen=True)
class Recipes:
    settings: Settings
    dataset: Dataset
    workdir: WorkdirView

    @cached_property
    def graph(self) -> dict[str, Any]:
        return graph_recipe(self.dataset.edges, self.dataset.nodes, self.settings.graph)

    @cached_property
    def features(self) -> dict[str, Any]:
        return features_recipe(self.dataset.features, self.settings.propagate)

    @cached_property
    def targets(self) -> dict[str, Any]:
        return targets_recipe(self.dataset, self.settings.source.seed)

    @cached_property
    def kept(self) -> Any:
        return kept_recipe(self.dataset, self.targets, self.settings.propagate.keep)

    @cached_property
    def sigma(self) -> dict[str, Any]:
        return sigma_recipe(self.features, self.graph, self.dataset.labels and self.targets)

    def chain(self) -> ChainRecipe:
        """Until `sigma: auto` has been derived, this names hops that never exist."""
        propagate = self.settings.propagate
        sigma = (
            known_sigma(self.sigma, self.workdir).get("sigma")
            if propagate.sigma == "auto"
            else propagate.sigma
        )
        rule = rule_recipe(propagate, sigma)
        return ChainRecipe(
            self.features, self.graph, propagate.r, self.settings.graph.self_loops, rule, self.kept
        )

    def recomputed_hops(self) -> set[int]:
        """Those that the missing hops must go through again, because only their kept rows are left."""
        chain, has = self.chain(), partial(self.workdir.has, "hop")
        missing = [hop for hop in range(self.settings.propagate.hops + 1) if not has(chain.result(hop))]
        if not missing:
            return set()
        last = missing[-1]
        at_hand = {hop for hop in range(last) if has(chain.full(hop)) or has(chain.pruned(hop, last))}
        start = max((hop for hop in at_hand if hop <= missing[0]), default=-1)
        return {hop for hop in range(start + 1, last) if hop not in at_hand}


def describe_change(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Why a stage made from `old` is out of date; empty if it is not."""
    shared = [key for key in new if key in old and old[key] != new[key]]
    if "propagate.sigma" in shared and new["propagate.sigma"] is None:
        shared.remove("propagate.sigma")
        if not shared:
            return "propagate.sigma is to be derived again"
    changes = []
    for key in shared or sorted(old.keys() ^ new.keys()):
        before, after = old.get(key), new.get(key)
        simple = all(isinstance(value, str | int | float) for value in (before, after))
        name = {"rows": "propagate.keep", "seeds": "the training labels", "nodes": "the node count"}.get(
            key, key
        )
        changes.append(f"{name} changed from {before} to {after}" if simple else f"{name} changed")
    return "; ".join(changes)
