"""Ids that count from 1, as in R, MATLAB and Julia, beside files whose rows have no ids."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.formats.arrays.views import small_batches
from hopstream.stages.sources.join.id_column import index_columns
from hopstream.stages.sources.join.opened import Opened
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime

log = logging.getLogger("hopstream")


def require_known_first_id(checks: Checks, rows: int) -> None:
    """Ask where ids count from, if the nodes are the `rows` of some file and no file names node 0."""
    files, ends, runtime = checks.files, checks.ends, checks.cache.runtime
    if ends.first_id is not None:
        return
    # Where an id beyond the last row is an error anyway, there is no need to read on for a 0.
    enough = rows if files.settings.missing_nodes == "error" else None
    span = checks.once("first_id", enough, lambda: _span(_ids_of_ends(checks), enough))
    if span is None or span[0] <= 0:
        return
    (least, most), setting = span, f"{ends.files[0].file.setting}.first_id"
    by_row = files.features.opened if files.features else files.targets.labels
    origin = by_row.name if by_row else "source.splits"
    question = (
        f"{ends.name} seems to have ids counted from 1: it names {least:,} and {most:,} but not 0, and "
        f"{origin} has {rows:,} rows without ids. Set {setting}=1 if its first row is node 1, or "
        f"{setting}=0 if that is node 0, which has no edge."
    )
    if most == rows:
        raise InputError(question)
    if most > rows and least > 1:  # they count from neither, as the error about unknown ids will say
        return
    targets = [*files.targets.labels_and_splits, files.targets.kept]
    lists = [each for each in targets if each and _is_by_id(each, rows)]
    if checks.once("node 0", [each.identity for each in lists], lambda: _name_node_0(lists, runtime)):
        return
    if least == 1:
        raise InputError(question)
    message = "%s names no node below %d. Row 0 of %s is taken for node 0 (see %s)."
    log.warning(message, ends.name, least, origin, setting)


def natural_ids(ids: list[Any]) -> np.ndarray:
    """The ids in these Arrow arrays that are whole numbers from 0."""
    from hopstream.stages.sources.join.id_keys import NATURAL, keys_of

    keys = np.concatenate(list(map(keys_of, ids)))
    return keys[keys[:, 1] == NATURAL, 0]


def _is_by_id(opened: Opened, rows: int) -> bool:
    """A mask names no ids, and nor do pandas' row numbers."""
    if array := opened.in_place:
        return len(array.shape) == 1 and array.dtype.kind in "iu" and array.shape[0] < rows
    return bool((table := opened.as_table) and table.ids and table.ids[0] not in index_columns(table.table))


def _name_node_0(lists: list[Opened], runtime: Runtime) -> bool:
    return any((span := _span(_ids_of(each, runtime), None)) and span[0] == 0 for each in lists)


def _span(batches: Iterable[np.ndarray], enough: int | None) -> list[int] | None:
    """The least and greatest id, as far as the first batch that has 0 or reaches `enough`."""
    seen: list[int] = []
    for ids in batches:
        if ids.size:
            seen += [int(ids.min()), int(ids.max())]
            seen = [min(seen), max(seen)]
        if not seen or seen[0] <= 0 or (enough and seen[1] >= enough):
            break
    return seen or None


def _ids_of_ends(checks: Checks) -> Iterator[np.ndarray]:
    only, runtime = checks.ends.only, checks.cache.runtime
    if only and only.pairs and only.pairs.pairs.dtype.kind in "iu":
        return _read_in_place(only.pairs.pairs, runtime)
    return _ids_of(checks.ends, runtime)


def _ids_of(opened: Opened, runtime: Runtime) -> Iterator[np.ndarray]:
    if opened.in_place:
        return _read_in_place(opened.in_place, runtime)
    return (natural_ids(batch.ids) for batch in opened.listing().batches(runtime))


def _read_in_place(array: Rows, runtime: Runtime) -> Iterator[np.ndarray]:
    with runtime.progress("Looking for node 0", array.shape[0], "rows") as advance:
        for ids in small_batches(array):
            yield ids
            advance(len(ids))
