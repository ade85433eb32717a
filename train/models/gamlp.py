"""GAMLP (Zhang et al. 2022): attention over encoded hops, with propagated training labels."""

from functools import partial
from typing import Any

from hopstream.training.models.hyperparameters import Hyperparameters
from hopstream.training.models.neural import NeuralSpec, perceptron_weights
from hopstream.training.models.spec import Shape
from hopstream.training.settings import TrainSettings

LABEL_HOPS = 9
LABEL_LAYERS = 4


class Gamlp(NeuralSpec):
    learner = "hopstream.training.learners.label_learner:LabelLearner"
    network = "hopstream.training.models.layers.gamlp:GAMLP"
    defaults = {"hop_layers": 2, "hidden": 128, "batch_norm": True}
    reads_paths = True

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__(settings)
        self.label_hops = LABEL_HOPS if settings.label_hops is None else settings.label_hops
        self.rounds = 1 + len(settings.rlu_epochs)
        self.needs_graph = self.rounds > 1 and self.label_hops > 0

    def _chosen(self) -> dict[str, Any]:
        chosen = super()._chosen()
        return chosen | {"hop_layers": max(1, chosen["hop_layers"])}

    def parameter_count(self, sizes: Hyperparameters, shape: Shape) -> int:
        hidden, weights = sizes.hidden, partial(perceptron_weights, hidden=sizes.hidden)
        encoders = sum(weights(width, hidden, sizes.hop_layers) for width in shape.block_widths)
        encoders += weights(shape.width, hidden, 1)
        reference = weights(shape.blocks * hidden, hidden, sizes.layers) * (self.settings.attention == "jk")
        labels = weights(shape.label_width, shape.classes, LABEL_LAYERS) * bool(shape.label_width)
        return encoders + reference + labels + weights(hidden, shape.classes, sizes.layers)

    def hidden_layers(self, sizes: Hyperparameters, shape: Shape) -> int:
        heads = sizes.layers * (1 + (self.settings.attention == "jk")) + 3 * bool(shape.label_width)
        return shape.blocks * sizes.hop_layers + heads + 1
