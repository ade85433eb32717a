"""Refuses files that hold a graph in another layout, but would pass for a table of one edge a row."""

import re
from contextlib import suppress

from hopstream.stages.file_settings import EdgeFile
from hopstream.stages.sources.formats import find_format, words
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.tables.table import Table, find_parts
from hopstream.stages.sources.formats.tables.table_part import SAMPLE_ROWS
from hopstream.storage.errors import InputError

ONE_EDGE_A_ROW = "Save one row for each edge, under the header source,target"


def refuse_trivial_graph_format(file: EdgeFile) -> None:
    lines = _first_lines(file)
    mark = lines.index("#") if "#" in lines else len(lines)
    nodes = [line.split()[0] for line in lines[:mark] if line and line[0] not in "#%"]
    edges = [line.split()[:2] for line in lines[mark + 1 :][:SAMPLE_ROWS] if line]
    ends = {end for edge in edges for end in edge}
    listed = ends and ends <= set(nodes) and len(set(nodes)) == len(nodes)
    if listed or (nodes and ".tgf" in map(str.lower, file.path.suffixes) and not file.skip):
        skip = f", or set {file.setting}.skip={(file.skip or 0) + mark + 1}" if edges else ""
        raise InputError(
            f"{file.path} looks like Trivial Graph Format: a list of nodes, a line `#`, and then the edges. "
            f"Save only the lines below the `#`{skip}. The edges name each node by the first word of its "
            "line, so use those ids in the other files too."
        )


def _first_lines(file: EdgeFile) -> list[str]:
    with suppress(InputError):  # opening it as a table will say what is wrong
        path = find_parts(file.path)[0]
        if find_format(path, "table") is None:
            for block in text.blocks(path, file.encoding, file.skip or 0):
                return [line.strip() for line in block.text.split("\n")]
    return []


def refuse_matrix(table: Table) -> None:
    names_rows = table.cells(0)[:3] == table.names[1:4] and table.width > 3
    if names_rows or _is_matrix(table, table.columns) or _is_matrix(table, table.columns[1:]):
        raise InputError(
            f"{table.name} looks like an adjacency matrix, with a column for each node. "
            f"{ONE_EDGE_A_ROW},weight; in pandas, use stack and drop the zeros. Or save the matrix with "
            f"scipy.sparse.save_npz. If each row is one edge after all, set {table.setting}.source and "
            f"{table.setting}.target."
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


def refuse_lists_in_cells(table: Table, source: int, target: int) -> None:
    if _lists_neighbours(table.cells(source), table.cells(target)):
        raise InputError(
            f"{table.name} looks like an adjacency list: each cell of column {table.listed([target])} has "
            f"several neighbours. {ONE_EDGE_A_ROW}; in pandas, split the cells into lists and use explode."
        )


def _lists_neighbours(sources: list[str], targets: list[str]) -> bool:
    def items(cell: str) -> list[str]:
        return re.findall(r"[^\s,;|\[\](){}'\"]+", cell)

    def shapes(cells: list[str]) -> set[str]:
        return {re.sub(r"\d+", "0", cell) for cell in cells}

    lists = [cell for cell in targets if len(items(cell)) > 1 and not words.is_whole(cell)]
    if len(lists) < 0.3 * len(targets) or len(nodes := set(sources)) < len(sources):
        return False
    if all(cell.startswith("[") for cell in lists):
        return not any(cell.startswith("[") for cell in sources)
    listed = [item for cell in lists for item in items(cell)]
    if all(map(words.is_whole, sources)):
        return all(map(words.is_whole, listed))
    are_nodes = sum(item in nodes for item in listed) > len(listed) / 2 or shapes(listed) <= shapes(sources)
    return are_nodes and all(len(items(cell)) == 1 for cell in sources)
