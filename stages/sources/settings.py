"""The `source` settings."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Column = int | str


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class FileSettings(Section):
    """A path, or a mapping with `path` and what the file cannot say for itself."""

    path: Path = Field(description="The file, or a glob of its parts.")
    key: str | None = Field(None, description="The array to read from an .npz file or a Zarr group.")
    shape: tuple[int, ...] | None = Field(None, description="Shape of a headerless array.")
    dtype: str | None = Field(None, description="Type of a headerless array, such as float16.")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | Path) else value


class SplitFiles(Section):
    train: FileSettings = Field(description="Training nodes.")
    valid: FileSettings = Field(description="Validation nodes.")
    test: FileSettings | None = Field(None, description="Test nodes.")


class SourceSettings(Section):
    dataset: str | None = Field(None, description="A named data set, such as cora or ogbn-papers100M.")
    root: Path = Field(Path("data"), description="Where a named data set is found, or else downloaded.")
    url: str | None = Field(None, description="A mirror of the named data set.")
    fold: int = Field(0, ge=0, description="Which split to use, where a named data set has several.")
    edges: FileSettings | None = Field(None, description="Your edges.")
    features: FileSettings | None = Field(None, description="Your features; may replace a named data set's.")
    labels: FileSettings | None = Field(
        None, description="Your labels. Without any, a run ends with the hops."
    )
    splits: SplitFiles | None = Field(
        None, description="Your splits. Without any: seeded, stratified 60/20/20 of the labelled nodes."
    )
    seed: int = Field(0, ge=0, description="Seed of the default splits.")
