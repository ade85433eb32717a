"""The `source` settings."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hopstream.stages.dataset import MAX_WIDTH
from hopstream.stages.file_settings import (
    EdgeFile,
    FeatureFile,
    GraphFile,
    LabelFile,
    NodeFile,
    Section,
    SplitFiles,
    optional,
)


class NodeType(Section):
    features: FeatureFile | None = optional("The features of this type's nodes.")
    ids: NodeFile | None = optional(
        "For a type without features: a list of ids, to add nodes that have no edges."
    )

    @model_validator(mode="after")
    def _one_list_of_nodes(self) -> Self:
        if self.features and self.ids:
            raise ValueError("the features already list the nodes, so leave `ids` out")
        return self

    def with_features(self, change: Callable[[FeatureFile], GraphFile]) -> Self:
        return self.model_copy(update={"features": change(self.features)}) if self.features else self


class SourceSettings(Section):
    dataset: str | None = optional("A named data set, such as cora or ogbn-papers100M.")
    root: Path = Field(
        default=Path("data"), description="Where a named data set is found, or else downloaded."
    )
    url: str | None = optional("A mirror of the named data set.")
    fold: int = Field(
        default=0, ge=0, description="Which split to use, where a data set or file has several."
    )
    edges: EdgeFile | None = optional("Your edges.")
    features: FeatureFile | None = optional("Your features; may replace a named data set's.")
    nodes: dict[str, NodeType] = Field(
        default={}, description="Types of node by name. One that is not listed has no features."
    )
    relations: dict[str, EdgeFile] = Field(
        default={}, description="Types of edge by name. Each takes what `edges` takes."
    )
    labelled_type: str | None = optional(
        "The type whose ids the labels, splits and predictions use. If edges give the labels: their sources'."
    )
    share_columns: bool = Field(
        default=True, description="Whether many types with features may share the merged graph's columns."
    )
    random_features: int | None = optional(
        "Width of seeded random features, for a graph that has none; 0: one column of ones.",
        ge=0,
        le=MAX_WIDTH,
    )
    labels: LabelFile | None = optional("Your labels. Without any, a run ends with the hops.")
    splits: SplitFiles | None = optional(
        "Your splits. Without any: seeded, stratified 60/20/20 of the labelled nodes."
    )
    ids: Literal["auto", "text"] = Field(
        default="auto", description="With auto, ids are integers if all of them are; with text, never."
    )
    missing_nodes: Literal["error", "drop", "zeros"] = Field(
        default="error",
        description="What to do with edges, labels and splits that name a node without features.",
    )
    seed: int = Field(default=0, ge=0, description="Seed of the default splits and of random features.")

    @field_validator("nodes", "relations", mode="before")
    @classmethod
    def _without_nulls(cls, named: Any) -> Any:
        return {name: given for name, given in (named or {}).items() if given is not None}

    @field_validator("relations")
    @classmethod
    def _keyed_relations(cls, relations: dict[str, EdgeFile]) -> dict[str, EdgeFile]:
        return {name: file.given_as(f"source.relations.{name}") for name, file in relations.items()}

    @field_validator("nodes")
    @classmethod
    def _keyed_features(cls, nodes: dict[str, NodeType]) -> dict[str, NodeType]:
        return {
            name: own.with_features(partial(FeatureFile.given_as, setting=f"source.nodes.{name}.features"))
            for name, own in nodes.items()
        }

    @model_validator(mode="after")
    def _labelled_sources(self) -> Self:
        """Where the edges give the labels, their sources are labelled. New data must find that set."""
        if self.labels and not (self.labels.path or self.labelled_type):
            files = [self.edges] if self.edges else list(self.relations.values())
            named = self.relations.get((self.labels.relation or "").partition(":")[0])
            if (file := named or (files[0] if len(files) == 1 else None)) and file.source_type:
                vars(self)["labelled_type"] = file.source_type  # the model is frozen
                self.model_fields_set.add("labelled_type")
        return self

    def with_files(self, change: Callable[[Any], GraphFile]) -> Self:
        """With `change` applied to every file of edges and of features."""
        changed = {
            "edges": self.edges and change(self.edges),
            "features": self.features and change(self.features),
            "relations": {name: change(file) for name, file in self.relations.items()},
            "nodes": {name: own.with_features(change) for name, own in self.nodes.items()},
        }
        return self.model_copy(update={key: value for key, value in changed.items() if value})

    @property
    def text_ids(self) -> bool:
        return self.ids == "text"

    @property
    def is_typed(self) -> bool:
        """Whether the user's files name types."""
        edges = self.edges
        has_types = edges and (edges.source_type or edges.target_type or edges.type is not None)
        return bool(has_types or self.nodes or self.relations or self.labelled_type)

    @property
    def feature_files(self) -> list[FeatureFile]:
        return list(filter(None, (self.features, *(each.features for each in self.nodes.values()))))

    @property
    def has_features(self) -> bool:
        return bool(self.feature_files)

    @property
    def labelled(self) -> bool:
        return bool(self.labels or self.dataset)

    @property
    def label_file(self) -> LabelFile | None:
        return self.labels if self.labels and self.labels.path else None

    @property
    def predicts_links(self) -> bool:
        return bool(self.labels and self.labels.kind == "links")

    @property
    def has_dated_labels(self) -> bool:
        """Whether the examples are nodes at dates."""
        labels = self.labels
        return bool(labels and not self.predicts_links and (labels.ahead or labels.time is not None))
