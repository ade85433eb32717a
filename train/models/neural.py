"""What the models that are fitted by torch share: their defaults and their memory."""

from typing import Any

from hopstream.storage.machine.libraries import Libraries, torch_libraries
from hopstream.storage.machine.runtime import MIB
from hopstream.training.data.matrices import PIECE_BYTES, PIECE_COPIES
from hopstream.training.models.hyperparameters import Hyperparameters, layer_sizes, sized_defaults
from hopstream.training.models.spec import Design, ModelSpec, Shape

# What torch's first step sets up, and the stack and matrix buffers of each of its threads.
FIRST_STEP_BYTES, THREAD_BYTES = 16 * MIB, MIB
# What is left to propagation when a model calls for it between fits.
PROPAGATION_BYTES = 96 * MIB
# Rows are shuffled, and copied to the device, a window at a time.
WINDOW_BYTES = 16 * MIB
SCORING_ROWS = 1024


def fits_in_memory(size: int, spare: int) -> bool:
    """Rows may take half of what is spare. The rest is for reading the store, and for propagating."""
    return size <= max(spare // 2, WINDOW_BYTES // 4)


def perceptron_weights(inputs: int, outputs: int, layers: int, hidden: int) -> int:
    """An upper bound that counts biases and batch norm."""
    return sum((before + 4) * after for before, after in layer_sizes(inputs, hidden, outputs, layers))


class NeuralSpec(ModelSpec):
    """A perceptron over the combined hops, fitted in minibatches."""

    learner = "hopstream.training.learners.torch_learner:TorchLearner"
    network = "hopstream.training.models.layers.heads:perceptron"  # called with settings, sizes and shape
    defaults: dict[str, Any] = {}  # its own hyperparameters, where they differ from the common ones
    also_tunable: tuple[str, ...] = ()
    memory_advice = "A smaller train.batch_size or train.hidden needs less."

    def hyperparameters(self, train_rows: int, columns: int) -> dict[str, Any]:
        return sized_defaults(self._chosen(), train_rows, columns, self.settings.standardize)

    def _chosen(self) -> dict[str, Any]:
        given = self.settings.model_dump(include=set(Hyperparameters.__annotations__), exclude_none=True)
        no_early_stop = {"patience": 0} if self.settings.select == "last" else {}
        return {**self.defaults, **no_early_stop, "alpha": self.alpha, **given}

    def tunable(self, hyperparameters: dict[str, Any]) -> list[str]:
        is_deep = hyperparameters["layers"] > 1 or hyperparameters["hop_layers"]
        return ["lr", "weight_decay", *(["hidden", "dropout"] if is_deep else []), *self.also_tunable]

    def class_weight(self) -> str | tuple[float, ...] | None:
        return self.settings.class_weight

    def libraries(self) -> Libraries:
        return torch_libraries()

    def parameter_count(self, sizes: Hyperparameters, shape: Shape) -> int:
        """An upper bound."""
        return perceptron_weights(shape.columns, shape.classes, sizes.layers, sizes.hidden)

    def hidden_layers(self, sizes: Hyperparameters, shape: Shape) -> int:
        """The layers of `hidden` width whose outputs a step keeps for its backward pass."""
        return sizes.layers - 1

    def working_bytes(self, design: Design, rows: int, threads: int) -> int:
        sizes, shape = Hyperparameters(**design.hyperparameters), design.shape
        # Weights, gradients, Adam's two moments, the best epoch, a checkpoint, and two runs' rounds.
        weights = 4 * self.parameter_count(sizes, shape) * (6 + 2 * self.rounds)
        fixed = FIRST_STEP_BYTES + threads * THREAD_BYTES + weights + rows * self.row_bytes(shape)
        may_adjust = design.adjusts or bool(shape.amounts)  # the plan does not know whether a tail is heavy
        adjusting = PIECE_COPIES * PIECE_BYTES + may_adjust * self.judging_bytes(shape, rows)
        return fixed + max(adjusting, self._step_bytes(sizes, shape, rows))

    def _step_bytes(self, sizes: Hyperparameters, shape: Shape, rows: int) -> int:
        """The windows being loaded and one batch's activations, with room for what cannot be reused."""
        row_bytes, batch_size = self.table_bytes(shape, 1, 4), self.largest_batch(sizes.batch_size, rows)
        window = min(rows * row_bytes, max(WINDOW_BYTES, batch_size * row_bytes))
        # Scoring keeps nothing for a backward pass, so it can take more rows at once.
        batch = max(batch_size, min(rows, SCORING_ROWS) // 2)
        values = 9 * self.hidden_layers(sizes, shape) * sizes.hidden + 12 * shape.classes
        values += (4 if sizes.input_dropout else 2) * shape.columns
        moving = max(PIECE_COPIES * PIECE_BYTES, 5 * window + 4 * batch * values)
        return moving + self.needs_graph * PROPAGATION_BYTES

    def table_bytes(self, shape: Shape, rows: int, itemsize: int) -> int:
        """The gathered rows: their inputs, propagated labels and the probabilities of the round before."""
        return rows * (shape.columns * itemsize + 4 * (shape.label_width + shape.classes * (self.rounds > 1)))

    def window_rows(self, batch_size: int, shape: Shape) -> int:
        """A window holds a whole number of batches."""
        return batch_size * max(1, WINDOW_BYTES // self.table_bytes(shape, batch_size, 4))

    def cache_bytes(self, shape: Shape, rows: int, itemsize: int, spare: int) -> int:
        size = self.table_bytes(shape, rows, 4 if self.mixes_hops else itemsize)
        return 0 if fits_in_memory(size, spare) else size
