"""A model's parts as explanations need them: functions of blocks, and what each input adds to them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hopstream.training.candidates.blocks import Block, Terms
from hopstream.training.tasks.task import Calibration

UNCALIBRATED = Calibration(np.ones(()), np.zeros(()))


class Effects(NamedTuple):
    """Splits the difference between two rows' outputs among their inputs.

    `between` takes one row, several reference rows, and (references, classes) weights on the outputs. It
    gives (references, inputs). Each row of that adds up, or nearly, to the weighted difference of outputs.
    """

    between: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray  # from rows of inputs to those of `between`


class Part(NamedTuple):
    """A model's predictions are the weighted mean of its parts' calibrated predictions."""

    blocks: list[Block]
    terms: list[Terms]
    function: Callable[[np.ndarray], np.ndarray]
    effects: Effects
    weight: float = 1.0
    calibration: Calibration = UNCALIBRATED


def whole_hops(hops: list[tuple[str, int]]) -> tuple[list[Block], list[Terms]]:
    """The blocks and terms of a model that reads these hops of these series side by side, unchanged."""
    return [Block(series, (hop,), scale="none") for series, hop in hops], [{} for _ in hops]
