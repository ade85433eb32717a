"""Recognises, in a table's first rows, the columns that hold a vector in each cell."""

import re

from hopstream.stages.sources.formats import words

# Spark ML's vector, as a sample spells it. A dense one has no size.
SPARK_VECTOR = re.compile(r"\{'type': [01], 'size': (\w+), 'indices': .*, 'values': (\[.*\])\}")


def is_vector(cell: str) -> bool:
    items = words.list_items(cell)
    is_list = cell.startswith("[") or (len(items) > 1 and all(map(words.is_number, items)))
    return is_list or SPARK_VECTOR.fullmatch(cell) is not None


def are_vectors(cells: list[str]) -> bool:
    """`1,5` and `1 234 567` do not count, since they may be single numbers."""
    cells = [cell for cell in cells[:20] if cell]
    ungrouped = (cell for cell in cells if not re.fullmatch(words.GROUPED_NUMBER, cell))
    plainly = any(cell.startswith(("[", "(")) or len(words.list_items(cell)) > 2 for cell in ungrouped)
    return plainly and all(map(is_vector, cells))


def vector_width(cell: str) -> int:
    if spark := SPARK_VECTOR.fullmatch(cell):
        return int(spark[1]) if spark[1].isdigit() else vector_width(spark[2])
    return len(words.list_items(cell))
