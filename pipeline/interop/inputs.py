"""The `edges`, `features` and `labels` of `fit` and a `Model`, as `source` settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hopstream.stages.file_settings import LabelFile
from hopstream.storage.errors import InputError
from hopstream.storage.schema import NODE_IDS

SAMPLED_EDGES = 1000


def source_with(source: Any, edges: Any, features: Any, labels: Any) -> Any:
    """The `source` settings with those three among them. `edges` may also be a PyG `Data`."""
    if hasattr(edges, "edge_stores"):
        source, edges = edges, None
    if isinstance(labels, Mapping) and _is_by_id(labels):
        labels = pd.Series(labels).convert_dtypes().rename_axis(NODE_IDS)
    is_list_of_rows = isinstance(labels, list) and isinstance(features, pd.DataFrame)
    if is_list_of_rows and len(labels) == len(features) and all(map(pd.api.types.is_scalar, labels)):
        labels = pd.Series(labels).array  # so that NaN stays unknown among texts, and a text is no path
    given = {"edges": edges, "features": features, "labels": labels}
    if not (given := {key: value for key, value in given.items() if value is not None}):
        return source
    if not isinstance(source, Mapping | None):
        raise InputError("A PyG graph brings its own edges, features and labels. Give it alone.")
    source = dict(source or {})
    source |= {key: _as_mapping(source.get(key)) | _as_mapping(value) for key, value in given.items()}
    edges, table = _as_mapping(source.get("edges")).get("path"), _as_mapping(source.get("features"))
    if labels is not None and "path" in source["labels"]:
        path = source["labels"].pop("path")
        source["labels"] = _labels_file(path, table, edges) | source["labels"]
    if features is not None and "path" in table:
        source["features"] = _as_file(table, edges)
    return source


def _is_by_id(labels: Mapping[Any, Any]) -> bool:
    """Rather than settings, which are few and named by text."""
    return len(labels) > len(LabelFile.model_fields) or not all(isinstance(key, str) for key in labels)


def _are_files(values: Any) -> bool:
    return all(
        hasattr(each, "columns") or (isinstance(each, str | os.PathLike) and Path(each).suffix)
        for each in values
    )


def _as_array(value: Any) -> Any:
    """A list of values as an array, and anything else as it is."""
    return np.asarray(value) if isinstance(value, list | tuple) and not _are_files(value) else value


def _as_mapping(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    return {} if value is None else {"path": _as_array(value)}


def _labels_file(labels: Any, table: dict[str, Any], edges: Any) -> dict[str, Any]:
    """Labels that name a column of the features' `table`, or follow its rows, become a column of that."""
    features, ids = table.get("path"), {"id": table["id"]} if "id" in table else {}
    if isinstance(labels, str) and _is_column(labels, features):
        return _as_file({"path": features, "column": labels} | ids, edges)
    if isinstance(features, pd.DataFrame) and _has_one_column(labels):
        labels = _on_rows_of(features, labels)
    if not isinstance(labels, pd.Series):
        return {"path": labels}
    name = "label" if labels.name is None else str(labels.name)
    if labels.index.name is not None:
        return {"path": labels.to_frame(name), "id": str(labels.index.name), "column": name}
    if not isinstance(features, pd.DataFrame):
        return {"path": labels}
    if any(np.array_equal(labels.index, column) for _, column in features.select_dtypes("integer").items()):
        labels = labels.set_axis(features.index)  # its index held ids, which may look like row numbers
    if not labels.index.isin(features.index).all():
        return {"path": labels.to_frame(name), "column": name}
    if not (labels.index.equals(features.index) or (labels.index.is_unique and features.index.is_unique)):
        raise InputError(
            "The index of labels or of features has repeats, so their rows cannot be matched. Index both "
            "by the ids, or give the labels as a column of features."
        )
    # The index may only count the rows of a frame that has its ids in a column.
    with_labels = features.assign(**{name: labels.convert_dtypes()})
    return _as_file({"path": with_labels, "column": name} | ids, edges)


def _is_column(name: str, features: Any) -> bool:
    """Rather than a path. A mistyped column is one too, so that the refusal lists the columns."""
    if isinstance(features, pd.DataFrame) and name in features.columns:
        return True
    if re.search(r"[./*]", name) or Path(name).exists():
        return False
    if features is None:
        raise InputError(
            f"labels is {name!r}, which is no file, and there are no features to have such a column. To "
            'suggest edges, give labels={"kind": "links"}; to forecast, labels={"ahead": "28d"}.'
        )
    return True


def _has_one_column(labels: Any) -> bool:
    if isinstance(labels, pd.DataFrame):
        return labels.shape[1] == 1 and labels.index.name is None
    return not isinstance(labels, pd.Series) and getattr(labels, "ndim", 0) == 1


def _on_rows_of(features: pd.DataFrame, labels: Any) -> Any:
    if isinstance(labels, pd.DataFrame):
        return labels.iloc[:, 0] if labels.index.equals(features.index) else labels
    if len(labels) != len(features):
        raise InputError(
            f"There are {len(labels):,} labels for {len(features):,} rows of features. Give one for each "
            "row, with None where it is unknown; or give a Series that is indexed by id."
        )
    return pd.Series(labels, features.index)


def _as_file(table: dict[str, Any], edges: Any) -> dict[str, Any]:
    """The settings of a table of nodes, with its frame as the readers can take it."""
    frame = table["path"].to_frame() if isinstance(table["path"], pd.Series) else table["path"]
    if "id" not in table and _index_counts_rows(frame, edges):
        frame = frame.reset_index(drop=True)
    return table | {"path": frame}


def _index_counts_rows(frame: Any, edges: Any) -> bool:
    """Sorting or filtering a frame leaves an index that looks like ids. The edges tell which they are."""
    if not (isinstance(frame, pd.DataFrame) and isinstance(edges, pd.DataFrame)) or frame.empty:
        return False

    def are_ids(values: Any) -> bool:
        ends = (column.isin(values).all() for _, column in edges.head(SAMPLED_EDGES).items())
        return sum(ends) >= 2 and values.is_unique

    index = frame.index
    may_count = index.name is None and index.dtype.kind == "i" and not index.equals(pd.RangeIndex(len(index)))
    return may_count and not are_ids(index) and are_ids(frame.iloc[:, 0])
