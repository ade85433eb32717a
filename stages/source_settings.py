"""The `source` settings."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from hopstream.stages.dataset import MAX_WIDTH
from hopstream.stages.timeline import NUMBER, span_of

Column = int | str  # a position or a name
DateOrder = Literal["day_first", "month_first"]
_SPLITS = ("train", "valid", "test")


def _optional(description: str) -> Any:
    return Field(default=None, description=description)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TextFormat(Section):
    """How a text table is written. What is left unset is worked out from its first rows."""

    delimiter: str | None = _optional("Separator of a text table: one character, tab or space.")
    header: bool | None = _optional("Whether the first row of a text table names its columns.")
    skip: int | None = Field(default=None, ge=0, description="Lines to skip above the header or first row.")
    decimal: Literal[".", ","] | None = _optional("Decimal mark of a text table.")
    encoding: str | None = _optional("Encoding of a text file that is not UTF-8.")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        if isinstance(value, TextFormat):
            return value.model_dump(exclude_unset=True)
        return {"path": value} if isinstance(value, str | Path) else value


class FileSettings(TextFormat):
    """A path, or a mapping with `path` and what the file cannot say for itself."""

    path: Path = Field(description="The file, or a glob of its parts.")
    key: str | None = _optional("The array to read from an .npz, .mat or .safetensors file or a Zarr group.")
    shape: tuple[int, ...] | None = _optional("Shape of a headerless array.")
    dtype: str | None = _optional("Type of a headerless array, such as float16.")


class GraphFile(FileSettings):
    """A file of edges or features, which knows its dotted key, since a typed graph has several."""

    _setting: str

    @property
    def setting(self) -> str:
        return self._setting

    def given_as(self, setting: str) -> Self:
        file = self.model_copy()
        file._setting = setting
        return file


class EdgeFile(GraphFile):
    _setting = "source.edges"

    source: Column | None = _optional("Column of the edges' sources, by name or position.")
    target: Column | None = _optional("Column of the edges' targets, or `none` for events of one node.")
    time: Column | None = _optional(
        "Column of when each edge came to be, or `none`. By default, the only column of dates."
    )
    columns: tuple[Column, ...] | None = _optional(
        "The dated edges' own columns. By default, all numbers and categories, but no ids."
    )
    dates: DateOrder | None = _optional("How to read a date such as 01/02/2024.")
    weight: Column | None = _optional("Column of the weights, or `none` to ignore them.")
    weight_file: Path | None = _optional("An .npy of one weight for each edge of an array.")
    first_id: int | None = Field(
        default=None,
        ge=0,
        description="The id of row 0 of the files that have no ids: 1 if ids count from 1.",
    )
    shared_ids: bool | None = _optional("Whether the same id in both columns is the same node.")
    source_type: str | None = _optional("The [type](typed-graphs.md) of the edges' sources.")
    target_type: str | None = _optional("The type of the edges' targets.")
    type: Column | None = _optional("A column whose values split the file into relations.")

    @property
    def has_targets(self) -> bool:
        return self.target != "none"


class FeatureFile(GraphFile):
    _setting = "source.features"

    id: Column | None = _optional("Column of the node ids, or `row` if row i is node i.")
    id_file: Path | None = _optional("A list of the node id of each row of an array.")
    time: Column | None = _optional("Column of when each node came to be.")
    column: Column | None = _optional("A column that holds each node's features as a list.")
    columns: tuple[Column, ...] | None = _optional("The columns to use, in this order.")
    exclude: tuple[Column, ...] = Field(default=(), description="Columns to leave out.")
    standardize: bool = Field(default=False, description="Scale every column to mean 0 and variance 1.")
    vectorize: bool | None = _optional(
        "Whether to [encode](your-graph.md#encoded-columns) the columns. "
        "By default, only if some cell of a table is no number."
    )
    kinds: dict[str, str] = Field(
        default={}, description="How to encode these columns: number, category, tags, date, text or skip."
    )
    text_model: str | None = _optional("A sentence-transformers model, by name or folder, to encode text.")
    dates: DateOrder | None = _optional("How to read a date such as 01/02/2024.")
    text: Literal["error", "drop"] = Field(
        default="error", description="With `drop`, columns of text are left out."
    )
    empty: Literal["error", "zero", "mean"] = Field(
        default="error", description="What to put in empty cells, if the columns are not encoded."
    )
    reduce: int | None = Field(
        default=None, ge=1, le=MAX_WIDTH, description="Keep this many principal components of the columns."
    )

    @property
    def is_dated(self) -> bool:
        return self.time not in (None, "none")

    @property
    def encodes(self) -> bool | None:
        """Whether a table is encoded, or None if its cells decide."""
        if self.vectorize is not None:
            return self.vectorize
        if self.kinds or self.text_model:
            return True
        return False if self.text == "drop" else None


class NodeFile(FileSettings):
    id: Column | None = _optional("Column of the node ids, or `row` if row i is node i.")
    column: Column | None = _optional("Column of the values.")


class LabelFile(NodeFile):
    path: Path | None = _optional("The file, or a glob of its parts.")  # type: ignore[assignment]
    columns: tuple[Column, ...] | None = _optional(
        "Columns of 0 and 1 for several tasks, or of several amounts."
    )
    kind: Literal["auto", "class", "multilabel", "number", "links"] = Field(
        default="auto", description="One class a node, several labels a node, amounts, or the edges to come."
    )
    separator: str | None = Field(default=None, min_length=1, description="Between several labels in a cell.")
    unknown: tuple[int | str, ...] | None = _optional("Values that mean unlabelled, as an empty cell does.")
    time: int | float | str | None = _optional(
        "Column of the date as of which each label is predicted, or one date for all."
    )
    ahead: float | str | None = _optional(
        "The span that a label covers: `28d`, `13w`, or a number. Without a file, the edges give the labels."
    )
    of: Column = Field(
        default="any", description="The label of the edges ahead: `any`, `none`, `count`, or a column to sum."
    )
    relation: str | None = _optional("The relation whose edges give the labels, if there are several.")
    dates: DateOrder | None = _optional("How to read a date such as 01/02/2024.")

    @field_validator("time", mode="before")
    @classmethod
    def _spelled_date(cls, value: Any) -> Any:
        return value.isoformat() if isinstance(value, date) else value

    @field_validator("ahead", mode="before")
    @classmethod
    def _span(cls, value: Any) -> Any:
        if value is None:
            return None
        length, has_unit = span_of(value)
        return (value if isinstance(value, str) else f"{length:.0f}s") if has_unit else length

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        is_links = self.kind == "links"
        if is_links and (self.path or self.time is not None or self.of != "any"):
            raise ValueError("links are learnt from the edges, so leave out `path`, `time` and `of`")
        if not (self.path or is_links or self.ahead):
            raise ValueError("give a `path`, or a span `ahead` in which the edges give the labels")
        if self.path and (self.of != "any" or self.relation or (self.ahead and self.time is None)):
            raise ValueError("`ahead`, `of` and `relation` make labels from the edges, so leave out `path`")
        if not self.path and self.time is not None:
            raise ValueError("`time` dates a file of labels. Choose the cuts with source.splits.valid_from")
        if not (self.path or is_links) and self.kind not in ("auto", "number" if self.sums else "class"):
            raise ValueError("`of` decides what kind the labels are, so leave out `kind`")
        return self

    @property
    def has_amounts(self) -> bool:
        return self.kind == "number" or self.sums

    @property
    def sums(self) -> bool:
        """Whether the labels that `ahead` makes are amounts."""
        return self.of not in ("any", "none")


class SplitFiles(TextFormat):
    """A file for each split, or one `path` that holds them all."""

    train: NodeFile | None = _optional("Training nodes: ids, or a mask.")
    valid: NodeFile | None = _optional("Validation nodes.")
    test: NodeFile | None = _optional("Test nodes.")
    path: Path | None = _optional("Instead: one file that gives every node's split.")
    id: Column | None = _optional("Its column of node ids, or `row` if row i is node i.")
    column: Column | None = _optional("Its column of train, valid and test, or of dates.")
    valid_from: datetime | float | None = _optional(
        "Split by date: the first date of validation. Dated labels need no file for it."
    )
    test_from: datetime | float | None = _optional("The first date of the test.")
    dates: DateOrder | None = _optional("How to read a date such as 01/02/2024.")

    @field_validator("valid_from", "test_from", mode="before")
    @classmethod
    def _iso_date(cls, value: Any, given: ValidationInfo) -> datetime | float | None:
        """pydantic would take 2024 for seconds since 1970. Only the edges' times may be numbers."""
        if not given.data.get("path") and re.fullmatch(NUMBER, str(value)):
            return float(value)
        try:
            moment = None if value is None else datetime.fromisoformat(str(value))
        except ValueError:
            raise ValueError("a date such as 2024-01-31, or 2024-01-31T09:30+01:00") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC) if moment else None

    @model_validator(mode="after")
    def _dates_in_order(self) -> Self:
        first, second = cast(tuple[Any, Any], (self.valid_from, self.test_from))
        if second is not None and not (type(first) is type(second) and first < second):
            raise ValueError("give a `valid_from` that is before `test_from`")
        return self

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        apart = self.train and self.valid and not self.model_dump(exclude_none=True).keys() - _SPLITS
        together = (self.path or self.valid_from is not None) and not (self.train or self.valid or self.test)
        if not (apart or together):
            raise ValueError("give either `train`, `valid` and perhaps `test`, or one `path` for them all")
        return self

    def separate(self) -> dict[str, NodeFile]:
        return {name: file for name in _SPLITS if (file := getattr(self, name))}

    def combined(self) -> NodeFile | None:
        return NodeFile(**self.model_dump(include=set(NodeFile.model_fields))) if self.path else None


