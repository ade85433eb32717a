"""Under a split by date, no node's hops read a node that came later."""

from dataclasses import replace
from datetime import datetime
from functools import cache

import numpy as np

from hopstream.stages.dataset import Dataset, Edges
from hopstream.stages.file_settings import SplitFiles
from hopstream.stages.node_types import BATCH_VALUES, merged
from hopstream.stages.sight import Sight, SightedEdges
from hopstream.storage.node_types import TYPE_FEATURES


def hiding_later_nodes(dataset: Dataset, splits: SplitFiles | None) -> Dataset:
    if (times := dataset.node_times) is None:
        return dataset
    assert splits and isinstance(splits.valid_from, datetime)
    valid_from = splits.valid_from.timestamp()
    sight = Sight(cache(lambda: np.concatenate(list(times.batches(0, BATCH_VALUES)))), valid_from, (0, 0))
    if (graph := dataset.typed) is None:
        return replace(dataset, edges=SightedEdges(dataset.edges, sight, times.identity))

    def sighted(name: str) -> Edges:
        source, target = (
            0 if end == graph.schema.labelled else None for end in graph.schema.relations[name][:2]
        )
        if source is None and target is None:
            return graph.edges[name]
        return SightedEdges(graph.edges[name], sight._replace(firsts=(source, target)), times.identity)

    edges = {name: sighted(name) for name in graph.edges}
    return merged(dataset, graph._replace(edges=edges), dataset.description[TYPE_FEATURES])
