"""Says how files were read where they could have been meant otherwise."""

import logging

from hopstream.stages.sources.edges.arrays import NEIGHBOUR_ADVICE
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import arrays_among
from hopstream.stages.sources.targets.files import TargetFiles
from hopstream.stages.sources.targets.split_arrays import has_folds

log = logging.getLogger("hopstream")


def remark_on_pairs(file: RelationFile, nodes: int) -> None:
    if file.pairs and file.pairs.count == 2:
        log.warning("%s has shape (2, 2). Each row is read as one edge.", file.pairs.name)
    elif file.pairs and file.pairs.count == nodes:
        message = "%s has a pair for each node, read as an edge. If it is a table of nearest neighbours, %s"
        log.warning(message, file.pairs.name, NEIGHBOUR_ADVICE)


def remark_on_minus_one(nodes: Nodes) -> None:
    """Programs write -1 for "no parent", so it may join all the roots. The edges gave these `nodes`."""
    if nodes.ids and nodes.ids.dtype.kind == "i" and next(nodes.ids.batches(0, 1))[0] == -1:
        log.warning("%s: -1 is read as a node. If it stands for none, remove those rows.", nodes.origin)


def remark_on_folds(targets: TargetFiles) -> None:
    if several := next(filter(has_folds, arrays_among(*targets.splits.values())), None):
        log.info("%s holds several splits. Using source.fold=%d.", several.name, targets.settings.fold)
    elif targets.settings.fold:
        log.warning("source.fold has no effect, as there is one split. For another, set source.seed.")
