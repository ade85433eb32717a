"""From a score back to the stored columns, through the calibration, the mixture, its parts and their blocks.

A row is compared with each of some reference rows, and the effects are averaged, as in Deep SHAP (Chen et
al. 2022). So they add up to the score less the average score, and not to a difference of logits.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hopstream.storage.schema import DEFAULT_SERIES
from hopstream.training.candidates.blocks import BlockReader, Terms, reader_of
from hopstream.training.candidates.part import UNCALIBRATED, Part
from hopstream.training.data.matrices import PIECE_BYTES, PIECE_COPIES, piece_rows, spans
from hopstream.training.data.store import StoredSeries
from hopstream.training.explaining.shares import adding_up, fitted_slopes, through
from hopstream.training.fitting.learner import Predictor
from hopstream.training.saved.model_folder import SavedModel
from hopstream.training.tasks.task import Calibration

SAMPLE_ROWS, RUN_ROWS = 2048, 16
MOST_REFERENCES, FEWEST_REFERENCES = 128, 8
# The most values that the references have in one hop, or in the contributions of one part's trees.
REFERENCE_VALUES, TREE_COLUMNS = 1 << 22, 2048
# Where a part's calibrated prediction is differentiated, from a reference (0) to the explained row (1).
STEPS = (np.arange(8) + 0.5) / 8
NUDGE = 1e-4

Held = Mapping[str, StoredSeries]
Hop = tuple[str, int]  # a series, and a hop of it


class Bias(NamedTuple):
    """What a question adds to the model's last outputs. It follows from one column of hop 0."""

    column: int
    of: Callable[[np.ndarray], np.ndarray]  # from (rows,) to (rows, classes)


class PartRows(NamedTuple):
    """Some rows as one part sees them."""

    scaled: list[np.ndarray]  # each block, before it is reduced
    inputs: np.ndarray
    prepared: np.ndarray  # for `Effects.between`
    outputs: np.ndarray  # calibrated


class Rows(NamedTuple):
    parts: list[PartRows]
    mixed: np.ndarray  # (rows, classes): the mixture, before the last calibration
    outputs: np.ndarray  # after it
    biases: np.ndarray
    scores: np.ndarray  # (rows, classes): probabilities or amounts, as they are predicted


class FittedBlock(NamedTuple):
    reader: BlockReader
    terms: Terms
    mean: np.ndarray  # of the references, scaled
    gain: np.ndarray

    def in_stored_columns(self, effects: np.ndarray, scaled: np.ndarray) -> np.ndarray:
        """From the (2, columns) effects and slopes of one row's inputs to those of its stored columns."""
        own, slopes = _unreduced(effects, scaled - self.mean, self.reader.reductions(self.terms))
        return np.stack([self.reader.in_stored_columns(each) for each in (own, slopes * self.gain)])


