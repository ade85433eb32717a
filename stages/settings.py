"""The `graph` and `propagate` settings."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from hopstream.stages.source_settings import Section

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


class PropagateSettings(Section):
    method: Literal["npa", "plain"] = Field(
        default="npa", description="Non-parametric attention, or powers of Â."
    )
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
