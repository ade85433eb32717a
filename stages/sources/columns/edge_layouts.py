"""Refuses files that hold a graph, but not as one edge a row, and says what to save or set instead."""

import logging
import re
from contextlib import suppress

from hopstream.stages.source_settings import EdgeFile
from hopstream.stages.sources.formats import find_format, words
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.tables.table import Table, find_parts
from hopstream.stages.sources.formats.tables.table_part import SAMPLE_ROWS
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

RELATIONS = (
    *("relation", "relationid", "relationtype", "relationship", "rel", "relid", "reltype", "r"),
    *("predicate", "pred", "p", "property", "verb", "interaction", "type", "edgetype", "etype", "linktype"),
)
# What programs call the columns of a table that has no names, before their number.
NAMELESS = ("", "v", "x", "c", "f", "col", "column", "field", "var", "unnamed")
ONE_EDGE_A_ROW = "Save one row for each edge, under the header source,target"
LEAST_ROWS = 5  # fewer show nothing about a column's values


def require_edge_lines(file: EdgeFile) -> None:
    """Refuse the kinds of text file whose lines make no table."""
    lines: list[str] = []
    with suppress(InputError):  # opening it as a table will say what is wrong
        path = find_parts(file.path)[0]
        if find_format(path, "table") is None and (
            block := next(text.blocks(path, file.encoding, file.skip or 0), None)
        ):
            lines = [line.strip() for line in block.text.split("\n")]
    _refuse_list_of_nodes(file, lines)
    content = [line for line in lines[: 20 * SAMPLE_ROWS] if line and line[0] not in "#%"][:SAMPLE_ROWS]
    if _are_adjacency_lines(content):
        raise InputError(
            f"{file.path} looks like an adjacency list: each line has a node and then all its neighbours. "
            f"{ONE_EDGE_A_ROW}: the line `1 2 3` becomes the rows `1,2` and `1,3`. In NetworkX, that is "
            "write_edgelist(graph, path, data=False)."
        )


def _refuse_list_of_nodes(file: EdgeFile, lines: list[str]) -> None:
    if any(line.lower().startswith("*vertices ") for line in lines[:20]):
        raise InputError(
            f"{file.path} looks like a Pajek network, which lists nodes and then edges. Save only the lines "
            "below *Edges or *Arcs, and give the nodes the same numbers in the other files."
        )
    mark = lines.index("#") if "#" in lines else len(lines)
    nodes = [line.split()[0] for line in lines[:mark] if line and line[0] not in "#%"]
    edges = [line.split()[:2] for line in lines[mark + 1 :][:SAMPLE_ROWS] if line]
    ends = {end for edge in edges for end in edge}
    listed = ends and ends <= set(nodes) and len(set(nodes)) == len(nodes)
    if listed or (nodes and ".tgf" in map(str.lower, file.path.suffixes) and not file.skip):
        skip = f", or set source.edges.skip={(file.skip or 0) + mark + 1}" if edges else ""
        raise InputError(
            f"{file.path} looks like Trivial Graph Format: a list of nodes, a line `#`, and then the edges. "
            f"Save only the lines below the `#`{skip}. The edges name each node by the first word of its "
            "line, so use those ids in the other files too."
        )


def _are_adjacency_lines(lines: list[str]) -> bool:
    """Lines of unequal length that hold only ids, each beginning with another. The first may be a header."""
    separator = next((mark for mark in "\t;|," if sum(mark in line for line in lines) > len(lines) / 4), " ")
    rows = [[cell for cell in text.split_line(line, separator) if cell] for line in lines[1:]]
    rows = [row for row in rows if row]
    lengths = [len(row) for row in rows]
    usual = max(set(lengths), key=lengths.count, default=0)
    ragged = len(set(lengths)) > 2 and len(rows) - lengths.count(usual) > len(rows) / 5
    nodes = {row[0].rstrip(":") for row in rows}
    if not ragged or len(nodes) < len(rows):
        return False
    further = [cell for row in rows for cell in row[2:]]
    if all(map(words.is_whole, nodes)):
        return all(map(words.is_whole, further))
    return _share_among(further, nodes | {row[1] for row in rows if row[1:]}) > 0.3 or _same_shapes(
        further, nodes
    )


def refuse_matrix(table: Table) -> None:
    names_rows = table.cells(0)[:3] == table.names[1:4] and table.width > 3
    if names_rows or _is_matrix(table, table.columns) or _is_matrix(table, table.columns[1:]):
        raise InputError(
            f"{table.name} looks like an adjacency matrix, with a column for each node. "
            f"{ONE_EDGE_A_ROW},weight; in pandas, use stack and drop the zeros. Or save the matrix with "
            "scipy.sparse.save_npz. If each row is one edge after all, set source.edges.source and "
            "source.edges.target."
        )


def _is_matrix(table: Table, columns: list[int]) -> bool:
    """Only 0 and 1, or a square of numbers that is symmetric or has a diagonal of zeros."""
    height = len(table.sample)
    if min(len(columns), height) > 2 and all(words.is_mask(table.cells(i)) for i in columns):
        return True
    if not (3 < height == len(columns) or SAMPLE_ROWS - 1 <= height < len(columns)):
        return False
    rows = [tuple(row[i] for i in columns[:height]) for row in table.sample]
    return rows == list(zip(*rows, strict=True)) or not any(
        row[i].strip("0.,e+") for i, row in enumerate(rows)
    )


