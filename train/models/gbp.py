"""GBP (Chen et al. 2020): a perceptron of Σ_{k=0..K} α (1 − α)^k X_k."""

from hopstream.training.models.s2gc import S2gc


class Gbp(S2gc):
    network = "hopstream.training.models.layers.heads:GBPHead"
    defaults = {"hidden": 64, "input_dropout": 0.5}
    alpha = 0.1

    def hop_weights(self, depth: int) -> list[float]:
        return [self.alpha * (1 - self.alpha) ** hop for hop in range(depth + 1)]
