"""The settings of each kind of file that `source` can name."""

import re
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from hopstream.stages.dataset import MAX_WIDTH
from hopstream.stages.timeline import NUMBER, span_of

Column = int | str  # a position or a name
DateOrder = Literal["day_first", "month_first"]
_SPLITS = ("train", "valid", "test")


def optional(description: str, **bounds: Any) -> Any:
    return Field(default=None, description=description, **bounds)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TextFormat(Section):
    """How a text table is written. What is left unset is worked out from its first rows."""

    delimiter: str | None = optional("Separator of a text table: one character, tab or space.")
    header: bool | None = optional("Whether the first row of a text table names its columns.")
    skip: int | None = optional("Lines to skip above the header or first row.", ge=0)
    decimal: Literal[".", ","] | None = optional("Decimal mark of a text table.")
    encoding: str | None = optional("Encoding of a text file that is not UTF-8.")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        if isinstance(value, TextFormat):
            return value.model_dump(exclude_unset=True)
        return {"path": value} if isinstance(value, str | Path) else value


class FileSettings(TextFormat):
    """A path, or a mapping with `path` and what the file cannot say for itself."""

    path: Path = Field(description="The file, or a glob of its parts.")
    key: str | None = optional("The array to read from an .npz, .mat or .safetensors file or a Zarr group.")
    shape: tuple[int, ...] | None = optional("Shape of a headerless array.")
    dtype: str | None = optional("Type of a headerless array, such as float16.")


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

    source: Column | None = optional("Column of the edges' sources, by name or position.")
    target: Column | None = optional("Column of the edges' targets, or `none` for events of one node.")
    time: Column | None = optional(
        "Column of when each edge came to be, or `none`. By default, the only column of dates."
    )
    columns: tuple[Column, ...] | None = optional(
        "The dated edges' own columns. By default, all numbers and categories, but no ids."
    )
    dates: DateOrder | None = optional("How to read a date such as 01/02/2024.")
    weight: Column | None = optional("Column of the weights, or `none` to ignore them.")
    weight_file: Path | None = optional("An .npy of one weight for each edge of an array.")
    first_id: int | None = optional(
        "The id of row 0 of the files that have no ids: 1 if ids count from 1.", ge=0
    )
    shared_ids: bool | None = optional("Whether the same id in both columns is the same node.")
    source_type: str | None = optional("The [type](typed-graphs.md) of the edges' sources.")
    target_type: str | None = optional("The type of the edges' targets.")
    type: Column | None = optional("A column whose values split the file into relations.")

    @property
    def has_targets(self) -> bool:
        return self.target != "none"


class FeatureFile(GraphFile):
    _setting = "source.features"

    id: Column | None = optional("Column of the node ids, or `row` if row i is node i.")
    id_file: Path | None = optional("A list of the node id of each row of an array.")
    time: Column | None = optional("Column of when each node came to be.")
    column: Column | None = optional("A column that holds each node's features as a list.")
    columns: tuple[Column, ...] | None = optional("The columns to use, in this order.")
    exclude: tuple[Column, ...] = Field(default=(), description="Columns to leave out.")
    standardize: bool = Field(default=False, description="Scale every column to mean 0 and variance 1.")
    vectorize: bool | None = optional(
        "Whether to [encode](your-graph.md#encoded-columns) the columns. "
        "By default, only if some cell of a table is no number."
    )
    kinds: dict[str, str] = Field(
        default={}, description="How to encode these columns: number, category, tags, date, text or skip."
    )
    text_model: str | None = optional("A sentence-transformers model, by name or folder, to encode text.")
    dates: DateOrder | None = optional("How to read a date such as 01/02/2024.")
    text: Literal["error", "drop"] = Field(
        default="error", description="With `drop`, columns of text are left out."
    )
    empty: Literal["error", "zero", "mean"] = Field(
        default="error", description="What to put in empty cells, if the columns are not encoded."
    )
    reduce: int | None = optional("Keep this many principal components of the columns.", ge=1, le=MAX_WIDTH)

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
    id: Column | None = optional("Column of the node ids, or `row` if row i is node i.")
    column: Column | None = optional("Column of the values.")


class LabelFile(NodeFile):
    path: Path | None = optional("The file, or a glob of its parts.")  # type: ignore[assignment]
    columns: tuple[Column, ...] | None = optional(
        "Columns of 0 and 1 for several tasks, or of several amounts."
    )
    kind: Literal["auto", "class", "multilabel", "number", "links"] = Field(
        default="auto", description="One class a node, several labels a node, amounts, or the edges to come."
    )
    separator: str | None = optional("Between several labels in a cell.", min_length=1)
    unknown: tuple[int | str, ...] | None = optional("Values that mean unlabelled, as an empty cell does.")
    time: int | float | str | None = optional(
        "Column of the date as of which each label is predicted, or one date for all."
    )
    ahead: float | str | None = optional(
        "The span that a label covers: `28d`, `13w`, or a number. Without a file, the edges give the labels."
    )
    of: Column = Field(
        default="any", description="The label of the edges ahead: `any`, `none`, `count`, or a column to sum."
    )
    relation: str | None = optional("The relation whose edges give the labels, if there are several.")
    dates: DateOrder | None = optional("How to read a date such as 01/02/2024.")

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

    train: NodeFile | None = optional("Training nodes: ids, or a mask.")
    valid: NodeFile | None = optional("Validation nodes.")
    test: NodeFile | None = optional("Test nodes.")
    path: Path | None = optional("Instead: one file that gives every node's split.")
    id: Column | None = optional("Its column of node ids, or `row` if row i is node i.")
    column: Column | None = optional("Its column of train, valid and test, or of dates.")
    valid_from: datetime | float | None = optional(
        "Split by date: the first date of validation. Dated labels need no file for it."
    )
    test_from: datetime | float | None = optional("The first date of the test.")
    dates: DateOrder | None = optional("How to read a date such as 01/02/2024.")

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