class Attribution:
    """Of the store that has the series `held`. The average and the references are of its rows in `sample`."""

    def __init__(
        self,
        model: SavedModel,
        predictor: Predictor,
        held: Held,
        sample: np.ndarray,
        bias: Bias | None = None,
    ) -> None:
        assert predictor.parts is not None
        self.task, self._offsets, self._parts = model.design.shape.task, predictor.offsets, predictor.parts()
        self._bias, self._own = bias, held[DEFAULT_SERIES].hops[0]
        self._readers = [[reader_of(block, held, self.task) for block in part.blocks] for part in self._parts]
        last = model.arrays.get("calibration")
        self._calibration = Calibration(last["scale"], last["bias"]) if last else UNCALIBRATED
        classes = model.design.shape.classes
        batches = (sample[piece] for piece in spans(len(sample), piece_rows(4 * classes)))
        scores = np.concatenate(
            [self._scores(predictor.outputs(rows) + self._biases(rows)) for rows in batches]
        )
        self.average = scores.mean(axis=0)
        self.reference_rows = np.sort(sample[_evenly_by_score(scores, _reference_count(held, classes))])
        self.references = self.read(self.reference_rows)
        self._blocks = [
            [
                FittedBlock(reader, terms, scaled.mean(axis=0), reader.gain(self.reference_rows, terms))
                for reader, terms, scaled in zip(readers, part.terms, seen.scaled, strict=True)
            ]
            for part, readers, seen in zip(self._parts, self._readers, self.references.parts, strict=True)
        ]

    def read(self, rows: np.ndarray) -> Rows:
        """The `rows` ascend."""
        parts, mixed = [], np.zeros(1)
        for part, readers in zip(self._parts, self._readers, strict=True):
            fitted = list(zip(readers, part.terms, strict=True))
            scaled = [reader.scaled(rows, terms) for reader, terms in fitted]
            blocks = [
                reader.reduced(each, terms) for (reader, terms), each in zip(fitted, scaled, strict=True)
            ]
            inputs = np.hstack(blocks, dtype=np.float32)
            outputs = part.calibration(part.function(inputs)).astype(np.float64)
            parts.append(PartRows(scaled, inputs, part.effects.prepare(inputs), outputs))
            mixed = mixed + part.weight * self.task.expected(outputs)
        outputs, biases = self._calibration(self.task.outputs_of(mixed)), self._biases(rows)
        return Rows(parts, mixed, outputs, biases, self._scores(outputs + biases))

    def effects(self, rows: Rows, place: int, target: int) -> dict[Hop, np.ndarray]:
        """(2, columns) for one score of the row at `place`: each stored column's effect, and its slope.

        The sum of the effects is only nearly right.
        """
        mixed = rows.mixed[place, target] - self.references.mixed[:, target]
        scores = rows.scores[place, target] - self.references.scores[:, target]
        found: dict[Hop, Any] = defaultdict(float)
        if self._bias:
            biased = self._bias_effects(rows.outputs[place], rows.biases[place])[:, target]
            found[DEFAULT_SERIES, 0] = np.zeros((2, self._own.shape[1]))
            found[DEFAULT_SERIES, 0][0, self._bias.column], scores = biased.mean(), scores - biased
        gains = _chord_slopes(mixed, scores)[:, None]
        for part, blocks, own, references in zip(
            self._parts, self._blocks, rows.parts, self.references.parts, strict=True
        ):
            paired = part.weight * gains * self._part_effects(part, own, place, references, target)
            slopes = fitted_slopes(paired, own.inputs[place] - references.inputs)
            ends = np.cumsum([block.reader.columns(block.terms) for block in blocks])
            pieces = np.split(np.stack([paired.mean(axis=0), slopes]), ends[:-1], axis=1)
            for block, piece, scaled in zip(blocks, pieces, own.scaled, strict=True):
                series, hops, *_ = block.reader.block
                found[series, hops[0]] += block.in_stored_columns(piece, scaled[place])
        return found

    def _part_effects(
        self, part: Part, own: PartRows, place: int, references: PartRows, target: int
    ) -> np.ndarray:
        """(references, inputs), on the part's own calibrated prediction."""
        expected, starts, end = self.task.expected, references.outputs, own.outputs[place]
        path = (starts + STEPS[:, None, None] * (end - starts)).reshape(-1, len(end))
        # The Jacobian of `expected` is symmetric for every task, so one nudge gives the target's gradient.
        nudge = NUDGE * (np.arange(len(end)) == target)
        gradients = (expected(path + nudge) - expected(path - nudge)) / (2 * NUDGE)
        weights = gradients.reshape(len(STEPS), *starts.shape).mean(axis=0) * part.calibration.scale
        effects = part.effects.between(own.prepared[place], references.prepared, weights.astype(np.float32))
        return adding_up(effects, expected(end[None])[0, target] - expected(starts)[:, target])

    def _biases(self, rows: np.ndarray) -> np.ndarray:
        if self._bias is None:
            return np.zeros((len(rows), 1), np.float32)
        return self._bias.of(self._own.take(rows)[:, self._bias.column])

    def _bias_effects(self, outputs: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """(references, classes): the mean of its effects at the row's outputs and at the reference's."""
        references = self.references
        at_row = self._scores((outputs + bias)[None]) - self._scores(outputs + references.biases)
        return (at_row + self._scores(references.outputs + bias) - references.scores) / 2

    def _scores(self, outputs: np.ndarray) -> np.ndarray:
        predicted = self.task.predictions(outputs, self._offsets)
        return predicted.get("probability", predicted["prediction"]).reshape(len(outputs), -1).astype(float)


def attribution_bytes(held: Held, classes: int) -> int:
    """An upper bound for the references, as they are stored and as each of a few parts sees them."""
    columns = sum(each.info.width * len(each.hops) for each in held.values()) + 2 * TREE_COLUMNS * classes
    return 16 * _reference_count(held, classes) * columns + PIECE_COPIES * PIECE_BYTES


def _reference_count(held: Held, classes: int) -> int:
    widest = max(TREE_COLUMNS * classes, *(each.info.width for each in held.values()))
    return min(MOST_REFERENCES, max(FEWEST_REFERENCES, REFERENCE_VALUES // widest))


def _chord_slopes(runs: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """Of the last calibration's chords. A chord that is too short to tell takes the slope of them all."""
    short = 1e-6 * np.mean(runs**2) + 1e-300
    return (rises * runs + short * (rises @ runs) / (runs @ runs + 1e-300)) / (runs**2 + short)


def _unreduced(effects: Any, shifts: np.ndarray, matrices: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    if not matrices:
        return effects
    return through(*_unreduced(effects, shifts @ matrices[0], matrices[1:]), shifts, matrices[0])


def spread_sample(rows: int) -> np.ndarray:
    """Up to `SAMPLE_ROWS` of so many, from all over. They come in runs, each of which takes one read."""
    if rows <= SAMPLE_ROWS:
        return np.arange(rows)
    firsts = np.linspace(0, rows - RUN_ROWS, SAMPLE_ROWS // RUN_ROWS).astype(np.int64)
    return (firsts[:, None] + np.arange(RUN_ROWS)).ravel()


def _evenly_by_score(scores: np.ndarray, count: int) -> np.ndarray:
    """Places of rows whose mean score is nearer to that of all than a random sample's is."""
    order, count = np.lexsort([scores.max(axis=1), scores.argmax(axis=1)]), min(count, len(scores))
    return order[(2 * np.arange(count) + 1) * len(scores) // (2 * count)]
