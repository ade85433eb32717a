"""`similar`: the nodes most like some others, by their hops if they have features, else by their edges."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hopstream.config.loading import load_settings
from hopstream.config.request import Request
from hopstream.execution.planner import source_of
from hopstream.stages.examples import id_batches, ids_of
from hopstream.stages.graph.build import build_graph, open_graph
from hopstream.stages.links.linking import type_ids, type_ranges
from hopstream.stages.links.similarity import Measure, by_hops, by_neighbours, most_similar, search_memory
from hopstream.stages.sources.contents import require_inputs_unchanged
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.listed import positions
from hopstream.storage.csr import Csr
from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import TABLES
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.node_types import TypeSchema
from hopstream.storage.schema import FEATURE_HOPS, NODE_IDS
from hopstream.storage.store import HopStore
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.predicting.exports import Table

log = logging.getLogger("hopstream")


class Nodes(NamedTuple):
    """Those that are searched: of one type, and numbered as `measure` numbers them."""

    numbers: range
    ids: Any  # as `id_batches` takes them
    measure: Measure
    rule: str
    memory: Callable[[int], int]  # for an answer of so many rows

    @classmethod
    def by_hops(cls, store: HopStore) -> "Nodes":
        hops, ids = list(map(store.array, FEATURE_HOPS.among(store.members).values())), store.array(NODE_IDS)
        rule = "their features and hops"
        if len(ids) < _labelled_nodes(store):
            rule += ", among the kept nodes"
        memory = partial(search_memory, len(ids), len(hops) * hops[0].shape[1])
        return cls(range(len(ids)), ids, partial(by_hops, hops), rule, memory)

    @classmethod
    def by_edges(cls, csr: Csr, numbers: range, ids: Any) -> "Nodes":
        measure, memory = partial(by_neighbours, csr, numbers), partial(search_memory, csr.rows, 0)
        return cls(numbers, ids, measure, "the neighbours that they share", memory)


def find_similar(
    view: WorkdirView, ids: Any, node_type: str | None, request: Request, runtime: Runtime
) -> dict[str, np.ndarray]:
    """Without a `node_type`, the ids are of the first type that has them all."""
    wanted = np.array([str(each) for each in np.ravel(np.asarray(ids, object)).tolist()], "T")
    if not len(wanted):
        raise InputError("No node is named. Give at least one id.")
    request.check_output(view.state().get("settings"), [view.store_path])
    require_inputs_unchanged(view, "Repeat `hopstream run`.")
    with ExitStack() as stack:
        nodes, numbers = _locate(wanted, _searchable(view, node_type, runtime, stack), view)
        top = min(request.top or 1, len(nodes.numbers))
        runtime.working_memory("finding similar nodes", nodes.memory(len(wanted) * top), TABLES)
        found = most_similar(nodes.measure, numbers, top)
        ends = (numbers[found.asked], found.others)
        own, others = (ids_of(each - nodes.numbers.start, nodes.ids) for each in ends)
    if len(alone := np.delete(wanted, found.asked)):
        log.warning("No node is like %s.", _examples(alone))
    columns = {"node_id": own, "rank": found.ranks, "other_id": others, "score": found.scores}
    request.write(Table([columns]))
    return columns


def _locate(
    wanted: np.ndarray, choices: Iterator[tuple[str, Nodes]], view: WorkdirView
) -> tuple[Nodes, np.ndarray]:
    unknown, names = wanted, []
    for name, nodes in choices:
        places = positions(wanted, id_batches(nodes.ids, len(nodes.numbers)))
        if (places >= 0).all():
            advice = "" if name == _title(None) else " For another type, give --type."
            log.info("Comparing %s by %s.%s", name, nodes.rule, advice)
            return nodes, nodes.numbers.start + places
        unknown = min(unknown, wanted[places < 0], key=len)
        names.append(name)
    raise InputError(
        f"{_examples(unknown)} is not among the {' or '.join(dict.fromkeys(names))} of {view.path}. "
        "Give ids as they are in your files, all of one type."
    )


def _examples(ids: np.ndarray) -> str:
    return words.show(ids[0]) + f" (and {len(ids) - 1:,} more)" * (len(ids) > 1)


def _labelled_nodes(store: HopStore) -> int:
    types = TypeSchema.of(store.schema.dataset)
    return types.nodes[types.labelled] if types else store.schema.nodes


def _searchable(
    view: WorkdirView, node_type: str | None, runtime: Runtime, stack: ExitStack
) -> Iterator[tuple[str, Nodes]]:
    """What the store can answer comes first, since that needs neither the user's files nor the lock."""
    store = view.store()
    if store and (stored := _from_store(store, view)):
        types = TypeSchema.of(store.schema.dataset)
        labelled = types.labelled if types else None
        if node_type in (None, labelled):
            yield _title(labelled), stored
            if node_type == labelled and len(stored.numbers) == _labelled_nodes(store):
                return
    yield from _from_source(stack.enter_context(Workdir.locked(view.path)), node_type, runtime)


def _from_store(store: HopStore, view: WorkdirView) -> Nodes | None:
    schema = store.schema
    if schema.question:  # its rows are not nodes
        return None
    if schema.has_own_columns:
        return Nodes.by_hops(store)
    ids, graph = store.array(NODE_IDS), open_graph(schema.inputs.graph | {"graph.direction": "both"}, view)
    is_whole = len(ids) == _labelled_nodes(store)
    return Nodes.by_edges(graph.csr, range(len(ids)), ids) if graph and is_whole else None


def _from_source(workdir: Workdir, node_type: str | None, runtime: Runtime) -> Iterator[tuple[str, Nodes]]:
    if "settings" not in workdir.state():
        raise InputError(f"{workdir.path} holds no graph. Give the workdir of a `hopstream run`.")
    settings, source = source_of(load_settings(overrides=[workdir.state()["settings"]]), "graph")
    dataset = source.open(workdir, runtime)
    types = dataset.typed.schema if dataset.typed else None
    if node_type and node_type not in (types.nodes if types else ()):
        known = f"Its types are {', '.join(types.nodes)}." if types else "It has no types: leave --type out."
        raise InputError(f"{workdir.path} has no type {words.show(node_type)}. {known}")
    both_ways = settings.graph.model_copy(update={"direction": "both"})
    csr = build_graph(dataset.edges, dataset.nodes, both_ways, workdir, runtime).csr
    for name, numbers in type_ranges(dataset).items():
        if node_type in (None, name):
            yield _title(name if types else None), Nodes.by_edges(csr, numbers, type_ids(dataset, name))


def _title(node_type: str | None) -> str:
    return f"nodes of the type {node_type}" if node_type else "nodes"
