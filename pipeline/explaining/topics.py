"""What reasons are about: the user's columns behind the stored ones, the known labels, and the degrees."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.projection import Projection
from hopstream.stages.sources.encoders.scaling import unscaled

SCALES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"log1p": np.expm1, "asinh": np.sinh}
# The windows of one measure of a history make one reason.
WINDOW = re.compile(r" (ever|at the last time|in the last [^,]*)(?=,|$)")


class Input(NamedTuple):
    """One column of numbers that the model is given."""

    name: str
    column: str | None = None  # the user's
    marks: str | None = None  # the value for which it is 1
    decode: Callable[[np.ndarray], np.ndarray] | None = (
        None  # from rows of all the inputs to the user's units
    )
    is_date: bool = False  # `decode` gives seconds since 1970
    extremes: tuple[str, ...] = ("low", "high")  # empty if its sign means nothing to the user

    @property
    def reason(self) -> str:
        return self.column or WINDOW.sub("", self.name)


@dataclass(frozen=True, eq=False)
class Topic:
    """Inputs that are stored together. Those of one user's column make one reason at each distance."""

    inputs: list[Input]
    node_type: str | None = None
    reduction: Projection | None = None  # `source.features.reduce`
    is_one_reason: bool = False  # at all distances together
    is_of_examples: bool = False  # it is stored for each example, and not for the nodes of a graph

    @cached_property
    def reasons(self) -> np.ndarray:
        """The number of each input's reason."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(each.reason, len(numbers)) for each in self.inputs])


LABELS = Topic([Input("known labels", extremes=())], is_one_reason=True)
DEGREES = Topic([Input("degree", decode=lambda rows: rows[:, 0])], is_one_reason=True)
# Their columns mean nothing by themselves.
RANDOM = Topic([Input("random features", extremes=())], is_one_reason=True)
SHARED = Topic([Input("columns that several types share", extremes=())])


def feature_topic(
    about: Mapping[str, Any],
    width: int,
    node_type: str | None,
    reduction: Projection | None,
    is_normalized: bool,
) -> Topic:
    """`about` describes one file of features, which are `width` columns before any reduction."""
    if encoders := about.get("encoders"):
        inputs = list(_encoded_inputs(encoders["columns"]))
    else:
        inputs = list(_plain_inputs(about.get("columns", []), about.get("column_widths"), width))
    scaling = about.get("scaling", {})
    if reduction or is_normalized:  # the values cannot be had again
        inputs = [each._replace(decode=None) for each in inputs]
    elif scaling.get("standardize"):
        undo = partial(_unstandardized, np.array(scaling["mean"]), np.array(scaling["scale"]))
        inputs = [each._replace(decode=each.decode and partial(undo, each.decode)) for each in inputs]
    return Topic(inputs, node_type, reduction)


def example_topic(listed: list[Any], features: list[Input]) -> Topic:
    """`listed` are the `inputs` that a question stores with a series, which may begin with the `features`."""
    inputs = [each._replace(name=f"own {each.name}") for each in features]
    for at, entry in enumerate(listed[len(features) :], len(features)):
        about = entry if isinstance(entry, dict) else {"name": entry}
        decode = _taking(at, SCALES[about["scale"]], about.get("unit", 1)) if about.get("scale") else None
        inputs.append(Input(about["name"], about.get("column"), decode=decode))
    return Topic(inputs, is_of_examples=True)


def _plain_inputs(names: list[str], widths: list[int] | None, width: int) -> Iterator[Input]:
    """A column that holds lists of numbers is one reason. Columns without names are numbered."""
    if sum(widths := widths or [1] * len(names)) != width:
        yield from (Input(f"column {at}", str(at), decode=_taking(at)) for at in range(width))
        return
    for name, first, count in zip(names, accumulate(widths, initial=0), widths, strict=False):
        yield from (
            [Input(name, name, decode=_taking(first))]
            if count == 1
            else [Input(name, name, extremes=())] * count
        )


def _encoded_inputs(columns: list[dict[str, Any]]) -> Iterator[Input]:
    """A state has the `values` that the first columns mark, or a `centre` if the first one is scaled."""
    first = 0
    for column in columns:
        name, state, marks = column["name"], column["state"] or {}, column["marks"]
        marked = dict(enumerate(state.get("values", ())))
        marked |= {at: "empty" if mark == "empty" else "a rare value" for mark, at in marks.items()}
        for at in range(column["width"]):
            if at in marked:
                yield Input(name, name, marks=marked[at], decode=_taking(first + at))
            elif at == 0 and "centre" in state:
                decode = partial(_number, state, first, marks.get("empty"))
                number = Input(name, name, decode=decode)
                yield (
                    number._replace(is_date=True, extremes=("early", "late")) if "cycles" in state else number
                )
            else:
                yield Input(name, name, extremes=())
        first += column["width"]


def _taking(
    at: int, undo: Callable[[np.ndarray], np.ndarray] = np.asarray, unit: float = 1
) -> Callable[..., np.ndarray]:
    return lambda rows: unit * undo(rows[:, at].astype(np.float64))


def _number(state: dict[str, Any], first: int, empty: int | None, rows: np.ndarray) -> np.ndarray:
    values = unscaled(rows[:, first].astype(np.float64), state)
    values = np.sinh(values) * state["knee"] if state.get("knee") else values
    return values if empty is None else np.where(rows[:, first + empty] > 0.5, np.nan, values)


def _unstandardized(mean: np.ndarray, scale: np.ndarray, decode: Any, rows: np.ndarray) -> np.ndarray:
    return decode(rows[:, : len(mean)] * scale + mean)