def require_edge_columns(table: Table, ends: list[int], unread: list[int], file: EdgeFile) -> None:
    """Refuse a table if `ends`, its likeliest source and target, would leave out or misname edges."""
    if _lists_neighbours(table.cells(ends[0]), table.cells(ends[1])):
        raise InputError(
            f"{table.name} looks like an adjacency list: each cell of column {table.listed(ends[1:])} has "
            f"several neighbours. {ONE_EDGE_A_ROW}; in pandas, split the cells into lists and use explode."
        )
    if further := _further_neighbours(table, ends, unread):
        problem = (
            f"{table.name} looks like a table of nearest neighbours, with several a row in the columns "
            f"{table.listed([ends[1], *further])}."
        )
        if file.target is None:
            raise InputError(
                f"{problem} {ONE_EDGE_A_ROW}: a node beside each of its neighbours, as pandas' melt gives. "
                "If each row is one edge after all, set source.edges.source and source.edges.target."
            )
        log.warning("%s Only the first of them is read.", problem)
    if file.target is None and unread and (relation := _relation_column(table, ends, unread[0])) is not None:
        source, target = (table.title(i) for i in (*ends, unread[0]) if i != relation)
        raise InputError(
            f"{table.name} looks like triples, with the kind of relation in column "
            f"{table.listed([relation])}. Set source.edges.source={source} and source.edges.target={target}; "
            f"every relation then counts alike, unless source.edges.type={table.title(relation)}. "
            "If other columns hold the ends, set those."
        )


def _lists_neighbours(sources: list[str], targets: list[str]) -> bool:
    def items(cell: str) -> list[str]:
        return re.findall(r"[^\s,;|\[\](){}'\"]+", cell)

    lists = [cell for cell in targets if len(items(cell)) > 1 and not words.is_whole(cell)]
    if len(lists) < 0.3 * len(targets) or len(set(sources)) < len(sources):
        return False
    if all(cell.startswith("[") for cell in lists):
        return not any(cell.startswith("[") for cell in sources)
    listed = [item for cell in lists for item in items(cell)]
    if all(map(words.is_whole, sources)):
        return all(map(words.is_whole, listed))
    plain = all(len(items(cell)) == 1 for cell in sources)
    return plain and (_share_among(listed, set(sources)) > 0.5 or _same_shapes(listed, set(sources)))


def _further_neighbours(table: Table, ends: list[int], unread: list[int]) -> list[int]:
    """The unread columns that hold neighbours as the target does: by their names, or else their values."""
    stems = {i: re.sub(r"\d+", "", words.plain(table.names[i])) for i in (*ends, *unread)}
    if stems[ends[1]] not in NAMELESS:
        numbered = [i for i in unread if re.search(r"\d", table.names[i])]
        if further := [i for i in numbered if stems[i] == stems[ends[1]]]:
            return further
    sources, targets = map(table.cells, ends)
    further = [i for i in unread if _like_ids(table.cells(i), targets)]
    rows = [[row[i] for i in (ends[1], *further) if row[i] not in ("", "-1")] for row in table.sample]
    if len(rows) < LEAST_ROWS or any(len(set(row)) < len(row) for row in rows):
        return []
    # Without a column of the nodes themselves, or with names, one such column may well be a weight.
    plainly = len(set(sources)) == len(sources) and (stems[ends[1]] in NAMELESS or len(further) > 1)
    return further if plainly or (len(further) == len(unread) > 1 and stems[ends[1]] in NAMELESS) else []


def _relation_column(table: Table, ends: list[int], third: int) -> int | None:
    named = [i for i in ends if i in table.called(RELATIONS)]
    if named and third not in table.called(RELATIONS):
        return named[-1]
    first, middle, last = map(table.cells, (*ends, third))
    if len(first) < LEAST_ROWS or 2 * len(set(middle)) > len(set(last)):
        return None
    shared = len(set(first) & set(last)) >= 0.3 * min(len(set(first)), len(set(last)))
    nameless = re.sub(r"\d+", "", words.plain(table.names[ends[1]])) in NAMELESS
    # A target with few values, such as a manager, is mostly among the sources. So are small numbers.
    hubs = _share_among(middle, set(first)) > 0.5 and not (nameless and _like_ids(last, first))
    return ends[1] if not hubs and (shared or (nameless and _like_ids(last, first))) else None


def _like_ids(cells: list[str], ids: list[str]) -> bool:
    """Whether the cells could name the same nodes as `ids`: as varied, and of like size or spelling."""
    cells, ids = [cell for cell in cells if cell], [cell for cell in ids if cell]
    if not cells or not ids or len(set(cells)) / len(cells) < 0.4 * len(set(ids)) / len(ids):
        return False
    if all(map(words.is_whole, (*cells, *ids))):
        ours, theirs = (max(float(cell.replace(",", ".")) for cell in each) for each in (cells, ids))
        return theirs / 2 <= ours <= 2 * theirs
    if any(map(words.is_number, (*cells, *ids))):
        return False
    one_prefix = len({cell[:2] for cell in (*cells, *ids)}) == 1
    return one_prefix or _share_among(cells, set(ids)) > 0.3 or _same_shapes(cells, set(ids))


def _share_among(cells: list[str], ids: set[str]) -> float:
    return sum(cell in ids for cell in cells) / max(1, len(cells))


def _same_shapes(cells: list[str], ids: set[str]) -> bool:
    """Whether the cells differ from the ids only in their digits."""
    ours, theirs = ({re.sub(r"\d+", "0", cell) for cell in each} for each in (cells, ids))
    return ours <= theirs
