"""What differs between kinds of labels, once a model has given its outputs. Loads no torch."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from hopstream.storage.labels import LabelKind

if TYPE_CHECKING:
    from torch import Tensor


class Tally(NamedTuple):
    """A score in parts: `hits / chances` for each group of `sizes` nodes."""

    sizes: np.ndarray
    hits: np.ndarray
    chances: np.ndarray


class Task(Protocol):
    """`outputs` are (rows, classes) logits, and `decisions` have the shape of the labels."""

    kind: LabelKind
    default_metric: str
    measure: str  # what the report calls the score of a `Tally`

    def decide(self, outputs: np.ndarray) -> np.ndarray: ...

    def probabilities(self, outputs: np.ndarray) -> np.ndarray: ...

    def outputs_of(self, probabilities: np.ndarray) -> np.ndarray:
        """The inverse of `probabilities`."""

    def targets(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """The (rows, classes) float32 probabilities that the labels stand for; NaN where unknown."""

    def shares(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """How often each class is true among the known labels."""

    def likelihoods(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The probability that the outputs give to each known label, in one dimension."""

    def label_weights(self, labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        """The weight of each output's error, in a shape that broadcasts to (rows, classes)."""

    def free_outputs(self, classes: int) -> int:
        """How many of the last outputs a model must learn. The others may stay 0."""

    def metric_for(self, shares: np.ndarray) -> str:
        """The metric that suits classes of these `shares`."""

    def offset_choices(self, outputs: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        """Vectors to add to calibrated outputs before deciding, which may do better on these labels."""

    def rankings(self, outputs: np.ndarray) -> np.ndarray:
        """A column of scores for each class that is ranked against the rest."""

    def ranked_labels(self, labels: np.ndarray, column: int, columns: int) -> np.ndarray:
        """1, 0 or -1 (unknown) for each row, to go with one column of `rankings`."""

    def loss(self, outputs: "Tensor", labels: "Tensor", weights: "Tensor | None") -> "Tensor":
        """Summed over the rows whose label is known. `weights` has one for each class."""

    def balanced_weights(self, labels: np.ndarray, classes: int) -> np.ndarray: ...

    def f1_by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally: ...

    def by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally: ...

    def by_row(self, labels: np.ndarray, decisions: np.ndarray) -> Tally: ...

    def decision_columns(self, decisions: np.ndarray, names: list[str], named: bool) -> dict[str, np.ndarray]:
        """For a table of predictions. Unless `named`, the classes' `names` are only their numbers."""
