"""A name for each stored column, from the user's column that it came from."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from hopstream.storage.node_types import TYPE_FEATURES, TypeSchema
from hopstream.storage.schema import DEFAULT_SERIES, PROJECTION, StoreSchema


def column_names(description: Mapping[str, Any], width: int) -> list[str]:
    """Distinct names for the `width` columns of a data set's features. A type's begin with its own name."""
    if not (types := TypeSchema.of(description)):
        return _distinct(_own_names(description, width))
    owners: list[list[str]] = [[] for _ in range(width)]
    for node_type, columns in types.columns.items():
        for column, name in zip(columns, _names_of_type(description, node_type, len(columns)), strict=True):
            owners[column].append(name)
    return _distinct(["|".join(names) for names in owners])


def series_names(schema: StoreSchema, series: str, width: int) -> list[str]:
    """The same for a hop of any series. Columns that are no longer features are numbered."""
    about = schema.dataset if series == DEFAULT_SERIES else schema.series[series].settings
    if len(inputs := about.get("inputs", ())) == width:  # of a store of examples
        return _distinct([each["name"] if isinstance(each, dict) else each for each in inputs])
    if series == DEFAULT_SERIES:
        return column_names(schema.dataset, width)
    info = schema.series[series]
    if info.of != "features" or info.sampled or info.settings.get("components"):
        names = list(map(str, range(width)))
    elif info.along:
        names = _names_of_type(schema.dataset, info.settings["types"][-1], width)
    else:
        names = column_names(schema.dataset, width)
    return [f"{series}_{name}" for name in _distinct(names)]


def _names_of_type(description: Mapping[str, Any], node_type: str, width: int) -> list[str]:
    own = description.get(TYPE_FEATURES, {}).get(node_type, {})
    return [f"{node_type}.{name}" for name in _own_names(own, width)]


def _own_names(about: Mapping[str, Any], width: int) -> list[str]:
    if about.get(PROJECTION):
        return _numbered("component", width)
    if about.get("encoders"):
        names = [name for column in about["encoders"]["columns"] for name in _encoded_names(column)]
    else:
        titles = about.get("columns", ())
        widths = about.get("column_widths") or [1] * len(titles)
        parts = (_numbered(title, n) if n > 1 else [title] for title, n in zip(titles, widths, strict=True))
        names = [name for part in parts for name in part]
    return names if len(names) == width else _numbered("feature", width)


def _encoded_names(column: Mapping[str, Any]) -> list[str]:
    """A category gives `plan=basic`, a number `spend`, and anything wider `opened_0` and so on."""
    name, width, marks = column["name"], column["width"], column["marks"]
    names = [name] * width if width - len(marks) == 1 else _numbered(name, width)
    for position, value in enumerate(column["state"].get("values", ()) if "other" in marks else ()):
        names[position] = f"{name}={value}"
    for mark, position in marks.items():
        names[position] = f"{name}_{mark}"
    return names


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{position}" for position in range(count)]


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}_{position}" for position, name in enumerate(names)]
