"""One or several amounts for each node, fitted by least squares after a `Warp`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hopstream.storage.labels.coding import AMOUNTS
from hopstream.training.tasks.task import Adjustment, Calibration, Merit, Tally, Task
from hopstream.training.tasks.warp import Warp

# Draws the weights of a mixture towards equal ones, which do better on new rows than the best fit does.
MIXTURE_PENALTY = 0.01
LARGEST_INPUT = 10
CHARTED_TARGETS, CHARTED_POINTS = 4, 500


class Regression(Task):
    kind, measure = AMOUNTS, "Variance explained"
    constant_name, undecided = "mean", 0.0

    def __init__(self, warps: Iterable[Warp]) -> None:
        self.warps = list(warps)

    @property
    def heavy_tailed(self) -> bool:
        return any(warp.width for warp in self.warps)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return np.column_stack(list(map(Warp.undo, self.warps, outputs.T)))

    def predictions(self, outputs: np.ndarray, offsets: np.ndarray | float) -> dict[str, np.ndarray]:
        amounts = self.decide(outputs + offsets)
        return {"prediction": amounts if len(self.warps) > 1 else amounts[:, 0]}

    def table_columns(
        self, predictions: dict[str, np.ndarray], names: list[str] | None
    ) -> dict[str, np.ndarray]:
        if (amounts := predictions["prediction"]).ndim == 1:
            return {"prediction": amounts}
        return {f"prediction_{names[i] if names else i}": each for i, each in enumerate(amounts.T)}

    def targets(self, labels: np.ndarray, classes: int = 0) -> np.ndarray:
        return np.stack(list(map(Warp.apply, self.warps, labels.T)), axis=1, dtype=np.float32)

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def outputs_of(self, expected: np.ndarray) -> np.ndarray:
        return expected

    def bounded(self, expected: np.ndarray) -> np.ndarray:
        return expected

    def shares(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return _means(self.targets(labels))

    def constant(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return self.targets(_means(labels)[None])[0]

    def loss_labels(self, labels: np.ndarray) -> np.ndarray:
        return self.targets(labels)

    def loss(self, outputs: Any, labels: Any, weights: Any) -> Any:
        errors = (outputs - labels.nan_to_num()) * ~labels.isnan()
        return errors.square().sum() / outputs.shape[1]

    def derivatives(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        errors = outputs - self.targets(labels)
        return np.nan_to_num(errors), (~np.isnan(errors)).astype(np.float32)

    def label_inputs(self, sums: np.ndarray) -> np.ndarray:
        """For each target: the warped mean of the amounts, the same through asinh, and their total weight."""
        inputs, terms = np.zeros_like(sums), AMOUNTS.seed_terms
        # A sampled series may hold only the first targets.
        for warp, first in zip(self.warps, range(0, sums.shape[1] - terms + 1, terms), strict=False):
            reached = sums[:, first + 2] > 1e-20
            amounts, logarithms, weights = sums[reached, first : first + terms].astype(np.float64).T
            means = np.column_stack([amounts / weights, np.sinh(logarithms / weights)])
            inputs[reached, first : first + 2] = warp.apply(means).clip(-LARGEST_INPUT, LARGEST_INPUT)
            inputs[reached, first + 2] = weights
        return inputs

    def label_outputs(self, sums: np.ndarray) -> np.ndarray:
        columns = [AMOUNTS.seed_terms * i + bool(warp.width) for i, warp in enumerate(self.warps)]
        return self.label_inputs(sums)[:, columns]

    def metric_for(self, shares: np.ndarray) -> str:
        return "r2"

    def fits(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The errors on the warped scale."""
        return (outputs - self.targets(labels))[~np.isnan(labels)]

    def mean_loss(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        return float(np.square(self.fits(outputs, labels), dtype=np.float64).mean())

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Calibration:
        """A line for each target. A prior worth one row keeps its slope at 1 if the outputs hardly vary."""
        targets = self.targets(labels).astype(np.float64)
        outputs = np.where(np.isnan(targets), np.nan, outputs)
        across, up = outputs - _means(outputs), targets - _means(targets)
        slopes = ((np.nansum(across * up, axis=0) + 1) / (np.nansum(across**2, axis=0) + 1)).clip(0)
        return Calibration(slopes, _means(targets) - slopes * _means(outputs))

    def mixture_weights(self, fits: np.ndarray) -> np.ndarray:
        """Non-negative least squares, whose last row makes the weights add up to a constant."""
        from scipy.optimize import nnls

        products = np.einsum("il,jl->ij", fits, fits, dtype=np.float64)
        products = products / max(products.diagonal().min(), 1e-12 * products.max(), 1e-30)
        root = np.linalg.cholesky(products + MIXTURE_PENALTY * np.eye(len(fits))).T
        weights, _ = nnls(np.vstack([root, np.ones(len(fits))]), np.r_[np.zeros(len(fits)), 1])
        return weights / weights.sum()

    def adjustment(self, outputs: np.ndarray, labels: np.ndarray, merit: Merit) -> Adjustment:
        """Undoing a warp gives a typical amount, which is below the mean. The metric says which is wanted."""
        calibration = self.calibration(outputs, labels)
        outputs = calibration(outputs)
        to_mean = np.array(list(map(_offset_to_mean, self.warps, outputs.T, labels.T)))
        offsets = max(
            (share * to_mean for share in (1, 0.5, 0)), key=lambda x: merit(self.decide(outputs + x))
        )
        shifted = calibration._replace(bias=calibration.bias + offsets)
        notes = {name: values.tolist() for name, values in shifted._asdict().items()}
        return Adjustment(shifted, np.zeros_like(offsets), notes)

    def towards_median(self, start: Calibration, outputs: np.ndarray, labels: np.ndarray) -> Calibration:
        """The line of each target with the least absolute error. Where most amounts are 0, it predicts 0."""
        from scipy.optimize import minimize

        lines = []
        for warp, own, amounts, *line in zip(self.warps, outputs.T, labels.T, *start, strict=True):
            known = ~np.isnan(amounts)
            corners = np.array(line) + np.array([[0, 0], [0.5, 0], [0, -0.5]])
            options = {"initial_simplex": corners, "fatol": np.inf, "xatol": 1e-3}
            given = warp, own[known], amounts[known]
            lines.append(
                minimize(_absolute_error, line, given, "Nelder-Mead", options=options).x
                if known.any()
                else line
            )
        return Calibration(*np.array(lines).T)

    def in_words(self, shares: np.ndarray, names: list[str] | None) -> str:
        return "an amount" if len(shares) == 1 else f"{len(shares):,} amounts"

    def by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally:
        explained, total = _squares(labels, decisions)
        return Tally((~np.isnan(labels)).sum(axis=0), explained.sum(axis=0), total.sum(axis=0))

    def by_row(self, labels: np.ndarray, decisions: np.ndarray) -> Tally:
        explained, total = _squares(labels, decisions)
        return Tally(np.ones(len(labels)), explained.sum(axis=1), total.sum(axis=1))

    def curves(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        charted = []
        for actual, predicted in zip(labels.T[:CHARTED_TARGETS], self.decide(outputs).T, strict=False):
            rows = np.flatnonzero(~np.isnan(actual))
            rows = rows[:: max(1, -(-len(rows) // CHARTED_POINTS))]
            charted.append({"actual": actual[rows].tolist(), "predicted": predicted[rows].tolist()})
        return {"amounts": charted}


def _absolute_error(line: np.ndarray, warp: Warp, outputs: np.ndarray, amounts: np.ndarray) -> float:
    return float(np.abs(warp.undo(line[0] * outputs + line[1]) - amounts).mean())


def _means(values: np.ndarray) -> np.ndarray:
    """The mean of each column's known values, or 0 if it has none."""
    return np.nansum(values, axis=0, dtype=np.float64) / np.maximum(1, (~np.isnan(values)).sum(axis=0))


def _squares(labels: np.ndarray, decisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's squared distance from the mean, over the variance: the part explained, and all of it."""
    total = np.square(labels - _means(labels))
    variances = np.where(_means(total) > 0, _means(total), np.inf)
    explained = total - np.square(labels - decisions)
    return np.nan_to_num(explained / variances), np.nan_to_num(total / variances)


def _offset_to_mean(warp: Warp, outputs: np.ndarray, amounts: np.ndarray) -> float:
    """What to add to the outputs so that the predictions add up to the amounts. Found by bisection."""
    outputs, total = outputs[~np.isnan(amounts)], np.nansum(amounts)
    if not (warp.width and len(outputs)):
        return 0.0
    low, high = -4.0, 4.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if warp.undo(outputs + middle).sum() < total else (low, middle)
    return middle
