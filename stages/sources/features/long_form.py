"""Recognises features in long form: a row for each node and feature, with one value."""

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.id_column import index_columns
from hopstream.storage.errors import InputError

NAMES = ("feature", "featurename", "featureid", "variable", "attribute", "property", "metric", "key", "col")
VALUES = ("value", "val", "featurevalue")
ADVICE = (
    "Save it in wide form, with one row for each node and one column for each feature, as pandas' `pivot` "
    "or a spreadsheet's pivot table makes."
)


def refuse_long_form(table: Table, file: FeatureFile, hints: list[str]) -> None:
    """`hints` are other files' names for their columns of ids."""
    columns = [column for column in table.columns if column not in index_columns(table)]
    if len(columns) not in (2, 3) or file.id == "row":
        return
    given = [] if file.id is None else [table.find(file.id, "id")]
    named = [column for column in given or table.called([*hints, *words.IDS]) if column in columns]
    node = (named or columns)[0]
    others = [column for column in columns if column != node]
    if len(others) == 1:
        return _refuse_list_of_ones(table, node, others[0])
    name, value = others[::-1] if others[0] in table.called(VALUES) else others
    nodes, names = table.cells(node), table.cells(name)
    titled = [name in table.called(NAMES), value in table.called(VALUES)]
    # Without a column of ids, the first column of an ordinary table may repeat.
    repeats = len(set(nodes)) < 0.7 * len(nodes) and bool(named or any(titled))
    # `melt` lists every node's first feature before any other, so its first rows repeat no node.
    melted = all(titled) and len(set(names)) == 1 < len(names)
    if (repeats or melted) and len(set(zip(nodes, names, strict=True))) == len(nodes) > len(set(names)):
        otherwise = "" if named else f" If row i is node i instead, set {table.setting}.id=row."
        raise InputError(
            f"{table.name} looks like features in long form: each row has a node ({table.listed([node])}), "
            f"the name of a feature ({table.listed([name])}) and its value ({table.listed([value])}). "
            f"{ADVICE}{otherwise}"
        )


def _refuse_list_of_ones(table: Table, node: int, name: int) -> None:
    nodes, names = table.cells(node), table.cells(name)
    is_titled = node in table.called(words.IDS) or words.is_called_id(table.names[node])
    if is_titled and len(set(nodes)) < 0.7 * len(set(zip(nodes, names, strict=True))):
        raise InputError(
            f"{table.name} looks like features in long form: each row has a node ({table.listed([node])}) "
            f"and a feature that it has ({table.listed([name])}). Save one row for each node, as pandas' "
            "`crosstab` makes. Or, if the features are numbered, save the JSON that "
            f"frame.groupby({table.title(node)!r})[{table.title(name)!r}].agg(list).to_json() gives."
        )
