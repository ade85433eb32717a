"""Says how files were read where they could have been meant otherwise."""

import logging

from hopstream.stages.dataset import Dataset
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.user.edge_arrays import NEIGHBOUR_ADVICE
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.split_arrays import has_folds

log = logging.getLogger("hopstream")


def remark_on(inputs: UserFiles, dataset: Dataset) -> None:
    name, pairs = dataset.edges.name, getattr(inputs.edges, "count", None)
    if pairs == 2:
        log.warning("%s has shape (2, 2). Each row is read as one edge.", name)
    elif pairs == dataset.nodes:
        message = "%s has a pair for each node, read as an edge. If it is a table of nearest neighbours, %s"
        log.warning(message, name, NEIGHBOUR_ADVICE)
    arrays = [each for each in inputs.splits.values() if not isinstance(each, ColumnSelection)]
    if several := next(filter(has_folds, arrays), None):
        log.info("%s holds several splits. Using source.fold=%d.", several.name, inputs.settings.fold)
    elif inputs.settings.fold:
        log.warning("source.fold has no effect, as there is one split. For another, set source.seed.")
