"""What differs between kinds of labels, once a model has given its outputs. Loads no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from hopstream.storage.labels.coding import LabelKind

if TYPE_CHECKING:
    from torch import Tensor

# A score of decisions for the judged rows, signed so that greater is better.
Merit = Callable[[np.ndarray], float]


class Tally(NamedTuple):
    """A score in parts: `hits / chances` for each group of `sizes` nodes."""

    sizes: np.ndarray
    hits: np.ndarray
    chances: np.ndarray


class Calibration(NamedTuple):
    scale: np.ndarray  # a scalar, or one for each output
    bias: np.ndarray  # for each output

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs * self.scale + self.bias).astype(np.float32)


class Adjustment(NamedTuple):
    """The last step of a calibrated model."""

    calibration: Calibration
    offsets: np.ndarray  # added to the calibrated outputs before deciding
    notes: dict[str, Any]  # for metrics.json


class Task(Protocol):
    """`outputs` are (rows, classes): logits, or warped amounts. `decisions` have the shape of the labels."""

    kind: LabelKind
    measure: str  # what the report calls the score of a `Tally`
    constant_name: str  # what metrics.json calls the baseline that `constant` gives
    undecided: float  # the expected target for which a linear model's output is 0

    @property
    def heavy_tailed(self) -> bool:
        """Whether a few rows decide the metric. Fitting then stops by the loss, and is calibrated."""

    # Predicting

    def decide(self, outputs: np.ndarray) -> np.ndarray: ...

    def predictions(self, outputs: np.ndarray, offsets: np.ndarray | float) -> dict[str, np.ndarray]:
        """`prediction` and perhaps `probability`, as they are exported."""

    def table_columns(
        self, predictions: dict[str, np.ndarray], names: list[str] | None
    ) -> dict[str, np.ndarray]:
        """The predictions as one-dimensional columns. `names` are the classes', if they have any."""

    # Fitting

    def targets(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """The (rows, classes) float32 values that the labels stand for; NaN where unknown."""

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        """The targets that these outputs expect: for classes, the probabilities. They may be averaged."""

    def outputs_of(self, expected: np.ndarray) -> np.ndarray:
        """The inverse of `expected`."""

    def bounded(self, expected: np.ndarray) -> np.ndarray:
        """Cuts the values to the range that targets have."""

    def shares(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """The mean of the known targets: how often each class is true."""

    def constant(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """The (classes,) outputs of a model that reads nothing."""

    def free_outputs(self, classes: int) -> int:
        """How many of the last outputs a model must learn. The others may stay 0."""
        return classes

    def loss_labels(self, labels: np.ndarray) -> np.ndarray:
        """The labels as `loss` takes them."""

    def loss(self, outputs: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        """The sum over the rows whose label is known. `weights` has one for each class."""

    def derivatives(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The loss's first and second derivative by each output; 0 where the label is unknown."""

    def label_inputs(self, sums: np.ndarray) -> np.ndarray:
        """Propagated `LabelKind.seeds` in a form that suits a network, and of the same shape."""

    def label_outputs(self, sums: np.ndarray) -> np.ndarray:
        """The outputs that propagated seeds stand for by themselves."""

    # Choosing, on validation data

    def for_shares(self, shares: np.ndarray) -> "Task":
        """The task as it is scored where the classes have these `shares`."""
        return self

    def finding(self, positive: int) -> "Task":
        """The task in which, of two classes, that one is ranked."""
        return self

    def metric_for(self, shares: np.ndarray) -> str:
        """The metric that suits classes of these `shares`."""

    def mean_loss(self, outputs: np.ndarray, labels: np.ndarray) -> float: ...

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Calibration:
        """The calibration with the least loss."""

    def fits(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """How the outputs fit each known label, in one dimension, for `mixture_weights`."""

    def mixture_weights(self, fits: np.ndarray) -> np.ndarray:
        """For several models' `fits`, one in each row: weights for their `expected` that add up to 1."""

    def adjustment(self, outputs: np.ndarray, labels: np.ndarray, merit: Merit) -> Adjustment: ...

    # Reporting

    def in_words(self, shares: np.ndarray, names: list[str] | None) -> str:
        """What kind of answer is predicted, for the summary."""

    def by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally: ...

    def by_row(self, labels: np.ndarray, decisions: np.ndarray) -> Tally: ...

    def curves(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """What history.json keeps for the report's charts."""
