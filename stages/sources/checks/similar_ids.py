"""Ids such as 007 and 7, or bob and BOB, are two nodes, but may be meant for one."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.views import MappedRows
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import OpenedArray
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")


def require_distinct_spellings(checks: Checks, nodes: Nodes) -> None:
    """Ask about one number in two spellings, unless the features list both. Warn of other such ids."""
    ids = nodes.ids
    if ids is None or ids.dtype.kind in "iu" or checks.files.settings.text_ids:
        return
    if not (pair := checks.once("similar ids", nodes.identity, partial(_similar_pair, checks, nodes, ids))):
        return
    message = (
        f"{nodes.origin}: the ids {' and '.join(map(words.show, pair))} are separate nodes. If they are one, "
        "spell them alike in every file. If not, set source.ids=text."
    )
    if _are_numbers(pair) and not checks.files.lists_its_nodes:
        raise InputError(message)
    log.warning("%s", message)


def _similar_pair(checks: Checks, nodes: Nodes, ids: Rows) -> list[str] | None:
    """Two ids that differ only in what `_simplified` drops: numbers, if there are such."""
    simple = MappedRows(ids, _simplified, "simplified")
    numbering = replace(nodes, ids=simple).numbering("drop", checks.cache)
    start, found = 0, None
    for batch, (numbers,) in numbering.look_up(OpenedArray(simple).listing()):
        if rows := np.flatnonzero(numbers != start + np.arange(len(numbers))).tolist():
            row = max(rows, key=lambda row: words.is_integer(batch.ids[0][row].as_py()))
            pair = [str(next(ids.batches(int(node), 1))[0]) for node in (numbers[row], start + row)]
            if _are_numbers(pair):
                return pair
            found = found or pair
        start += len(numbers)
    return found


def _are_numbers(ids: list[str]) -> bool:
    return all(words.is_number(each.strip()) for each in ids)


def _simplified(ids: np.ndarray) -> np.ndarray:
    """Without letter case and what cannot be seen, and a whole number without the zeros around it."""
    import pyarrow as pa
    import pyarrow.compute as pc

    text = pc.utf8_lower(pa.array(ids.tolist(), pa.string()))
    for pattern, simple in ((r"[\s\pZ\p{Cf}]", ""), (r"^\+?(-?)0*(\d+)(\.0+)?$", r"\1\2")):
        text = pc.replace_substring_regex(text, pattern, simple)
    return text.to_numpy(zero_copy_only=False)
