"""Answers a request for reasons, where a question would answer with predictions."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hopstream.config.request import Request
from hopstream.explaining.explainer import Explainer
from hopstream.storage.artefact import spot_reads
from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import places_in, spans
from hopstream.training.data.store import Store
from hopstream.training.predicting.prediction import Scorer


def explain_nodes(scorer: Scorer, request: Request) -> None:
    assert request.reasons is not None
    rows = None if request.rows is None else rows_of(scorer.store, request.rows)
    request.reasons.extend(Explainer(scorer).explain(rows, request.target))


@spot_reads()
def rows_of(store: Store, ids: Sequence[Any]) -> np.ndarray:
    """The ids may be spelled as text. Those of a store are ascending, unless it was made elsewhere."""
    dtype, rows = store.ids(np.arange(1)).dtype, []
    for each in map(str, ids):
        row = -1
        with suppress(ValueError, OverflowError):
            wanted = np.array([each]).astype(dtype)
            if store.schema and store.node_ids:
                row = int(places_in(store.node_ids, wanted)[0])
            if row < 0:
                found = (piece[store.ids(piece) == wanted] for piece in spans(store.rows, 1 << 16))
                row = next((int(matches[0]) for matches in found if len(matches)), -1)
        if row < 0:
            is_cut = (
                store.schema and store.schema.inputs.rows and "propagate.keep" in store.schema.inputs.rows
            )
            remedy = "Check the id, or run with propagate.keep=all" if is_cut else "Check the id"
            raise InputError(f"{each!r} is not among the graph's {store.rows:,} scored nodes. {remedy}.")
        rows.append(row)
    return np.array(rows, np.int64)
