"""The checks that need the nodes, and come before any file is joined to them."""

from typing import Any

from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.first_row import require_clear_first_rows
from hopstream.stages.sources.user.nodes import Nodes
from hopstream.stages.sources.user.similar_ids import require_distinct_spellings
from hopstream.stages.sources.user.summary_rows import require_no_summary_rows


def check_nodes(checks: Checks, edges: Any, nodes: Nodes) -> None:
    require_clear_first_rows(checks, nodes)
    require_no_summary_rows(checks, edges, nodes)
    require_distinct_spellings(checks, nodes)
