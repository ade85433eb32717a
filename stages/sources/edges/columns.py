"""Which columns of a table hold the ends and the weights of edges."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from hopstream.stages.file_settings import EdgeFile
from hopstream.stages.sources.edges.layouts import (
    refuse_lists_in_cells,
    refuse_matrix,
    refuse_trivial_graph_format,
)
from hopstream.stages.sources.edges.times import time_column
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.formats.tables.text import SPACES
from hopstream.stages.sources.formats.tables.text_header import UnclearHeaderError
from hopstream.stages.sources.join.id_column import index_columns, require_data
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class EdgeSelection(ColumnSelection):
    header_question: str = ""  # to be asked if the names of the ends turn out to be nodes
    time: int | None = None  # its column of times, if the run reads them

    def weights(self, cells: Cells) -> np.ndarray:
        from hopstream.stages.sources.formats.tables.cells import FLOAT32_MAX, NotNumberError, numbers
        from hopstream.stages.sources.formats.values.amounts import grouped_numbers

        try:
            values = numbers(cells.columns, self.table.decimal, self.titles, cells.place)[:, 0]
        except NotNumberError:
            if (grouped := grouped_numbers(cells.columns[0], self.table, cells.place)) is None:
                raise
            values = grouped
        if (bad := np.flatnonzero(~((values >= 0) & (values <= FLOAT32_MAX)))).size:
            raise InputError(
                f"{cells.place(bad[0])} has the weight {words.show(cells.columns[0][bad[0]])}. Weights may "
                "not be negative, empty, NaN or infinite: correct it, or set "
                f"{self.table.setting}.weight=none."
            )
        return values


def open_edge_table(
    file: EdgeFile, text_ids: bool, nodes_are_listed: bool, is_dated: bool = False
) -> EdgeSelection:
    """If another file lists the nodes, that will show whether a doubtful first row is an edge."""
    refuse_trivial_graph_format(file)
    try:
        return edge_columns(Table(file, file.setting, text_ids), file, is_dated)
    except UnclearHeaderError as question:
        table = Table(file.model_copy(update={"header": True}), file.setting, text_ids)
        if not (nodes_are_listed or len(table.called([*words.END_ROLES])) == 2):
            raise
        return replace(edge_columns(table, file, is_dated), header_question=str(question))


def edge_columns(table: Table, file: EdgeFile, is_dated: bool) -> EdgeSelection:
    require_data(table, (*sum(words.ENDPOINTS, ()), *words.WEIGHTS))
    time = time_column(table, file) if is_dated or file.time is not None else None
    aside = [time, *(table.find(column, "columns") for column in file.columns or ())]
    aside += [] if file.type is None else [table.find(file.type, "type")]
    if not file.has_targets:
        # The source stands for both ends, so that the nodes and the rows that lack one are found as ever.
        return EdgeSelection(table, [_only_end(table, file, aside)] * 2, [], time=time if is_dated else None)
    ignored = file.weight == "none" and not table.called(["none"])
    if file.weight is not None and not ignored:
        weights = [table.find(file.weight, "weight")]
    else:
        weights = table.called(words.WEIGHTS)[:1]
    given = {
        key: table.find(name, key) for key in ("source", "target") if (name := getattr(file, key)) is not None
    }
    by_type = {key: i for key, i in _ends_by_type(table, file).items() if i not in given.values()}
    given = by_type | given
    free = [i for i in table.columns if i not in (*weights, *aside, *given.values(), *index_columns(table))]
    free = _without_attributes(table, free, file)
    if len(free) == 2:  # Parquet stores last the index that a frame shows first
        free.sort(key=lambda column: column not in table.named_index)
    named = _named_endpoints(table, free if not given else [])
    if named and (by_type.get("source") == named[1] or by_type.get("target") == named[0]):
        named.reverse()
    ends = [given.get(key, named[side] if named else None) for side, key in enumerate(("source", "target"))]
    spare = len(free) > ends.count(None)
    numbered = spare and free[0] in table.called(["id"])  # perhaps the edge's own id
    ids = [end if end is not None else free.pop(0) for end in ends if end is not None or free]
    unread = [column for column in free if column not in ids]
    if not named and file.target is None:
        refuse_matrix(table)
    if len(set(ids)) == 2:
        refuse_lists_in_cells(table, *ids)
    if None in ends and spare and (file.weight is None or numbered or given):
        raise InputError(
            f"{table.name} has the columns {table.listed()}, and it is unclear what they hold. Each row must "
            "be one edge: a row of several neighbours has to be saved as a row for each first. Set "
            f"{file.setting}.source and {file.setting}.target to the columns of the two ends; of head, "
            f"relation and tail, those are the first and the last. Set {file.setting}.weight to the column "
            "of weights or to none, which is enough if the ends come first and neither is called id."
            + f" For events of one node, set {file.setting}.target=none." * (time is not None)
            + _advice_on_types(table, file)
        )
    if len(set(ids)) < 2:
        raise InputError(
            f"{table.name} needs a source and a target column, but has {table.listed()}. Its first row "
            f"is {words.show(', '.join(table.sample[0]))}. Check the file, and its `delimiter` and `skip`."
        )
    if unread and not (weights or ignored or (is_dated and time is not None)):
        log.info(
            "%s: ignoring %s. For weights, set %s.weight.", table.name, table.listed(unread), file.setting
        )
    if table.sample[0] == ["0", "1"] and table.first.delimiter not in (None, SPACES) and table.header_advice:
        log.info("%s: pandas calls columns 0 and 1.%s", table.name, table.header_advice)
    return EdgeSelection(table, ids, [] if ignored else weights, time=time if is_dated else None)


def _advice_on_types(table: Table, file: EdgeFile) -> str:
    """For columns such as userId and movieId."""
    names = [words.plain(name).removesuffix("id") for name in table.names if words.is_called_id(name)]
    if len(names) != 2 or file.source_type:
        return ""
    types = f"{file.setting}.source_type={names[0]} {file.setting}.target_type={names[1]}"
    return f" If the ends are two kinds of node, set {types} instead."


def _only_end(table: Table, file: EdgeFile, aside: list[int | None]) -> int:
    """The column that is called like the nodes; or else the first, if nothing speaks against it."""
    if file.source is not None:
        return table.find(file.source, "source")
    sources = [source for source, _ in words.DIRECTED if source != "source"]  # which may be a channel
    if named := called_like_type(table, file.source_type or "node") or table.called(sources):
        return named[0]
    free = [column for column in table.columns if column not in (*aside, *index_columns(table))]
    recurs = bool(free) and len(set(table.cells(free[0]))) < len(table.sample)
    is_called_id = [words.is_called_id(table.names[i]) or i in table.called(words.IDS) for i in free]
    if free and (len(free) == 1 or (not any(is_called_id[1:]) and (recurs or not is_called_id[0]))):
        log.info("%s: taking column %s for the nodes.", table.name, table.listed(free[:1]))
        return free[0]
    raise InputError(
        f"{table.name}: it is unclear whose events these are. Set {file.setting}.source to one of "
        f"{table.listed(free or None)}."
    )


def called_like_type(table: Table, name: str) -> list[int]:
    """Such as the columns customer_id, customer and customers, for the type customer or customers."""
    stem = words.plain(name).removesuffix("s")
    return table.called([stem + ending for ending in ("id", "sid", "ids", "", "s")])


def _ends_by_type(table: Table, file: EdgeFile) -> dict[str, int]:
    """One such column is enough, unless two others are called like the ends of edges."""
    if file.source_type == file.target_type:
        return {}
    types = {"source": file.source_type, "target": file.target_type}
    found = {
        key: columns[0] for key, name in types.items() if name and (columns := called_like_type(table, name))
    }
    named = _named_endpoints(table, [])
    is_clear = len(set(found.values())) == 2 or (
        len(found) == 1 and (not named or {*found.values()} < {*named})
    )
    return found if is_clear else {}


def _without_attributes(table: Table, free: list[int], file: EdgeFile) -> list[int]:
    """NetworkX ends each line with the edge's attributes: `{}` if it has none."""
    if table.has_header or table.width < 3 or not all(cell.startswith("{") for cell in table.cells(2)):
        return free
    if file.weight != "none" and set(table.cells(2)) != {"{}"}:
        raise InputError(
            f"{table.name} has NetworkX's attributes after each edge. Save it with write_weighted_edgelist "
            f"and set {file.setting}.weight=2, or with write_edgelist(data=False)."
        )
    return [column for column in free if column < 2]


def _named_endpoints(table: Table, free: list[int]) -> list[int] | None:
    """The source and the target. Of only two columns, one name is enough."""
    for pair in words.ENDPOINTS:
        if len(found := table.called(pair)) == 2:
            return found
    sources, targets = (table.called(names) for names in zip(*words.DIRECTED, strict=True))
    if len(free) != 2 or free[0] in sources or free[1] in targets:
        return None
    return free[::-1] if free[0] in targets or free[1] in sources else None
