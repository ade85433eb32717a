"""Several labels a node, written in one cell or on several rows."""

import re
from collections.abc import Iterable

import numpy as np

from hopstream.stages.file_settings import LabelFile
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.storage.errors import InputError
from hopstream.storage.labels.classes import Classes
from hopstream.storage.labels.label_text import LIST, visible

# As Python, JSON, NumPy, Spark and Postgres write the items of a list.
ITEM = re.compile(r"""(?:np\.\w+\()?(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)')\)?|([^,\s][^,]*)""")
ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\x([0-9a-fA-F]{2})|\\(.)")
FLAG = re.compile(r"[01](\.0*)?|true|false", re.IGNORECASE)


def _unescaped(match: re.Match[str]) -> str:
    code = match[1] or match[2]
    return chr(int(code, 16)) if code else " " if match[3] in "nrt" else match[3]


def list_items(cell: str) -> list[str]:
    """The items of a cell such as `['food', 'fuel']` or `[3 7]`."""
    inner = cell.removeprefix("set")[1:-1]
    if re.fullmatch(r"[\d\s.]*", inner):
        return inner.split()
    items = [ESCAPE.sub(_unescaped, "".join(groups)) for groups in ITEM.findall(inner) if groups[2] != "None"]
    # JSON writes some characters as two escapes.
    return [item.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip() for item in items]


def flag_count(cells: list[str]) -> int:
    """The length of the cells, if all are lists of as many 0 and 1, one for each class or task. Else 0."""
    lists = [list_items(cell) if LIST.fullmatch(cell) else [] for cell in cells if cell]
    lengths = set(map(len, lists))
    flags = all(FLAG.fullmatch(item) for items in lists for item in items)
    return lengths.pop() if flags and len(lengths) == 1 and min(lengths) > 1 else 0


class LabelSets:
    """Makes a task of each label, in two passes: `survey` finds them all, and `mark` gives them to nodes.

    Both take a batch as its distinct cells, and the (rows,) indices into those.
    """

    def __init__(self, name: str, file: LabelFile) -> None:
        self.separator, self._labels = file.separator, Classes(name, file.unknown, certain=True)
        self._has_lists = False

    def survey(self, batches: Iterable[tuple[list[str], np.ndarray, Place]]) -> list[str]:
        """The tasks' names."""
        labels = self._labels
        for batch in batches:
            self._codes(*batch)
        if self.separator is None and not self._has_lists:
            labels.refuse_several_in_a_cell("source.labels.separator to a sign that no label has")
            if "fraction" in labels.places:
                raise InputError(
                    f"{labels.places['fraction']}. Set source.labels.separator if it holds several labels, "
                    "or source.labels.kind=number if it is an amount."
                )
        self._task_of_code, names = labels.settle()
        if len(set(self._task_of_code.tolist()) - {-1}) < 2:
            raise InputError(
                f"{labels.name} has only one label. For a single task, write 1 or 0 for each node, and leave "
                "out source.labels.kind and separator."
            )
        return names or [str(task) for task in range(self._task_of_code.max() + 1)]

    def mark(self, out: np.ndarray, nodes: np.ndarray, cells: list[str], indices: np.ndarray) -> None:
        """Add a batch to `out`, (nodes, tasks), whose rows are -1 until their node is labelled."""
        codes, sizes = self._codes(cells, indices, str)
        tasks, owners = self._task_of_code[codes], np.repeat(np.arange(len(cells)), sizes)
        tasks, counts = tasks[tasks >= 0], np.bincount(owners[tasks >= 0], minlength=len(cells))
        labelled = (counts > 0) | [self._items(cell) == [] for cell in cells]  # an empty list says: none
        out[nodes[labelled[indices] & (out[nodes, 0] < 0)]] = 0
        starts, lengths = np.cumsum(counts) - counts, counts[indices]
        offsets = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        out[np.repeat(nodes, lengths), tasks[np.repeat(starts[indices], lengths) + offsets]] = 1

    def _items(self, cell: str) -> list[str]:
        if LIST.fullmatch(shown := visible(cell)):
            self._has_lists, items = True, list_items(shown)
        else:
            items = [cell]
        return [part for item in items for part in item.split(self.separator)] if self.separator else items

    def _codes(self, cells: list[str], indices: np.ndarray, place: Place) -> tuple[np.ndarray, list[int]]:
        """The codes of the items of all the cells, and how many each cell has."""
        items = list(map(self._items, cells))
        counts = list(map(len, items))
        owners, distinct = np.repeat(np.arange(len(cells)), counts), dict[str, int]()
        flat = np.array([distinct.setdefault(item, len(distinct)) for each in items for item in each], int)
        codes = self._labels.codes(
            list(distinct), flat, lambda i: place(int(np.argmax(indices == owners[i])))
        )
        return codes, counts
