"""One step of a run: what it makes, what that costs, and the work itself."""

from collections.abc import Iterable
from typing import NamedTuple

from hopstream.config.settings import Settings
from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.job import Goal, Job
from hopstream.jobs.recipes import Recipes, describe_change
from hopstream.series.stage import Stage

FINISHED = "finished"


class State(NamedTuple):
    state: str
    detail: str = ""


class Step:
    """A step has any number of stages, each a row of `plan` and `status`. Results are by stage name.

    `published` says that the workdir's store holds what these settings ask for.
    """

    phase = "propagate"  # the first value of `--until` that includes it

    def __init__(self, settings: Settings, goal: Goal) -> None:
        self.settings, self.goal = settings, goal

    def check(self) -> None:
        """Refuse, before any work, settings under which this step would fail."""

    def stages(self, recipes: Recipes) -> list[Stage]:
        """Only stages whose results have recipes are listed."""
        return []

    def is_published(self, recipes: Recipes) -> bool:
        """Whether the workdir's store holds all that this step adds to it."""
        return True

    def states(self, recipes: Recipes, published: bool) -> dict[str, State]:
        states, begun = {}, recipes.workdir.state().get("recipes", {})
        for stage in self.stages(recipes):
            name, recipe = stage.name, stage.recipe(recipes)
            if stage.exists(recipes):
                states[name] = State(FINISHED)
            elif change := describe_change(begun.get(name, recipe), recipe):
                states[name] = State("out of date", change)
            else:
                states[name] = State("unfinished" if name in begun else "not started")
        return states

    def idle(self, recipes: Recipes, published: bool) -> set[str]:
        """The stages that a run would skip."""
        return {name for name, (state, _) in self.states(recipes, published).items() if state == FINISHED}

    def estimates(self, forecast: Forecast) -> Iterable[Estimate]:
        return []

    def run(self, job: Job) -> None:
        """Make what is missing, and leave on `job` what later steps need."""
