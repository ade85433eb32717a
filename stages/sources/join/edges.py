"""Edges from a table, renumbered."""

import numpy as np

from hopstream.stages.sources.columns.selection import Chosen
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.cells import numbers
from hopstream.stages.sources.formats.table_part import Cells
from hopstream.stages.sources.join.blocks import BlockWriter
from hopstream.stages.sources.join.features import LARGEST
from hopstream.stages.sources.join.keys import ABSENT
from hopstream.stages.sources.join.listing import Listing, table_listing
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.storage.errors import InputError


def edge_table_listing(chosen: Chosen, always_text: bool) -> Listing:
    titles = [f"column {words.show(chosen.table.title(column))}" for column in chosen.values]

    def weights(cells: Cells) -> np.ndarray:
        values = numbers(cells.columns, chosen.table.decimal, titles, cells.place)[:, 0]
        if (bad := np.flatnonzero(~((values >= 0) & (values <= LARGEST)))).size:
            raise InputError(
                f"{cells.place(bad[0])} has the weight {words.show(cells.columns[0][bad[0]])}. Weights may "
                "not be negative, empty, NaN or infinite: correct it, or set source.edges.weight=none."
            )
        return values

    return table_listing(chosen.table, chosen.ids, chosen.values, weights if titles else None, always_text)


def write_edges(listing: Listing, numbering: Numbering, writer: BlockWriter) -> None:
    for batch, ends in numbering.number(listing):
        kept = (ends != ABSENT).all(axis=0) if numbering.drop_missing else slice(None)
        writer.add("pairs", ends[:, kept].T.astype(np.uint32, order="C"))
        if batch.values is not None:
            writer.add("weights", batch.values[kept].astype(np.float32))
