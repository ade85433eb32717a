"""A type without features has whatever ids it is given, so a wrong type in a relation causes no error."""

import logging
from collections.abc import Mapping
from functools import partial
from itertools import islice

from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.join.nodes import Nodes

log = logging.getLogger("hopstream")

GOOD_SHARE, MOST_BATCHES = 0.9, 32


def warn_of_alike_types(checks: Checks, own: Nodes, featured: Mapping[str, Nodes]) -> None:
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
