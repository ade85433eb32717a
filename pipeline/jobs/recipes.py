"""What a job's artefacts are made from. Does no work."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hopstream.config.settings import Settings
from hopstream.stages.dataset import Dataset
from hopstream.stages.features import features_recipe
from hopstream.stages.graph.build import graph_recipe
from hopstream.stages.node_members import kept_recipe
from hopstream.stages.targets import targets_recipe
from hopstream.storage.workdir_view import WorkdirView

Recipe = dict[str, Any]
KEYS_IN_WORDS = {"rows": "propagate.keep", "seeds": "the training labels", "nodes": "the node count"}


@dataclass(frozen=True)
class Recipes:
    settings: Settings
    dataset: Dataset
    workdir: WorkdirView

    @cached_property
    def graph(self) -> Recipe:
        return graph_recipe(self.dataset.edges, self.dataset.nodes, self.settings.graph)

    @cached_property
    def features(self) -> Recipe:
        return features_recipe(self.dataset.features, self.settings.propagate)

    @cached_property
    def targets(self) -> Recipe:
        return targets_recipe(self.dataset, self.settings.source.seed)

    @cached_property
    def kept(self) -> Any:
        return kept_recipe(self.dataset, self.targets, self.settings.propagate.keep)


def describe_change(old: Recipe, new: Recipe) -> str:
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
        name = KEYS_IN_WORDS.get(key, key)
        changes.append(f"{name} changed from {before} to {after}" if simple else f"{name} changed")
    return "; ".join(changes)
