"""The models that `train.model` can name. Their specs load no torch."""

from hopstream.training.models import (
    appnp,
    auto,
    gamlp,
    gbp,
    lightgbm,
    mlp,
    mlp_ppr,
    nafs,
    ppnp,
    s2gc,
    sgc,
    sign,
)
from hopstream.training.models.spec import ModelSpec
from hopstream.training.settings import TrainSettings

MODELS: dict[str, type[ModelSpec]] = {
    "auto": auto.Auto,
    "sgc": sgc.Sgc,
    "s2gc": s2gc.S2gc,
    "sign": sign.Sign,
    "gbp": gbp.Gbp,
    "nafs": nafs.Nafs,
    "gamlp": gamlp.Gamlp,
    "appnp": appnp.Appnp,
    "ppnp": ppnp.Ppnp,
    "mlp": mlp.Mlp,
    "mlp_ppr": mlp_ppr.MlpPpr,
    "lightgbm": lightgbm.Lightgbm,
}


def spec_of(settings: TrainSettings) -> ModelSpec:
    return MODELS[settings.model](settings)
