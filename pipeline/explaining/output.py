"""Explanations as lines for the terminal, and as a table."""

import math
import shlex
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hopstream.explaining.targets import Target
from hopstream.stages.timeline import Clock
from hopstream.storage.errors import InputError
from hopstream.training.explaining.shares import adding_up
from hopstream.training.predicting import exports

# The most reasons that are kept and that are printed, for one row and for the whole model.
MOST_REASONS, MOST_OF_MODEL = 10, 30
SHOWN, SHOWN_OF_MODEL = 5, 10
MOST_DECIMALS = 8
REST, LISTED_IDS = "all other reasons", "The nodes to explain"


class Reason(NamedTuple):
    text: str
    column: str | None = None
    distance: int | None = None
    effect: float = 0.0
    nodes: list[Any] = []


class Explanation(NamedTuple):
    """The effects add up to `score` less `average`. Those of the whole model are mean sizes."""

    row: dict[str, Any]  # `node_id`, and perhaps `date` or `other_id`; empty for the whole model
    target: Target
    score: float  # NaN for the whole model
    average: float
    reasons: list[Reason] = []  # the largest first
    rest: float = 0.0  # the effect of all other reasons

    def with_reasons(self, reasons: Iterable[Reason]) -> Self:
        """Of one row. What the largest `reasons` leave is the rest."""
        reasons = sorted(reasons, key=lambda each: -abs(each.effect))[:MOST_REASONS]
        rest = self.score - self.average - sum(each.effect for each in reasons)
        return self._replace(reasons=reasons, rest=rest)

    def rescaled(self, score: float) -> Self:
        """With the effects moved in proportion, so that they add up for `score`."""
        effects = np.array([*(each.effect for each in self.reasons), self.rest])
        moved = zip(self.reasons, adding_up(effects, score - self.average).tolist(), strict=False)
        return self._replace(score=score).with_reasons(each._replace(effect=effect) for each, effect in moved)


class Explanations(list[Explanation]):
    """Printing it gives the sentences, and `frame` the table."""

    def __str__(self) -> str:
        return "\n\n".join("\n".join(map(printable, _lines(each))) for each in self)

    def frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(_columns(self)).astype({"distance": "Int64"})

    def write(self, output: Path) -> None:
        """In CSV, `nodes` are separated by spaces, and quoted as a shell would if they hold any."""
        columns, is_csv = _columns(self), output.suffix.lower() == ".csv"
        if is_csv:
            columns["nodes"] = [shlex.join(map(str, nodes)) for nodes in columns["nodes"]]
        elif any(isinstance(node, str) for nodes in columns["nodes"] for node in nodes):
            columns["nodes"] = [list(map(str, nodes)) for nodes in columns["nodes"]]
        batch = {name: _array(cells, is_csv) for name, cells in columns.items()}
        exports.export(exports.Table([batch]), output)


def listed_rows(given: Any) -> Any:
    """From one id or any collection of rows to what a `Request` takes. None stands for the whole model."""
    from hopstream.stages.sources.listed import NODE_ID, Listed

    if given is None or hasattr(given, "columns"):
        return given
    rows = np.array(list(given) if isinstance(given, Set | Iterator) else given, object, ndmin=1)
    if not rows.size:
        raise InputError("The list of nodes to explain is empty. Leave it out to explain the whole model.")
    return rows.tolist() if rows.ndim > 1 else Listed(LISTED_IDS, {NODE_ID: rows.astype("T")})


def _lines(explanation: Explanation) -> Iterator[str]:
    row, target, score, average, reasons, rest = explanation
    largest = abs(reasons[0].effect) if reasons else 1
    decimals = min(MOST_DECIMALS, max(0 if target.is_amount else 2, 1 - math.floor(math.log10(largest))))
    count = sum(round(each.effect, decimals) != 0 for each in reasons[: SHOWN if row else SHOWN_OF_MODEL])
    rest += sum(each.effect for each in reasons[count:])
    shown = reasons[:count] + [Reason(REST, effect=rest)] * (round(rest, decimals) != 0)
    if row:
        kind, figures = "predicted" if target.is_amount else "probability", f"z,.{decimals}f"
        yield f"{_title(row)}: {target.name}, {kind} {score:{figures}} (the average is {average:{figures}})"
    else:
        moved = target.name if target.is_amount else f"the probability of {target.name}"
        yield f"How far each reason moves {moved}, on average:"
    effects = [f"{each.effect:{'+' if row else ''},.{decimals}f}".replace("-", "−") for each in shown]
    for effect, reason in zip(effects, shown, strict=True):
        yield f"  {effect:>{max(map(len, effects))}}  {reason.text}"


def _title(row: dict[str, Any]) -> str:
    title = " and ".join(str(row[end]) for end in ("node_id", "other_id") if end in row)
    if (date := row.get("date")) is None:
        return title
    has_dates = isinstance(date, np.datetime64)
    return f"{title} as of {Clock(has_dates).show(date.astype('M8[s]').astype(int) if has_dates else date)}"


def printable(text: str) -> str:
    """The user's ids and names must not move the cursor or start a line."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def _columns(explanations: list[Explanation]) -> dict[str, list[Any]]:
    """A last row has the reasons that are left out. `target` is there unless it is always the same."""
    columns: dict[str, list[Any]] = {}
    for row, target, _, _, reasons, rest in explanations:
        for text, column, distance, effect, nodes in [*reasons, Reason(REST, effect=rest)]:
            cells = {"node_id": None, **row, "reason": text, "column": column, "distance": distance}
            cells |= {"effect": effect, "nodes": nodes} | ({} if target.is_only else {"target": target.name})
            for name, cell in cells.items():
                columns.setdefault(name, []).append(cell)
    return columns


def _array(cells: list[Any], is_csv: bool) -> np.ndarray:
    if any(cell is None or isinstance(cell, list | str) for cell in cells):
        return np.fromiter(("" if is_csv and cell is None else cell for cell in cells), object)
    return np.array(cells)
