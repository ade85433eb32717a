"""Edges between two kinds of node, each numbered by itself, would make user 3 and item 3 one node."""

import logging
import re
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Edges
from hopstream.stages.sources.checks.node_kinds import different_kinds
from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.text_table import TextPart
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime

log = logging.getLogger("hopstream")

BATCH_EDGES = 1 << 17
# Two kinds seldom have as many nodes, whereas one kind fills both columns about alike.
LIKE_COUNTS = 0.75
LEAST_OF_A_KIND = 20  # for the numbers alone to suggest one
MOST_NAMELESS_NODES = 1 << 23  # so that comparing such columns fits any budget
BIPARTITE = re.compile(r"%\s*bip\b")  # KONECT's first line
KEEP_APART = (
    "name the two kinds in source.edges.source_type and target_type, and that of any file of labels in "
    "source.labelled_type. Or make the ids distinct in every file, for example with a prefix for each column."
)


def require_one_kind_of_id(checks: Checks, file: RelationFile, edges: Edges, nodes: Nodes) -> None:
    """The graph names no types. `edges` are those of `file`, by node number."""
    shared, table = file.file.shared_ids, file.table.table if file.table else None
    names = [file.table.table.title(i) for i in file.table.ids] if file.table else ["", ""]
    different, sign = different_kinds(*names), "Their names suggest"
    if table and isinstance(table.first, TextPart) and BIPARTITE.match(table.first.first_line()):
        different, sign = "yes", "The line `% bip` declares"
    is_nameless = table is not None and not table.has_header and nodes.count <= MOST_NAMELESS_NODES
    if shared or (shared is None and different == "no" and not is_nameless):
        return
    found = checks.once("ends", edges.identity, partial(_overlap, edges, nodes, checks.cache.runtime))
    if not found["both"]:
        if (
            (labels := checks.files.settings.labels)
            and labels.ahead
            and checks.files.settings.has_dated_labels
        ):
            log.warning(
                "%s seems to join two kinds of node, and both are predicted and scored. For one alone, name "
                "them in source.edges.source_type and target_type.",
                edges.name,
            )
        return
    overlap = f"{found['both']:,} id(s) are in both columns, such as {words.show(found['example'])}"
    if shared is False:
        raise InputError(
            f"{edges.name}: source.edges.shared_ids is false, but {overlap}. An id names one node, so "
            f"{KEEP_APART}"
        )
    if different == "no" and _are_numbered_apart(found, nodes):
        different, sign = "yes", f"One has only the first {min(found['counts']):,} ids, which suggests"
    question = (
        f"{edges.name}: do the columns {' and '.join(map(words.show, names))} share their ids? {sign} "
        f"two kinds of node, but {overlap}, and each would be one node. If that is right, set "
        f"source.edges.shared_ids=true. If not, {KEEP_APART}"
    )
    # Numbers that were given out separately meet in a row by chance. Names do not.
    are_numbers = words.is_integer(found["example"])
    are_unlike = min(found["counts"]) < LIKE_COUNTS * max(found["counts"])
    if different == "yes" or (different == "perhaps" and are_numbers and (found["loops"] or are_unlike)):
        raise InputError(question)
    if is_nameless and are_numbers and found["loops"] and checks.files.settings.predicts_links:
        log.warning(
            "%s: both columns are read as one kind of node, and %s. If they are two, such as users and "
            "items, name them in source.edges.source_type and target_type. If not, set "
            "source.edges.shared_ids=true.",
            edges.name,
            overlap,
        )


def _are_numbered_apart(found: dict[str, Any], nodes: Nodes) -> bool:
    """One column has every node, and the other just the first few, in no order that a hierarchy has."""
    few, many = sorted(found["counts"])
    is_start = LEAST_OF_A_KIND <= few == found["last_in_both"] + 1 < LIKE_COUNTS * many
    is_mixed = found["loops"] and found["rising"] and found["falling"]
    return bool(words.is_integer(found["example"]) and many == nodes.count and is_start and is_mixed)


def _overlap(edges: Edges, nodes: Nodes, runtime: Runtime) -> dict[str, Any]:
    runtime.working_memory("comparing the sources with the targets", 2 * nodes.count)
    sources, targets = np.zeros((2, nodes.count), np.bool_)
    found: dict[str, Any] = {"loops": 0, "rising": False, "falling": False}
    for batch in edges.batches(0, BATCH_EDGES):
        # An array's ids are checked only when the graph is built.
        sources.put(batch.sources.astype(np.intp), True, mode="clip")
        targets.put(batch.targets.astype(np.intp), True, mode="clip")
        found["loops"] += int(np.count_nonzero(batch.sources == batch.targets))
        found["rising"] |= bool((batch.sources < batch.targets).any())
        found["falling"] |= bool((batch.sources > batch.targets).any())
    found["counts"] = [int(np.count_nonzero(side)) for side in (sources, targets)]
    sources &= targets
    node, ids = int(sources.argmax()), nodes.user_ids
    example = next(ids.batches(node, 1))[0] if ids else node
    found["last_in_both"] = nodes.count - 1 - int(sources[::-1].argmax())
    return found | {"both": int(np.count_nonzero(sources)), "example": str(example)}
