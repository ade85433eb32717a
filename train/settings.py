"""The `train` settings. None stands for the model's default, which its spec fills in."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt, field_validator

Rate = Annotated[float, Field(ge=0, lt=1)]
# It reads the default series alone, and needs the least time and disk.
LIGHTEST_MODEL = "sgc"


class TrainSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str = Field(default="auto", description="What is trained.")
    effort: Literal["quick", "standard", "thorough"] = Field(
        default="standard", description="auto: how much it tries. An amount of work, never a time."
    )
    series: tuple[str, ...] = Field(
        default=(), description="The series to read, `default` among them; empty: all that the model can."
    )
    smooth: bool = Field(default=False, description="Correct and Smooth the predictions. Needs every node.")
    calibrate: bool = Field(
        default=False, description="Calibrate probabilities and choose thresholds on validation data."
    )
    refit: bool = Field(
        default=False, description="Once the model is chosen and scored, fit it again on all the labels."
    )
    hops: int | None = Field(
        default=None, ge=0, description="Use hops 0 to this one; null: all that the store has."
    )
    runs: int = Field(
        default=1, ge=1, description="Seeds to train with; the best on validation data is saved."
    )
    seed: int = Field(
        default=0, ge=0, lt=2**32, description="Seed of the first run; each further run adds one."
    )
    metric: str | None = Field(
        default=None,
        description="Reported, and used for choices; null: the data set's, or the one that suits the labels.",
    )

    epochs: int | None = Field(default=None, ge=1, description="The most epochs of a run.")
    patience: int | None = Field(
        default=None,
        ge=0,
        description="Stop after this many epochs with no better validation score; 0: never.",
    )
    select: Literal["best", "last"] = Field(
        default="best",
        description="The epoch that is scored and saved: the best on validation data, or the last.",
    )
    lr: float | None = Field(default=None, gt=0, description="Adam's learning rate.")
    weight_decay: float | None = Field(
        default=None, ge=0, description="L2 penalty, added to Adam's gradient."
    )
    batch_size: Annotated[int, Field(ge=2)] | Literal["full"] | None = Field(
        default=None, description="The most rows in a step, or `full` for all training rows at once."
    )
    class_weight: Literal["balanced"] | tuple[NonNegativeFloat, ...] | None = Field(
        default=None,
        description="`balanced`, or a weight for each class (multi-label: for each task's positives).",
    )
    standardize: bool = Field(default=True, description="Centre and scale the inputs by the training rows.")
    mixed_precision: bool = Field(default=True, description="On a GPU, multiply in 16 bits.")

    layers: int | None = Field(
        default=None, ge=1, le=64, description="Layers of the head; 1 is a linear model."
    )
    hidden: int | None = Field(default=None, ge=1, description="Width of the hidden layers.")
    dropout: Rate | None = Field(default=None, description="Dropout after each hidden layer.")
    input_dropout: Rate | None = Field(default=None, description="Dropout on the inputs.")
    batch_norm: bool | None = Field(default=None, description="Batch normalisation in the hidden layers.")
    hop_layers: int | None = Field(
        default=None,
        ge=0,
        le=64,
        description="sign, gamlp: layers of each hop's own encoder; sign accepts 0.",
    )
    alpha: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="s2gc, gbp, appnp, ppnp, mlp_ppr: the share kept by a node's own input.",
    )
    steps: int = Field(default=10, ge=1, description="appnp, mlp_ppr: steps of personalised PageRank.")
    edge_dropout: Rate = Field(
        default=0, description="appnp, ppnp: dropout on the propagation matrix's entries."
    )
    ensemble: Literal["mean", "max", "concat"] = Field(
        default="mean", description="nafs: how the results from several stores are joined."
    )

    attention: Literal["recursive", "jk"] = Field(
        default="recursive", description="gamlp: the attention over hops."
    )
    attention_activation: Literal["sigmoid", "leaky_relu"] = Field(
        default="sigmoid", description="gamlp: the function applied to attention scores."
    )
    attention_dropout: Rate = Field(default=0, description="gamlp: dropout on the hops' weights.")
    residual: bool = Field(
        default=False, description="gamlp: add a projection of hop 0 to the combined hops."
    )
    label_hops: int | None = Field(
        default=None,
        ge=0,
        description="gamlp: hops of the training labels it reads; 0: none; null: the store's, or 9.",
    )
    rlu_epochs: tuple[PositiveInt, ...] = Field(
        default=(),
        description="gamlp: epochs of each further round, which also learns from reliable predictions.",
    )
    rlu_threshold: Rate = Field(
        default=0.85, description="gamlp: the probability above which a node is reliable."
    )
    rlu_temperature: float = Field(
        default=1, gt=0, description="gamlp: divides the logits of the round before."
    )
    rlu_weight: float = Field(
        default=0.1, ge=0, description="gamlp: weight of the reliable nodes in the loss."
    )

    extra_stores: tuple[str, ...] = Field(
        default=(),
        description="sign, nafs, lightgbm: more stores of the same rows, made with another r, say.",
    )
    arrays: tuple[str, ...] = Field(
        default=(), description="In a store made elsewhere: the names of the hop arrays, hop 0 first."
    )
    hop_axis: int | None = Field(
        default=None,
        ge=0,
        le=2,
        description="In a three-dimensional array made elsewhere: the axis of the hops.",
    )

    @field_validator("extra_stores", "arrays", "series", mode="before")
    @classmethod
    def _names_as_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            return (value,)
        return tuple(map(str, value)) if isinstance(value, list | tuple) else value
