"""Finds the graph and hops that a report is about, in whatever state the workdir is."""

from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.graph.build import Graph, open_graph
from hopstream.stages.selection import Ranks, Selection
from hopstream.storage.artefact import fingerprint
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import FEATURE_HOPS, LABELS, NODE_IDS, InputRecipes, StoreSchema
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView

BLOCK_NODES = 1 << 20


class UnavailableError(Exception):
    """A part of the page cannot be made. The message takes its place."""


@dataclass(frozen=True)
class KeptRows:
    """Translates between the graph's nodes and the rows of the hops."""

    mask: np.ndarray | None  # None: every node is kept

    def rows_of(self, nodes: np.ndarray) -> np.ndarray:
        return (nodes if self.mask is None else Ranks(self.mask).of(nodes)).astype(np.int64)

    def nodes_of(self, rows: np.ndarray) -> np.ndarray:
        nodes, first_row = rows.astype(np.int64), 0
        if self.mask is None:
            return nodes
        for start in range(0, len(self.mask), BLOCK_NODES):
            kept = start + np.flatnonzero(self.mask[start : start + BLOCK_NODES])
            here = (rows >= first_row) & (rows < first_row + len(kept))
            nodes[here] = kept[rows[here] - first_row]
            first_row += len(kept)
        return nodes


@dataclass(frozen=True)
class ReportData:
    """`schema` is incomplete if there is no store yet. `home` is the workdir that made the hops."""

    schema: StoreSchema = field(default_factory=StoreSchema)
    hops: list[RowArray] = field(default_factory=list)
    store: HopStore | None = None
    home: WorkdirView | None = None

    @property
    def featureless(self) -> bool:
        """Whether hop 0 is the column of ones that a graph without features is given."""
        return "ones" in (self.schema.inputs.features or {}).get("source.features", ())

    @property
    def made_for_auto(self) -> bool:
        given = self.home.state().get("settings", {}) if self.home else {}
        return given.get("train", {}).get("model") == "auto"

    def labels(self) -> RowArray | None:
        return self.store.array(LABELS) if self.store and LABELS in self.store.members else None

    def graph(self) -> Graph:
        graph = open_graph(self.schema.inputs.graph, self.home) if self.home else None
        if graph is None:
            raise UnavailableError(
                "The edges are not at hand. Report on the workdir that made the hops, "
                "after repeating its `hopstream run`."
            )
        return graph

    def kept(self) -> KeptRows:
        recipe, nodes = self.schema.inputs.rows, self.schema.graph["nodes"]
        if recipe is None or len(self.hops[0]) == nodes:
            return KeptRows(None)
        if self.home and (selection := Selection.find(recipe, self.home)):
            return KeptRows(selection.mask())
        # `clean` removes the selection, but if the ids are node numbers, they list the kept nodes.
        if self.store and self.store.members[NODE_IDS] == fingerprint({NODE_IDS: nodes, "rows": recipe}):
            mask = np.zeros(nodes, np.bool_)
            for numbers in self.store.array(NODE_IDS).batches():
                mask[numbers] = True
            return KeptRows(mask)
        raise UnavailableError(
            "The list of kept nodes has been cleaned away. Repeat the `hopstream run`, which restores it."
        )


def find_report_data(workdir: WorkdirView, trained_on: str | None) -> ReportData:
    """The workdir's store; failing that, what an unfinished run left, or the store that a model read."""
    if store := workdir.store():
        return _published(store, workdir)
    if recipes := workdir.state().get("recipes"):
        return _unfinished(workdir, recipes)
    if trained_on and (path := Path(trained_on)).is_dir() and HopStore.is_ours(path):
        return _published(HopStore(path), WorkdirView.holding(path))
    return ReportData()


def _published(store: HopStore, home: WorkdirView | None) -> ReportData:
    hops = [store.array(FEATURE_HOPS.member(hop)) for hop in range(store.schema.hops + 1)]
    return ReportData(store.schema, hops, store, home)


def _unfinished(workdir: WorkdirView, recipes: dict[str, Any]) -> ReportData:
    graph = open_graph(recipes["graph"], workdir) if "graph" in recipes else None
    if graph is None:
        return ReportData()
    first, features = recipes.get("hop 1", {}), recipes.get("features", {})
    schema = StoreSchema(
        graph=graph.summary, inputs=InputRecipes(graph.recipe, features, rows=first.get("rows"))
    )
    # A recipe is recorded when its stage begins, so hop 1's may date from other inputs.
    if first != first | features | graph.recipe or "hop" not in first:
        return ReportData(schema, home=workdir)
    keys = (key for key in first if key.startswith(("propagate.", "graph.")))
    settings = {key.partition(".")[2]: first[key] for key in keys}
    wanted = (first | {"hop": hop} if hop else features for hop in count())
    finished = takewhile(lambda recipe: workdir.has("hop", recipe), wanted)
    hops = [RowArray(workdir.locate("hop", recipe)) for recipe in finished]
    return ReportData(replace(schema, propagation=settings), hops, home=workdir)
