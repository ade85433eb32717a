"""SIGN (Frasca et al. 2020): an encoder for each hop, and a perceptron over their joined outputs."""

from functools import partial

from hopstream.training.models.hyperparameters import Hyperparameters
from hopstream.training.models.neural import NeuralSpec, perceptron_weights
from hopstream.training.models.spec import Hops, Shape


class Sign(NeuralSpec):
    network = "hopstream.training.models.layers.heads:SignNetwork"
    defaults = {"hop_layers": 1, "hidden": 128}
    reads_several_stores = reads_paths = True

    def select(self, hops: Hops) -> Hops:
        """Our stores of one graph share their hop 0, and it is read once."""
        own = hops[0][0].identity
        return [hops[0], *(store[1:] if store[0].identity == own else store for store in hops[1:])]

    def parameter_count(self, sizes: Hyperparameters, shape: Shape) -> int:
        if not sizes.hop_layers:
            return super().parameter_count(sizes, shape)
        hidden, weights = sizes.hidden, partial(perceptron_weights, hidden=sizes.hidden)
        encoders = sum(weights(width, hidden, sizes.hop_layers) for width in shape.block_widths)
        return encoders + weights(shape.blocks * hidden, shape.classes, sizes.layers)

    def hidden_layers(self, sizes: Hyperparameters, shape: Shape) -> int:
        return sizes.layers - 1 + shape.blocks * sizes.hop_layers
