"""Random features that were drawn by position mean something only for the nodes that they were drawn for."""

from pathlib import Path
from typing import Any

from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.migration import earlier_work
from hopstream.storage.random_features import BY_POSITION, random_features_of
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.store import Store


def require_same_nodes(store: Store, record: dict[str, Any], trained_on: str) -> None:
    """`record` describes the store at `trained_on` as it was in training."""
    made = store.schema and random_features_of(store.schema)
    if not (store.schema and made and made["generator"] == BY_POSITION):
        return
    graph, home = store.schema.inputs.graph, WorkdirView.holding(trained_on)
    theirs = home and home.store()
    if theirs and (before := random_features_of(theirs.schema)) and before["seed"] != made["seed"]:
        raise InputError(
            f"{store.location} has random features of seed {made['seed']}, but the model was trained on "
            f"those of seed {before['seed']}. Make it with propagate.like={Path(trained_on).parent}."
        )
    known: list[Any] = [earlier_work(home).graph, theirs and theirs.schema.inputs.graph] if home else []
    if mark := record.get("inputs", {}).get("graph"):  # which version 0.1.0 did not record
        known = [each for each in (graph, *known) if fingerprint(each) == mark]
    trained = next(filter(None, known), None)
    if trained is None or _nodes_of(trained) != _nodes_of(graph):
        raise InputError(
            f"{store.location} {'has' if trained else 'may have'} other nodes than the model was trained on. "
            "Its random features are those of hopstream 0.1.0, which go by a node's position, so one new "
            "node changes those of the others. Train again in a new workdir, where they follow from the ids."
        )


def _nodes_of(graph: dict[str, Any]) -> Any:
    """A digest of the ids in a graph's recipe, or their count if they are the numbers from 0."""
    edges = graph["source.edges"]
    return (edges[0] if isinstance(edges, list) else edges).get("nodes", graph["nodes"])
