"""Says how files were read where they could have been meant otherwise."""

import logging
from collections.abc import Mapping
from functools import partial
from itertools import islice

from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.edges.arrays import NEIGHBOUR_ADVICE
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import arrays_among
from hopstream.stages.sources.targets.files import TargetFiles
from hopstream.stages.sources.targets.split_arrays import has_folds

log = logging.getLogger("hopstream")

GOOD_SHARE, MOST_BATCHES = 0.9, 32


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


def warn_of_alike_types(checks: Checks, own: Nodes, featured: Mapping[str, Nodes]) -> None:
    """A type without features has whatever ids it is given, so a relation's wrong type causes no error."""
    # Numbers from 0 match any larger type by chance, so those must match exactly.
    has_names = own.ids and own.ids.dtype.kind not in "iu"
    for file, side in checks.ends.sides:
        for name, other in featured.items():
            check, share = f"{name} in {file.name} {side}", partial(_share, checks, file, side, other)
            if own.identity == other.identity or (
                has_names and checks.once(check, other.identity, share) >= GOOD_SHARE
            ):
                log.warning(
                    f"{file.opened.name}: the {('sources', 'targets')[side]} are read as the type "
                    f"{checks.files.name}, but their ids match the type {name}. If they are of that type, "
                    f"correct {file.file.setting}.source_type and target_type."
                )


def _share(checks: Checks, file: RelationFile, side: int, nodes: Nodes) -> float:
    batches = nodes.numbering("drop", checks.cache).look_up(file.listing().one_side(side))
    counts = [(int((numbers >= 0).sum()), numbers.size) for _, numbers in islice(batches, MOST_BATCHES)]
    return sum(found for found, _ in counts) / max(1, sum(size for _, size in counts))
