"""Time, memory and disk of each stage, beside the plan."""

from typing import Any, NamedTuple

from hopstream.execution.display import show_seconds
from hopstream.storage.machine.runtime import show_bytes

# Each figure's name among the measurements, and in the plan.
FIGURES = {"seconds": "seconds", "memory": "memory", "disk": "disk", "read": "reads"}


class StageCost(NamedTuple):
    name: str
    note: str
    cells: list[tuple[str, str]]  # measured and planned, as FIGURES
    share: float  # of the longest stage's time
    over_budget: bool


def stage_costs(state: dict[str, Any]) -> list[StageCost]:
    """Lists only the stages of the latest plan: the record also holds those of earlier, deeper runs."""
    plan, records = state.get("plan", {"stages": []}), state.get("measured", {})
    longest = max((records.get(stage["name"], {}).get("seconds", 0) for stage in plan["stages"]), default=0)
    costs = []
    for stage in plan["stages"]:
        measured = records.get(stage["name"], {})
        cells = [(_shown(name, measured.get(name)), _shown(name, stage[FIGURES[name]])) for name in FIGURES]
        note = "earlier run" if stage["finished"] and measured else ""
        if stage["name"] == state.get("running"):
            note = "interrupted"
        share = measured.get("seconds", 0) / (longest or 1)
        over = not note and measured.get("memory", 0) > plan["budget"]
        costs.append(StageCost(stage["name"], note, cells, share, over))
    return costs


def _shown(figure: str, value: float | None) -> str:
    if value is None:
        return "–"
    if figure == "seconds":
        return "< 0.1 s" if value < 0.05 else show_seconds(value)
    return show_bytes(value)
