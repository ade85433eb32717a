"""What the steps of one run hand on to each other."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

from hopstream.config.phases import Until
from hopstream.jobs.recipes import Recipes
from hopstream.stages.dataset import Members
from hopstream.stages.graph.build import Graph
from hopstream.stages.selection import Selection
from hopstream.stages.targets import NodeTargets
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import SeriesInfo
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir


class Subset(NamedTuple):
    """What a saved model reads of a store."""

    hops: int  # the last of the default series
    label_hops: int
    series: Collection[str]  # by name, with those along paths


class Goal(NamedTuple):
    """How much is to be done of what the settings describe."""

    until: str = "train"
    only: Subset | None = None

    def reaches(self, phase: str) -> bool:
        return get_args(Until).index(phase) <= get_args(Until).index(self.until)


@dataclass
class Job:
    """`with job.stage(name)` surrounds the work of a stage, to explain and measure it."""

    recipes: Recipes
    workdir: Workdir
    runtime: Runtime
    store_path: Path
    stage: Callable[[str], AbstractContextManager[Any]] = nullcontext
    # The rest is set by the steps, in this order.
    targets: NodeTargets | None = None
    kept: Selection | None = None
    graph: Graph = field(init=False, repr=False)
    graph_counts: dict[str, Any] = field(default_factory=dict)
    rule: dict[str, Any] = field(default_factory=dict)  # of the default series, with the value of σ
    derived_sigma: dict[str, Any] | None = None
    question: str | None = None  # its name, if the store's rows are examples
    description: dict[str, Any] = field(default_factory=dict)  # what that adds to the data set's
    members: Members = field(default_factory=dict)  # of the store to be published
    series: dict[str, SeriesInfo] = field(default_factory=dict)  # the named ones among them
    store: HopStore = field(init=False, repr=False)
    metrics: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.dataset = self.recipes.dataset
        self.targets_recipe = self.recipes.targets  # of the store's labels and splits

    def stage_if(self, has_work: bool, name: str) -> AbstractContextManager[Any]:
        return self.stage(name) if has_work else nullcontext()
