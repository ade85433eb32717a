"""All settings of a job. Each layer declares its own section."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, field_validator

from hopstream.stages.file_settings import Section
from hopstream.stages.settings import MAX_HOPS, GraphSettings, PropagateSettings
from hopstream.stages.source_settings import SourceSettings
from hopstream.training.models import MODELS
from hopstream.training.settings import LIGHTEST_MODEL, TrainSettings
from hopstream.training.tasks.metrics import METRICS

Size = Annotated[ByteSize, Field(gt=0)]


class ResourceSettings(Section):
    memory: Literal["auto"] | Size = Field(
        default="auto",
        description="Peak resident memory, such as 8GiB; `auto` leaves headroom, in a container too.",
    )
    threads: Literal["auto"] | Annotated[int, Field(ge=1, le=4096)] = Field(
        default="auto", description="Threads that compute; `auto`: the cores that this process may use."
    )
    device: str = Field(default="auto", description="`auto`, `cpu`, `cuda` or `cuda:N`.")
    device_memory: Literal["auto"] | Size = Field(
        default="auto", description="GPU memory to use, such as 22GiB."
    )
    scheduler: str | None = Field(
        default=None, description="Address of a Dask scheduler whose workers compute the hops."
    )

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
            raise ValueError("'auto', 'cpu', 'cuda' or 'cuda:N'")
        return name


class TuneSettings(Section):
    trials: int = Field(
        default=50, ge=1, description="Trials in all; a larger number goes on with the same search."
    )
    seed: int = Field(default=0, ge=0, description="Seed of the search.")
    search: tuple[Literal["sigma", "temperature", "hops", "head", "method", "model"], ...] = Field(
        default=("sigma", "temperature", "hops", "head"),
        description="What is searched. The rest stays as given.",
    )
    max_hops: int = Field(default=10, ge=1, le=MAX_HOPS, description="The deepest propagation that is tried.")


# The names that a setting accepts, where a registry holds them.
REGISTRIES: dict[str, Mapping[str, Any]] = {"train.model": MODELS, "train.metric": METRICS}


class Settings(Section):
    workdir: Path = Field(description="Folder of the results; by default runs/NAME.")
    source: SourceSettings = SourceSettings()
    graph: GraphSettings = GraphSettings()
    propagate: PropagateSettings = PropagateSettings()
    train: TrainSettings = TrainSettings()
    tune: TuneSettings = TuneSettings()
    resources: ResourceSettings = ResourceSettings()

    def with_model(self, model: str) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update={"model": model})})

    def light_by_default(self) -> Self:
        return self if "model" in self.train.model_fields_set else self.with_model(LIGHTEST_MODEL)

    def for_run(self, until: str) -> Self:
        """A run that trains nothing makes none of the default model's series."""
        return self if until == "train" and self.source.labelled else self.light_by_default()
