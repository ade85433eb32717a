"""One step of a run: what it makes, what that costs, and the work itself."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from hopstream.config.settings import Settings
from hopstream.steps.estimates import Estimate, Forecast
from hopstream.steps.job import Job
from hopstream.steps.recipes import Recipes, describe_change
from hopstream.storage.artefact import fingerprint

FINISHED = "finished"


class Output(NamedTuple):
    """What one stage makes: an artefact of this `kind`, and its name in the store if it has one."""

    kind: str
    recipe: dict[str, Any]
    member: str | None = None


class State(NamedTuple):
    state: str
    detail: str = ""


class Step:
    """A step has any number of stages, each a row of `plan` and `status`. Results are by stage name.

    `published` says that the workdir's store holds what these settings ask for.
    """

    phase = "propagate"  # the first value of `--until` that includes it

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def check(self) -> None:
        """Refuse, before any work, settings under which this step would fail."""

    def outputs(self, recipes: Recipes) -> dict[str, Output]:
        return {}

    def members(self, recipes: Recipes) -> dict[str, Any]:
        """The recipes of what it puts into the store, by name there."""
        return {output.member: output.recipe for output in self.outputs(recipes).values() if output.member}

    def exists(self, output: Output, recipes: Recipes) -> bool:
        return recipes.workdir.has(output.kind, output.recipe)

    def states(self, recipes: Recipes, published: bool) -> dict[str, State]:
        states, begun = {}, recipes.workdir.state().get("recipes", {})
        for name, output in self.outputs(recipes).items():
            if self.exists(output, recipes):
                states[name] = State(FINISHED)
            elif change := describe_change(begun.get(name, output.recipe), output.recipe):
                states[name] = State("out of date", change)
            else:
                states[name] = State("unfinished" if name in begun else "not started")
        return states

    def idle(self, recipes: Recipes, published: bool) -> set[str]:
        """The stages that a run would skip."""
        return {name for name, (state, _) in self.states(recipes, published).items() if state == FINISHED}

    def estimates(self, forecast: Forecast) -> list[Estimate]:
        return []

    def run(self, job: Job) -> None:
        """Make what is missing, and leave on `job` what later steps need."""


def stage_recipes(steps: Iterable[Step], recipes: Recipes) -> dict[str, dict[str, Any]]:
    return {name: output.recipe for step in steps for name, output in step.outputs(recipes).items()}


def is_published(steps: Iterable[Step], recipes: Recipes) -> bool:
    store = recipes.workdir.store()
    if store is None or store.schema.hops != recipes.settings.propagate.hops:
        return False
    return store.schema.inputs.targets == recipes.targets and all(
        all(step.exists(output, recipes) for output in step.outputs(recipes).values())
        and all(store.members.get(name) == fingerprint(each) for name, each in step.members(recipes).items())
        for step in steps
    )