class NodeType(Section):
    features: FeatureFile | None = _optional("The features of this type's nodes.")
    ids: NodeFile | None = _optional(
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
    dataset: str | None = _optional("A named data set, such as cora or ogbn-papers100M.")
    root: Path = Field(
        default=Path("data"), description="Where a named data set is found, or else downloaded."
    )
    url: str | None = _optional("A mirror of the named data set.")
    fold: int = Field(
        default=0, ge=0, description="Which split to use, where a data set or file has several."
    )
    edges: EdgeFile | None = _optional("Your edges.")
    features: FeatureFile | None = _optional("Your features; may replace a named data set's.")
    nodes: dict[str, NodeType] = Field(
        default={}, description="Types of node by name. One that is not listed has no features."
    )
    relations: dict[str, EdgeFile] = Field(
        default={}, description="Types of edge by name. Each takes what `edges` takes."
    )
    labelled_type: str | None = _optional(
        "The type whose ids the labels, splits and predictions use. If edges give the labels: their sources'."
    )
    share_columns: bool = Field(
        default=True, description="Whether many types with features may share the merged graph's columns."
    )
    random_features: int | None = Field(
        default=None,
        ge=0,
        le=MAX_WIDTH,
        description="Width of seeded random features, for a graph that has none; 0: one column of ones.",
    )
    labels: LabelFile | None = _optional("Your labels. Without any, a run ends with the hops.")
    splits: SplitFiles | None = _optional(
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
