"""The `graph` and `propagate` settings."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hopstream.stages.file_settings import Section
from hopstream.storage.schema import DEFAULT_SERIES

MAX_HOPS = 1000
Sigma = Annotated[float, Field(ge=1e-15, le=1e15)]


class GraphSettings(Section):
    direction: Literal["both", "in", "out"] = Field(
        default="both",
        description="`in`: a target gathers from its sources; `out`: the reverse; `both`: either way.",
    )
    self_loops: Literal["one", "none", "keep"] = Field(
        default="one", description="Exactly one self loop of weight 1 on every node, none, or those listed."
    )
    repeats: Literal["drop", "sum"] = Field(
        default="drop", description="A pair listed again keeps its largest weight (`drop`) or their `sum`."
    )


class HopSettings(Section):
    """What the default series and a named one have in common."""

    method: str
    hops: int = Field(default=3, ge=0, le=MAX_HOPS, description="Hops of propagation, K.")
    r: float = Field(default=0.5, ge=0, le=1, description="An edge into i from j weighs d_i^(r−1) d_j^(−r).")
    sigma: Literal["auto"] | Sigma = Field(
        default="auto",
        description="Width of NPA's local attention; `auto` derives it from a sample of edges.",
    )
    temperature: float = Field(
        default=10.0, gt=0, description="T of NPA's global attention; 1 is no temperature."
    )
    local_attention: bool = Field(default=True, description="NPA weighs each neighbour by its similarity.")
    global_attention: bool = Field(
        default=True, description="NPA gates each node's new value against its old one."
    )
    similarity: Literal["rbf", "cosine"] = Field(
        default="rbf", description="Of local attention: exp(−distance / 2σ²), or the cosine clipped at 0."
    )
    renormalize: bool = Field(
        default=False, description="NPA divides each row's attention weights by their sum."
    )
    residual: float | None = Field(
        default=None, gt=0, description="λ: NPA uses m + λ m̂ in place of the gate."
    )
    normalize: Literal["none", "l1", "l2"] = Field(
        default="none", description="Scale each input row to norm 1."
    )
    dtype: Literal["float32", "float16"] = Field(
        default="float32", description="Of stored hops. Sums are never narrower than float32."
    )


class SeriesSettings(HopSettings, GraphSettings):
    method: Literal["npa", "plain", "sample"] = Field(
        default="npa", description="`sample`: hop k is 8 neighbours' rows of plain hop k − 1, side by side."
    )
    of: Literal["features", "labels", "degrees"] = Field(
        default="features", description="What is propagated. Labels are the training split's, masked."
    )
    stored_hops: tuple[Annotated[int, Field(ge=0)], ...] | None = Field(
        default=None, min_length=1, description="The hops that go into the store; null: all."
    )
    components: int | None = Field(
        default=None,
        ge=1,
        le=4096,
        description="Of features: scale them, and reduce more than 64 columns to this many components. "
        "Of labels: let many classes share this many columns.",
    )
    folds: int | None = Field(
        default=None,
        ge=1,
        le=32,
        description="Of labels: a training node reads the other folds; null: 4 to 8, by the classes.",
    )
    sampled_columns: int = Field(default=32, ge=1, description="The most columns of each sampled neighbour.")

    @property
    def sampled(self) -> bool:
        return self.method == "sample"

    @property
    def depth(self) -> int:
        """The passes over the graph that its last stored hop takes. Sampling neighbours saves one."""
        return max(self.stored_hops or [self.hops]) - self.sampled

    @model_validator(mode="after")
    def _suits_what_is_propagated(self) -> Self:
        if self.of != "features" and self.method == "npa" and "method" in self.model_fields_set:
            raise ValueError(f"NPA compares features, so for {self.of} set method to plain or sample")
        if self.components and self.of == "degrees":
            raise ValueError("components is for a series of features or labels, so leave it out")
        if self.folds and self.of != "labels":
            raise ValueError("folds is for a series of labels, so leave it out")
        return self


class PropagateSettings(HopSettings):
    method: Literal["npa", "plain"] = Field(
        default="npa", description="Non-parametric attention, or powers of Â."
    )
    keep: Literal["all", "splits"] | Path = Field(
        default="all",
        union_mode="left_to_right",
        description="Rows in the result: `all`, `splits` or a file of ids.",
    )
    label_hops: int | None = Field(
        default=None,
        ge=0,
        le=MAX_HOPS,
        description="Hops of propagated training labels; null: what the model needs.",
    )
    like: Path | None = Field(
        default=None,
        description="A workdir whose σ, scaling and way of propagating are reused for this graph.",
    )
    series: dict[str, SeriesSettings] = Field(
        default={}, description="More [series](series.md) by name, beside the default one."
    )

    paths: tuple[Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_HOPS)], ...] | None = Field(
        default=None, description="[Paths](typed-graphs.md#paths) as lists of relations; null: the shortest."
    )
    max_paths: int = Field(default=12, ge=0, le=1000, description="The most paths that are chosen for you.")
    label_paths: bool = Field(default=True, description="Whether the training labels also go along paths.")

    @field_validator("series", mode="before")
    @classmethod
    def _is_well_named(cls, series: Any) -> Any:
        for name in series or ():
            if name == DEFAULT_SERIES or not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
                raise ValueError(
                    f"a series cannot be called {name[:80]!r}. Use up to 64 lower-case letters, digits, "
                    f"- and _, and not `{DEFAULT_SERIES}`"
                )
        return {name: given for name, given in (series or {}).items() if given is not None}
