"""Brings one job's graph, features and hops up to date, and publishes them as a store."""

import logging
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.config.settings import Settings
from hopstream.execution.meter import Meter
from hopstream.stages.dataset import Dataset
from hopstream.stages.features import store_features
from hopstream.stages.graph.build import Graph, build_graph
from hopstream.stages.node_members import Members, kept_rows, node_members
from hopstream.stages.propagation.chain import Chain
from hopstream.stages.propagation.labels import LabelPropagation, label_hop_recipe, training_seeds
from hopstream.stages.propagation.sigma import derive_sigma, sigma_memory
from hopstream.stages.targets import read_targets
from hopstream.steps.recipes import Recipes, derives_sigma, describe_change, label_hops_of
from hopstream.storage.artefact import fingerprint
from hopstream.storage.rows import RowArray
from hopstream.storage.runtime import Runtime
from hopstream.storage.schema import FEATURE_HOPS, LABEL_HOPS, InputRecipes, StoreSchema
from hopstream.storage.store import HopStore, publish
from hopstream.storage.workdir import Workdir
from hopstream.training.fitting.saved import label_hops_read
from hopstream.training.models.needs import label_hops_needed

log = logging.getLogger("hopstream")


class Job:
    """The caller holds the workdir's lock. Without a `meter`, its record of stages is left alone."""

    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        workdir: Workdir,
        runtime: Runtime,
        meter: Meter | None = None,
    ) -> None:
        self.settings, self.dataset, self.workdir, self.runtime = settings, dataset, workdir, runtime
        self.meter = meter
        self.recipes = Recipes(settings, dataset, workdir)
        self._explained: set[str] = set()
        self.targets = read_targets(dataset, settings.source.seed, workdir, runtime)
        self.kept = kept_rows(dataset, self.targets, settings.propagate, workdir)

    def stage(self, name: str, needed: bool = True) -> AbstractContextManager[None]:
        """Measures a stage that has work to do, first saying which change caused it."""
        if self.meter is None or not needed:
            return nullcontext()
        if recipe := self.recipes.by_stage().get(name):
            begun = self.workdir.state().get("recipes", {})
            if (change := describe_change(begun.get(name, recipe), recipe)) and change not in self._explained:
                log.info("Redoing %s and what depends on it: %s.", name, change)
                self._explained.add(change)
            self.workdir.update_state(recipes=begun | {name: recipe})
        return self.meter.stage(name)

    @cached_property
    def graph(self) -> Graph:
        is_new = "graph" not in self.recipes.finished()
        with self.stage("graph", is_new):
            graph = build_graph(
                self.dataset.edges, self.dataset.nodes, self.settings.graph, self.workdir, self.runtime
            )
        if is_new:
            log.info(self._summary(graph.summary))
        return graph

    def _summary(self, counts: dict[str, Any]) -> str:
        merged = "dropped" if self.settings.graph.repeats == "drop" else "summed"
        loops = {"one": "replaced by one on every node", "none": "dropped", "keep": "kept"}
        kind = (
            "tasks" if self.targets and self.targets.labels and self.targets.labels.shape[1:] else "classes"
        )
        classes = f"{self.targets.classes:,} {kind}" if self.targets and self.targets.classes else "no labels"
        return (
            f"Graph: {counts['nodes']:,} nodes, {counts['edges']:,} edges listed, "
            f"{counts['repeats']:,} repeats {merged}, "
            f"{counts['self_loops']:,} self loops {loops[self.settings.graph.self_loops]}, "
            f"{counts['isolated']:,} isolated nodes, {classes}."
        )

    def features(self) -> RowArray:
        with self.stage("features", not self.workdir.has("hop", self.recipes.features)):
            return store_features(self.dataset.features, self.settings.propagate, self.workdir, self.runtime)

    def store(self, path: Path) -> HopStore:
        """Compute what is missing and publish it at `path`, unless the same store is there."""
        members = node_members(self.dataset, self.targets, self.kept, self.workdir)
        sigma = self._derive_sigma() if derives_sigma(self.settings) else None
        members |= self._hops() | self._label_hops()
        schema = self._schema(sigma, {name: fingerprint(recipe) for name, (recipe, _) in members.items()})
        if all(array.path == path / name for name, (_, array) in members.items()):
            store = HopStore(path)
            if store.schema == schema and not store.group_damage():
                return store
        return publish(path, {name: array for name, (_, array) in members.items()}, schema)

    def _derive_sigma(self) -> dict[str, Any]:
        def features() -> RowArray:
            hop = self.features()
            self.runtime.working_memory("deriving σ", sigma_memory(self.dataset.nodes, hop.shape[1]))
            return hop

        found = derive_sigma(self.recipes.sigma, self.graph, features, self.targets, self.workdir)
        homophily = found["training_homophily"]
        labels = "" if homophily is None else f" and homophily {homophily:.2f} among training nodes"
        log.info(
            "σ = %g, from a median distance of %.3g along edges%s.",
            found["sigma"],
            found["median_distance"],
            labels,
        )
        return found

    def _hops(self) -> Members:
        propagate, recipe = self.settings.propagate, self.recipes.chain()
        row_bytes = self.dataset.features.shape[1] * np.dtype(propagate.dtype).itemsize
        chain = Chain(
            recipe,
            self.graph,
            self.features,
            row_bytes,
            self.kept,
            self.workdir,
            self.runtime,
            timed=self.stage,
        )
        hops = chain.results(range(propagate.hops + 1), keep_last_full=True)
        for deeper in count(propagate.hops + 1):  # left by a run with more hops, to which the user may return
            if not self.workdir.retain("hop", recipe.result(deeper)):
                break
            self.workdir.retain("hop", recipe.full(deeper))
        return {FEATURE_HOPS.member(hop): (recipe.result(hop), array) for hop, array in hops.items()}

    def _label_hops(self) -> Members:
        targets, hops = self.targets, label_hops_of(self.settings)
        if targets is None or targets.labels is None:
            return {}
        labels = LabelPropagation(self.graph, self.kept, self.workdir, self.runtime)
        propagate = partial(labels.run, targets.recipe, partial(training_seeds, targets), targets.classes)
        with self.stage("label hops", hops > 0 and "label hops" not in self.recipes.finished()):
            depths = sorted(({hops} | self._label_hops_of_other_models()) - {0})
            return {LABEL_HOPS.member(depth): propagate(depth) for depth in depths}

    def _label_hops_of_other_models(self) -> set[int]:
        """Those that are still current. A model that reads labels replaces the one that read these."""
        recipes = self.recipes
        return {
            depth
            for depth in (() if label_hops_needed(self.settings.train) else label_hops_read(self.workdir))
            if self.workdir.has(
                "label-hop", label_hop_recipe(recipes.targets, recipes.graph, depth, recipes.kept)
            )
        }

    def _schema(self, sigma: dict[str, Any] | None, members: dict[str, str]) -> StoreSchema:
        propagate, about = self.settings.propagate, self.dataset.description
        propagation = self.settings.graph.model_dump() | propagate.model_dump(
            include={"r", "normalize", "dtype"}
        )
        propagation |= {key: value for key, value in self.recipes.chain().step.items() if value is not None}
        propagation |= {key: fingerprint(about[key]) for key in ("scaling", "columns") if about.get(key)}
        inputs = InputRecipes(
            self.recipes.graph, self.recipes.features, self.recipes.targets, self.recipes.kept
        )
        return StoreSchema(
            propagate.hops, self.dataset.nodes, propagation, sigma, self.graph.summary, inputs, about, members
        )
