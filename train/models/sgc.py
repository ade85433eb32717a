"""SGC (Wu et al. 2019): a linear model of the last hop."""

from hopstream.training.models.neural import NeuralSpec
from hopstream.training.models.spec import Hops


class Sgc(NeuralSpec):
    defaults = {"layers": 1}

    def select(self, hops: Hops) -> Hops:
        return [hops[0][-1:]]

    def block_widths(self, counts: list[int], widths: list[int]) -> list[int]:
        return widths[:1]
