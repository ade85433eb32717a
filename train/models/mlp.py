"""A perceptron of the features alone, with no graph."""

from hopstream.training.models.neural import NeuralSpec


class Mlp(NeuralSpec):
    reads_hops = False
