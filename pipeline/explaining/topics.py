"""What reasons are about: the user's columns behind the stored ones, the known labels, and the degrees."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.projection import Projection
from hopstream.stages.sources.encoders.scaling import unscaled
from hopstream.training.explaining.attribution import Hop

# This distance stands for all greater ones too, except along a path.
FAR = 3
DATE = "seconds since 1970"  # a unit

Decode = Callable[[np.ndarray], np.ndarray]  # from rows of all of a topic's inputs to one in the user's units


class Input(NamedTuple):
    """One column of numbers that the model is given."""

    name: str
    column: str | None = None  # the user's
    marks: str | None = None  # the value for which it is 1
    decode: Decode | None = None  # it gives NaN where there is no value
    unit: str = ""
    extremes: tuple[str, ...] = ("low", "high")  # empty if its sign means nothing to the user
    figure: int | None = None  # the input that a sentence gives in its place
    measure: str = ""  # if inputs of one name make several reasons, such as "intervals"
    detail: str = ""  # what it is among those of its reason, such as "count in the last 7 days"


@dataclass(frozen=True, eq=False)
class Topic:
    """Inputs that are stored together. Those of one user's column make one reason at each distance."""

    inputs: list[Input]
    node_type: str | None = None
    reduction: Projection | None = None  # `source.features.reduce`
    is_one_reason: bool = False  # at all distances together

    @cached_property
    def reasons(self) -> np.ndarray:
        """The number of each input's reason."""
        numbers: dict[object, int] = {}
        keys = (each.column or (each.name, each.measure) for each in self.inputs)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


class Leg(NamedTuple):
    """One step of a path."""

    relation: str
    far: str | None  # the type that it leads to, if the graph has types
    way: str = ""  # "out" or "in", if it takes a relation within one type in one direction


class Route(NamedTuple):
    """The way from a node to those that a reason is about."""

    distance: int
    direction: str = "both"
    along: tuple[Leg, ...] = ()


class Share(NamedTuple):
    """What one stored hop gives to each input of a topic."""

    topic: Topic
    route: Route
    hop: Hop
    effects: np.ndarray
    shifts: np.ndarray  # only their signs count: whether each input is above its mean
    returned: np.ndarray | None = None  # the part of a mean's effects from walks that come back to the node


def taking(at: int) -> Decode:
    return lambda rows: rows[:, at].astype(np.float64)


LABELS = Topic([Input("known labels", extremes=())], is_one_reason=True)
DEGREES = Topic([Input("degree", decode=taking(0))], is_one_reason=True)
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


def _plain_inputs(names: list[str], widths: list[int] | None, width: int) -> Iterator[Input]:
    """A column that holds lists of numbers is one reason. Columns without names are numbered."""
    if sum(widths := widths or [1] * len(names)) != width:
        yield from (Input(f"column {at}", str(at), decode=taking(at)) for at in range(width))
        return
    for name, first, count in zip(names, accumulate(widths, initial=0), widths, strict=False):
        if count == 1:
            yield Input(name, name, decode=taking(first))
        else:
            yield from [Input(name, name, extremes=())] * count


def _encoded_inputs(columns: list[dict[str, Any]]) -> Iterator[Input]:
    """A state has the `values` that the first columns mark, or a `centre` if the first one is scaled."""
    first = 0
    for column in columns:
        name, state, marks = column["name"], column["state"] or {}, column["marks"]
        marked = dict(enumerate(state.get("values", ())))
        marked |= {at: "empty" if mark == "empty" else "a rare value" for mark, at in marks.items()}
        is_date = "cycles" in state
        for at in range(column["width"]):
            if at in marked:
                yield Input(name, name, marks=marked[at], decode=taking(first + at))
            elif at == 0 and "centre" in state:
                number = Input(name, name, decode=partial(_number, state, first, marks.get("empty")))
                yield number._replace(unit=DATE, extremes=("early", "late")) if is_date else number
            else:
                yield Input(name, name, extremes=(), figure=first if is_date else None)
        first += column["width"]


def _number(state: dict[str, Any], first: int, empty: int | None, rows: np.ndarray) -> np.ndarray:
    values = unscaled(rows[:, first].astype(np.float64), state)
    values = np.sinh(values) * state["knee"] if state.get("knee") else values
    return values if empty is None else np.where(rows[:, first + empty] > 0.5, np.nan, values)


def _unstandardized(mean: np.ndarray, scale: np.ndarray, decode: Decode, rows: np.ndarray) -> np.ndarray:
    return decode(rows[:, : len(mean)] * scale + mean)
