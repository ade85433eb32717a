"""What the steps of one run hand on to each other."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from hopstream.stages.graph.build import Graph
from hopstream.stages.node_members import Members
from hopstream.stages.selection import Selection
from hopstream.stages.targets import NodeTargets
from hopstream.steps.recipes import Recipes
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import SeriesInfo
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir


class Job:
    """`with job.stage(name)` surrounds the work of a stage, to explain and measure it."""

    # Set by the steps, in this order.
    targets: NodeTargets | None
    kept: Selection | None
    graph: Graph
    features: Callable[[], RowArray]  # makes hop 0 of all nodes, which a resumed run may not need
    derived_sigma: dict[str, Any] | None = None
    store: HopStore
    metrics: dict[str, Any] | None = None

    def __init__(
        self,
        recipes: Recipes,
        workdir: Workdir,
        runtime: Runtime,
        until: str,
        store_path: Path,
        stage: Callable[[str], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.recipes, self.dataset, self.workdir, self.runtime = recipes, recipes.dataset, workdir, runtime
        self.until, self.store_path, self.stage = until, store_path, stage
        self.members: Members = {}  # of the store to be published
        self.series: dict[str, SeriesInfo] = {}  # the named ones among them

    def pinned(self, array: RowArray) -> RowArray:
        self.workdir.pinned.add(array.path)
        return array

    def stage_if(self, has_work: bool, name: str) -> AbstractContextManager[Any]:
        return self.stage(name) if has_work else nullcontext()
