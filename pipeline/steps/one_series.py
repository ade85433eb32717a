"""One named series: the recipes of its members, and which of them are finished. Does no work."""

from functools import cached_property
from typing import Any

from hopstream.stages.graph.build import graph_pieces, graph_recipe
from hopstream.stages.node_members import Members
from hopstream.stages.propagation.engine.operator import rule_recipe
from hopstream.stages.propagation.recipe import ChainRecipe
from hopstream.stages.propagation.sigma import derives_sigma, known_sigma, sigma_recipe
from hopstream.stages.settings import SeriesSettings
from hopstream.steps.components import Components
from hopstream.steps.job import Job
from hopstream.steps.origins import Degrees, Features, MaskedLabels, Origin
from hopstream.steps.recipes import Recipes
from hopstream.steps.step import Output
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import SeriesInfo, named_series

ORIGINS: dict[str, type[Origin]] = {"features": Features, "labels": MaskedLabels, "degrees": Degrees}


def origin_of(name: str, settings: SeriesSettings, default_dtype: str) -> Origin:
    return (Components if settings.components else ORIGINS[settings.of])(name, settings, default_dtype)


def stage_name(series: str) -> str:
    return f"series {series}"


def source_columns(job: Job) -> tuple[int, int]:
    """The widths of the features, and of the labels as they are propagated."""
    return job.dataset.features.shape[1], job.targets.seed_columns if job.targets else 0


class OneSeries:
    def __init__(self, name: str, settings: SeriesSettings, recipes: Recipes) -> None:
        self.name, self.settings, self.recipes = name, settings, recipes
        self.stage, self.hops = stage_name(name), settings.stored_hops or ()
        self.last_member = named_series(name).member(self.hops[-1])
        self.origin = origin_of(name, settings, recipes.settings.propagate.dtype)
        self.graph = graph_recipe(recipes.dataset.edges, recipes.dataset.nodes, settings)
        self.derives_sigma = derives_sigma(settings) and settings.depth > 0

    @cached_property
    def matrix(self) -> dict[str, Any]:
        """The recipe of hop 0, with all its slabs."""
        return self.origin.recipe(self.recipes, self.graph)

    @cached_property
    def sigma_recipe(self) -> dict[str, Any]:
        """Without labels, so that changing one does not redo the hops."""
        return sigma_recipe(self.matrix, self.graph, None)

    def sigma(self) -> float | None:
        """None until it has been derived."""
        if self.settings.sigma != "auto":
            return self.settings.sigma
        return known_sigma(self.sigma_recipe, self.recipes.workdir).get("sigma")

    def chain(self, matrix: dict[str, Any], rows: Any) -> ChainRecipe:
        rule = rule_recipe(self.settings, self.sigma())
        return ChainRecipe(matrix, self.graph, self.settings.r, self.settings.self_loops, rule, rows)

    def hop_recipes(self, matrix: dict[str, Any]) -> dict[int, dict[str, Any]]:
        """Of the hops as they are stored. `matrix` is `self.matrix`, or one slab of it."""
        chain = self.chain(matrix, self.recipes.kept)
        if self.settings.sampled:
            reading = {"sampled_columns": self.settings.sampled_columns}
        else:
            reading = {"masked": True} if self.settings.of == "labels" else {}
        return {hop: chain.result(hop) | reading for hop in self.hops}

    def members(self) -> dict[str, Any]:
        """Recipes by name in the store. Until σ has been derived, they name hops that never exist."""
        member, hops = named_series(self.name).member, self.hop_recipes(self.matrix)
        return self.origin.extras(self.recipes) | {member(hop): recipe for hop, recipe in hops.items()}

    def output(self) -> Output:
        """Its last hop. Deriving σ is part of the stage, so that must not look like a change of recipe."""
        recipe = self.hop_recipes(self.matrix)[self.hops[-1]]
        auto = {"propagate.sigma": "auto"} if self.derives_sigma else {}
        return Output("hop", recipe | auto, self.last_member)

    def exists(self) -> bool:
        return all(self.recipes.workdir.has("hop", recipe) for recipe in self.members().values())

    def found(self, job: Job) -> Members | None:
        """Its members, if all are finished and intact. The workdir then keeps them, their graph and σ."""
        for piece in graph_pieces(self.graph):
            job.workdir.retain("graph", piece)
        if self.derives_sigma:
            job.workdir.artefact("sigma", self.sigma_recipe)
        members = {name: (each, job.workdir.artefact("hop", each)) for name, each in self.members().items()}
        if not all(artefact.finished for _, artefact in members.values()):
            return None
        return {name: (recipe, RowArray(artefact.path)) for name, (recipe, artefact) in members.items()}

    def info(self, job: Job) -> SeriesInfo:
        planned = self.origin.describe(*source_columns(job))
        sigma = {"sigma": self.sigma()} if self.derives_sigma else {}
        return SeriesInfo(planned.settings | sigma, planned.width, self.origin.digests(job))
