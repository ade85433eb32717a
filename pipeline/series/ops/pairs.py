"""The pairs that each view gives, and the rows of the store that they make together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.examples import ExampleRows
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.series.ops.views import HIDING_BYTES, HIDING_SECONDS_PER_EDGE, WALKING, ViewOps, keys_in
from hopstream.stages.examples import Examples
from hopstream.stages.links.holdout import (
    MOMENT_NEGATIVES,
    MOMENTS,
    PAIR,
    PAIRED_EDGES,
    RANKED_NODES,
    SHARES,
    TRIAL_COLUMNS,
    Purpose,
)
from hopstream.stages.links.linking import type_ranges
from hopstream.stages.links.reach import VERSION
from hopstream.storage.artefact import Artefact, fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT
from hopstream.storage.machine.libraries import PROPAGATING
from hopstream.storage.store import SPLITS
from hopstream.training.tasks.metrics import TOP

if TYPE_CHECKING:
    from hopstream.stages.links.drawing import Drawing


@dataclass(frozen=True)
class ViewPairs(Op):
    """For each group of pairs, it has the blocks `inputs/N` and `pairs/N`. Its info scores the baselines."""

    view: ViewOps
    kind = "pairs"

    @property
    def inputs(self) -> tuple[Op, ...]:
        return *self.view.ops, *filter(None, [self.view.keys])

    def recipe(self, recipes: Recipes) -> Recipe:
        timeline, inputs = recipes.dataset.timeline, [op.recipe(recipes) for op in self.inputs]
        dates = {name: rows.identity for name, rows in timeline.node_dates.items()} if timeline else {}
        return {"pairs": VERSION, "of": inputs, "links": self.view.linking.to_json(), "node dates": dates}

    def _counts(self, extent: Extent) -> tuple[int, int, float]:
        """The most nodes that give examples, the most that rank, and a node's mean of held-out edges."""
        linking, split = self.view.linking, self.view.holdout.split
        nodes = extent.types.nodes[linking.source] if extent.types else extent.nodes
        sources = 0 if split == "test" else min(nodes, linking.reach.sources)
        ranked = 0 if split == "train" else min(nodes, RANKED_NODES)
        return sources, ranked, 2 * extent.edges / SHARES / max(1, nodes)

    def shape(self, extent: Extent) -> Shape:
        """The rows are an estimate, and rather too many."""
        linking, (sources, ranked, hidden_each) = self.view.linking, self._counts(extent)
        held_out = 2 * extent.edges // SHARES
        rows = linking.reach.examples(sources, int(2 * sources * hidden_each))
        rows += ranked * min(extent.nodes, linking.reach.candidates)
        rows += 2 * min(held_out, PAIRED_EDGES) if ranked else 0
        rows += min(held_out, MOMENTS) * (1 + MOMENT_NEGATIVES) if linking.span else 0
        return Shape(rows, len(linking.input_names) + PAIR.itemsize // 4, "float32")

    def _drawing_bytes(self, extent: Extent) -> int:
        """A few masks and lists of the nodes, the held-out edges of those that are drawn, and the pairs."""
        drawn = 2 * self.view.linking.reach.sources + RANKED_NODES
        hidden = int(min(2 * extent.edges / SHARES, drawn * self._counts(extent)[2]))
        return 16 * extent.nodes + HIDING_BYTES + 32 * hidden + 4 * PAIR.itemsize * self.shape(extent).rows

    def estimate(self, forecast: Forecast) -> Estimate:
        extent, size, reach = forecast.extent, self.shape(forecast.extent).nbytes, self.view.linking.reach
        graphs = sum(graph.shape(extent).nbytes for graph in self.view.graphs.values())
        least = self.view.memory(extent) + self._drawing_bytes(extent)
        libraries = forecast.libraries | WALKING | (PROPAGATING if self.view.features else {})
        sources, ranked, _ = self._counts(extent)
        seconds = reach.seconds(sources + 4 * ranked) / forecast.runtime.threads
        seconds += 2 * HIDING_SECONDS_PER_EDGE * extent.edges
        return Estimate(
            "", *forecast.memory(libraries, least, 2 * least + graphs), size, size, graphs, seconds
        )

    def make(self, work: Work) -> None:
        snapshot = self.view.open(work, self._drawing_bytes(work.extent))
        from hopstream.stages.links.drawing import Drawing

        drawing, artefact = Drawing(snapshot, keys_in(work, self.view.keys)), self._artefact(work)
        split, groups = self.view.holdout.split or "", list(drawing.groups())
        with work.runtime.progress(f"{work.title}: {split}", len(groups), "groups") as advance:
            for number, draw in enumerate(groups):
                if not {f"inputs/{number}", f"pairs/{number}"} <= artefact.blocks.keys():
                    inputs, pairs = draw()
                    artefact.write(f"inputs/{number}", inputs)
                    artefact.write(f"pairs/{number}", pairs)
                    del inputs, pairs
                advance(1)
        artefact.seal({"groups": len(groups)} | _trial_facts(drawing, _pairs_in(artefact, len(groups))))

    def _artefact(self, work: Work) -> Artefact:
        return work.workdir.artefact(self.kind, self.recipe(work.recipes))

    def finished(self, work: Work) -> Artefact:
        work.make(self)
        return self._artefact(work)

    def pairs(self, work: Work) -> np.ndarray:
        return _pairs_in(artefact := self.finished(work), artefact.info["groups"])

    def input_rows(self, work: Work) -> Iterator[np.ndarray]:
        artefact, width = self.finished(work), len(self.view.linking.input_names)
        for number in range(artefact.info["groups"]):
            yield artefact.read(f"inputs/{number}", np.float32).reshape(-1, width)


def _pairs_in(artefact: Artefact, groups: int) -> np.ndarray:
    return np.concatenate(
        [np.empty(0, PAIR), *(artefact.read(f"pairs/{number}", PAIR) for number in range(groups))]
    )


def _trial_facts(drawing: "Drawing", pairs: np.ndarray) -> dict[str, Any]:
    """What the trials of a view hold, and how the baselines do in them."""
    from hopstream.training.tasks.link_scores import against_random, among_candidates

    if not (ranked_nodes := len(drawing.ranked)):
        return {}
    paired, snapshot = pairs[pairs["purpose"] == Purpose.PAIRED], drawing.snapshot
    baselines = {
        name: among_candidates(nodes, scores, labels, drawing.true_counts(nodes), ranked_nodes)
        for name, (nodes, scores, labels) in drawing.baseline_rankings().items()
    }
    for name, scores in zip(snapshot.view.baseline_names, paired["baselines"].T, strict=True):
        baselines[name] |= against_random(scores, paired["label"])
    targets = len(drawing.tried_targets())
    taken = 0 if snapshot.view.repeats else snapshot.describer.graphs[0].degrees[drawing.ranked].astype(int)
    return {
        "nodes": ranked_nodes,
        "edges": int(drawing.true_counts(drawing.ranked).sum()),
        "paired_edges": int(paired["label"].sum()),
        "chance": float(np.mean(TOP / np.maximum(TOP, targets - taken - 1))),
        "baselines": baselines,
    }


@dataclass(frozen=True)
class PairRows(ExampleRows):
    """The examples are in the splits. The pairs of the trials are in none."""

    views: tuple[ViewPairs, ...]

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.views

    def recipe(self, recipes: Recipes) -> Recipe:
        linking = self.views[0].view.linking
        named = {"source.labels.relation": linking.relation, "source.labels.ahead": linking.span}
        named |= {"source.seed": linking.seed}
        return named | {
            "the graph or its features": [fingerprint(each.recipe(recipes)) for each in self.views]
        }

    def listed(self, work: Work) -> tuple[Examples, dict[str, Any]]:
        pairs = np.concatenate([each.pairs(work) for each in self.views])
        linking, ranges = self.views[0].view.linking, type_ranges(work.job.dataset)
        trials = {each.view.holdout.split: each.finished(work).info for each in self.views[-2:]}
        is_example = pairs["purpose"] == Purpose.EXAMPLE
        for number, split in enumerate(SPLITS):
            has_edges = (pairs["label"] & (pairs["split"] == number) & is_example).any() or split == "test"
            if not has_edges or (split in trials and not trials[split].get("edges")):
                raise self._too_few(work, split)
        examples = Examples(
            nodes=pairs["node"] - ranges[linking.source].start,
            dates=pairs["date"] if linking.span else None,
            others=pairs["other"] - ranges[linking.target].start,
            labels=pairs["label"].astype(np.int32),
            roles=np.where(is_example, pairs["split"], NO_SPLIT).astype(np.int8),
        )
        return examples, {"trials": trials, "survey": self.views[0].view.survey.found(work)}

    def _too_few(self, work: Work, split: str) -> InputError:
        dataset, linking = work.job.dataset, self.views[0].view.linking
        part = {"train": "training", "valid": "validation", "test": "the test"}[split]
        if not (dataset.timeline and linking.span):
            return InputError(
                f"There are too few edges to hold any out for {part}: a tenth is held out, and both ends of "
                "such an edge need another edge. Give more edges, about a hundred at least."
            )
        clock, cuts = dataset.timeline.schema.clock, [each.view.holdout for each in self.views]
        first = next((each.cut for each in cuts if each.split == split), None)
        cause = "the dates leave no span for it"
        if first is not None:
            span = f"{clock.show_span(linking.span)} from {clock.show(first)}"
            cause = f"none in the span of {span} joins nodes that were known before"
        return InputError(
            f"There are too few edges to hold any out for {part}: {cause}. Set source.labels.ahead to "
            "another span, move source.splits.valid_from, or ignore the dates with source.edges.time=none."
        )


@dataclass(frozen=True)
class PairInputs(Op):
    rows: PairRows

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.rows.views

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"inputs of": self.rows.recipe(recipes)}

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.examples, len(self.rows.views[0].view.linking.input_names), "float32")

    def memory(self, extent: Extent) -> int:
        return super().memory(extent) + self.rows.views[0].view.linking.group_memory(extent.nodes)

    def make(self, work: Work) -> None:
        work.write(self, (batch for each in self.rows.views for batch in each.input_rows(work)))


@dataclass(frozen=True)
class PairTrials(PairInputs):
    """What scoring the trials needs beside the model, as `TRIAL_COLUMNS`."""

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"trials of": self.rows.recipe(recipes)}

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.examples, len(TRIAL_COLUMNS), "float32")

    def make(self, work: Work) -> None:
        parts = (each.pairs(work) for each in self.rows.views)
        batches = (np.column_stack([pairs[name] for name in TRIAL_COLUMNS]) for pairs in parts)
        work.write(self, batches, dimensions=("node", "trial_column"))
