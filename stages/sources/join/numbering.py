"""Turns users' ids into node numbers. Ids that do not fit in memory at once take several passes."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import as_text
from hopstream.stages.sources.join.id_keys import (
    ABSENT,
    NATURAL,
    matching_keys,
    new_table,
    probe,
    table_capacity,
)
from hopstream.stages.sources.join.listing import THREAD_BYTES, IdBatch, Listing, arrow_ids, reader_threads
from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import TABLES
from hopstream.storage.machine.runtime import MIB, Runtime

log = logging.getLogger("hopstream")

LEAST_JOIN_BYTES = 16 * MIB
EXAMPLES = 5
EMPTY_END_REMEDY = "Set source.missing_nodes=drop to leave out such rows, or fill in or remove them."
TWO_KINDS = (
    "All are in one column: if that holds another kind of node, name the two kinds in "
    "{}.source_type and target_type, and the one to predict in source.labelled_type."
)


def join_memory(runtime: Runtime) -> int:
    """Bytes left for the ids beside the reading threads."""
    readers = reader_threads(runtime) * THREAD_BYTES
    return runtime.working_memory("reading tables", readers + LEAST_JOIN_BYTES, TABLES) - readers


@dataclass
class Numbering:
    """Node i has id `ids[i]`, or `first_id` + i without `ids`. `origin` names their source in messages."""

    count: int
    ids: Rows | None
    origin: str
    advice: str  # added to the error about ids that are not nodes
    can_grow: bool  # whether that error may suggest source.missing_nodes=zeros
    first_id: int
    drop_missing: bool
    scratch: Path
    runtime: Runtime

    def number(self, listing: Listing) -> Iterator[tuple[IdBatch, np.ndarray]]:
        """Each batch with its (id columns, rows) node numbers: `ABSENT` for ids to be dropped."""
        rows = lacking = 0
        examples: dict[str, None] = {}
        first = advice = ""
        sides_lacking = np.zeros(1, bool)
        for batch, numbers in self._reporting_loose_ends(listing):
            rows += numbers.shape[1]
            if numbers.size and numbers.min() == ABSENT:
                absent = np.argwhere(numbers.T == ABSENT)
                lacking += int((numbers == ABSENT).any(axis=0).sum())
                sides_lacking = sides_lacking | (numbers == ABSENT).any(axis=1)
                if listing.table and rows == numbers.shape[1] and absent[-1, 0] == 0:
                    advice = listing.table.header_advice
                first = first or batch.place(absent[0, 0])
                for row, side in absent[: 100 if len(examples) < EXAMPLES else 0]:
                    examples[words.show(batch.ids[side][row])] = None
            if self.drop_missing or not lacking:
                yield batch, numbers
        if not lacking:
            return
        problem = (
            f"{listing.name}: {lacking:,} of {rows:,} rows name a node that is not in {self.origin}, such as "
            f"{', '.join(islice(examples, EXAMPLES))} (first at {first}).{advice}"
        )
        hint = self._advise_other_column(listing)
        adding = " or zeros (to add the nodes)" if self.can_grow else ""
        remedy = f"{self.advice}Correct them, or set source.missing_nodes to drop (the rows){adding}."
        if examples.keys() <= set(map(words.show, words.PLACEHOLDERS)):
            problem = (
                f"{listing.name}: {lacking:,} of {rows:,} rows have no id but {' or '.join(examples)} (first "
                f"at {first}), as an outer join leaves for a node without edges."
            )
            remedy = EMPTY_END_REMEDY + " If it is a node, list it in the features or set source.ids=text."
        elif sides_lacking.sum() == 1 < len(sides_lacking) and lacking > rows / 10:
            remedy = f"{TWO_KINDS.format(listing.setting)} Otherwise: {remedy}"
        if not self.drop_missing or lacking == rows:
            raise InputError(f"{problem} {hint or remedy}")
        log.warning("%s They are dropped. %s", problem, hint)

    def _reporting_loose_ends(self, listing: Listing) -> Iterator[tuple[IdBatch, np.ndarray]]:
        whole, dropped, first = 0, 0, ""
        for batch, numbers in self.look_up(listing):
            whole += numbers.shape[1]
            if loose := batch.loose_ends:
                dropped, first = dropped + loose.rows, first or loose.first()
                if not self.drop_missing:
                    raise InputError(
                        f"{first}, as an outer join leaves for a node without edges. {EMPTY_END_REMEDY}"
                    )
            yield batch, numbers
        if dropped and not whole:
            raise InputError(f"{first}, and no row has both. Check {listing.setting}.source and target.")
        if dropped:
            message = "%s: %s of %s rows lack a source or a target, and are dropped (%s)."
            log.warning(message, listing.name, f"{dropped:,}", f"{dropped + whole:,}", first)

    def look_up(self, listing: Listing) -> Iterator[tuple[IdBatch, np.ndarray]]:
        """As `number`, but an id that is not a node causes no error or warning."""
        per_pass = table_capacity(join_memory(self.runtime)) if self.ids else self.count
        starts = range(0, self.count, per_pass)
        if len(starts) == 1:
            yield from listing.map(partial(self._find, self._table(0, per_pass)), self.runtime)
            return
        self.scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=self.scratch) as found:
            for start in starts:
                find, offset = partial(self._find, self._table(start, per_pass)), 0
                for batch, numbers in listing.map(find, self.runtime):
                    found.seek(offset)
                    if start:
                        earlier = np.frombuffer(found.read(numbers.nbytes), np.int64)
                        np.maximum(numbers, earlier.reshape(numbers.shape), out=numbers)
                        found.seek(offset)
                    offset += numbers.nbytes
                    if start == starts[-1]:
                        yield batch, numbers
                    else:
                        found.write(numbers.tobytes())
                del find

    def _table(self, start: int, per_pass: int) -> np.ndarray | None:
        if self.ids is None:
            return None
        stop = min(self.count, start + per_pass)
        table = new_table(stop - start)
        for ids in self.ids.batches(start, 1 << 16):
            keys = matching_keys(arrow_ids(ids[: stop - start], self.ids.name))
            probe(table, keys, np.empty(len(keys), np.int64), start)
            if (start := start + len(keys)) == stop:
                break
        return table

    def _find(self, table: np.ndarray | None, batch: IdBatch) -> np.ndarray:
        numbers = np.full((len(batch.ids), len(batch.ids[0])), ABSENT, np.int64)
        for ids, out in zip(batch.ids, numbers, strict=True):
            keys = matching_keys(ids)
            if table is None:
                rows = keys[:, 0] - np.uint64(self.first_id)  # a smaller id wraps round to a huge row
                np.copyto(out, rows, "unsafe", where=(keys[:, 1] == NATURAL) & (rows < self.count))
            else:
                probe(table, keys, out, ABSENT)
        return numbers

    def _advise_other_column(self, listing: Listing) -> str:
        """Advice, if another column of the listing's first rows names more distinct nodes than its ids do."""
        table = listing.table
        if table is None or not listing.id_columns:
            return ""
        columns = [i for i in table.columns[:50] if not table.sample[0][i].startswith("[")]
        cells, place = next(table.batches(columns))()
        sample = IdBatch([as_text(column, place) for column in cells], None, place)
        _, numbers = next(self.look_up(Listing(listing.name, lambda: iter([lambda: sample]), 1)))
        matched = dict(zip(columns, (numbers != ABSENT).mean(axis=1), strict=True))
        named = {i: len(np.setdiff1d(found, ABSENT)) for i, found in zip(columns, numbers, strict=True)}
        used = min(listing.id_columns, key=lambda column: matched.get(column, 0))
        best = max(set(columns) - set(listing.id_columns), key=named.__getitem__, default=None)
        unique = len(listing.id_columns) == 2 or (best is not None and named[best] >= 0.9 * numbers.shape[1])
        if best is None or not unique or matched[best] < 0.95 or matched.get(used, 0) > 0.5:
            return ""
        key = "id" if len(listing.id_columns) == 1 else ("source", "target")[listing.id_columns.index(used)]
        return (
            f"Column {words.show(table.title(best))} matches {matched[best]:.0%} of the time and "
            f"{words.show(table.title(used))} {matched.get(used, 0):.0%}: "
            f"set {table.setting}.{key}={table.title(best)} if it holds the ids."
        )
