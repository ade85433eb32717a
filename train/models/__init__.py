"""The classifiers. Each maps a batch of inputs to logits."""

from torch import nn

from hopstream.training.models.hyperparameters import END_TO_END, Tuning
from hopstream.training.models.layers.gamlp import GAMLP
from hopstream.training.models.layers.heads import MLP, SIGN, GBPHead
from hopstream.training.models.layers.ppnp import PPNP
from hopstream.training.models.needs import Shape
from hopstream.training.settings import TrainSettings


def build_model(settings: TrainSettings, tuning: Tuning, shape: Shape) -> nn.Module:
    if settings.model == "gamlp":
        return GAMLP(settings, tuning, shape)
    if settings.model == "sign":
        return SIGN(tuning, shape)
    if settings.model in END_TO_END:
        return PPNP(settings, tuning, shape)
    if settings.model == "gbp":
        return GBPHead(tuning, shape)
    head = MLP(shape.columns, shape.classes, tuning.layers, tuning)
    return nn.Sequential(nn.Dropout(tuning.input_dropout), head)
