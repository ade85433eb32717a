"""Where the question about links predicts: the scores of given pairs, or each node's best links."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.special import expit

from hopstream.config.request import Request
from hopstream.explaining.explainer import Explainer
from hopstream.explaining.output import Explanation
from hopstream.explaining.pairs import PairWording, in_pairs, offsets_by_place
from hopstream.scoring.dates import asked_dates
from hopstream.scoring.link_scorer import LinkScorer, link_scorer
from hopstream.stages.examples import id_batches, ids_of
from hopstream.stages.links.candidates import best
from hopstream.stages.links.describing import Described
from hopstream.stages.links.linking import GROUP_PAIRS, type_ids, type_ranges
from hopstream.stages.links.snapshot import Snapshot
from hopstream.stages.sources.listed import DATE, NODE_ID, OTHER_ID, Listed, positions
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import sample_rows
from hopstream.training.predicting.exports import Table
from hopstream.training.predicting.prediction import scoring
from hopstream.training.saved.model_folder import SavedModel
from hopstream.training.tasks.metrics import TOP

# On a graph of up to so many nodes, an undirected pair gets the mean of its scores from both ends.
TWO_SIDED_NODES = 1 << 15
RANKED_PAIRS, PAIR_BYTES = 1 << 20, 96  # that are ranked and written together
MOST_CUTS = 32
USUAL_NODES = 32  # whose candidates an explained pair is compared with

Odds = Callable[[Described], np.ndarray]
Columns = dict[str, np.ndarray]


def predict_links(
    workdir: Workdir,
    model: SavedModel,
    request: Request,
    runtime: Runtime,
    new_data: Mapping[str, Any],
    stores: Sequence[str],
) -> None:
    if stores or (request.embeddings and request.reasons is None):
        option = "--store" if stores else "--embeddings"
        raise InputError(f"{option} is for models of nodes, but this one predicts links. Leave it out.")
    with link_scorer(workdir, model, request, runtime, new_data) as scorer:
        if request.reasons is not None:
            return request.reasons.extend(_explanations(scorer, request))
        listed = asked_rows(scorer, request)
        dates = _dates(scorer, request, listed)
        nodes = numbers_of(scorer, listed, NODE_ID) if listed else None
        if listed and nodes is not None and OTHER_ID in listed.columns:
            scores = _pair_scores(scorer, nodes, numbers_of(scorer, listed, OTHER_ID), dates)
            columns = {
                name: listed.columns[name] for name in (NODE_ID, DATE, OTHER_ID) if name in listed.columns
            }
            request.write(Table([columns | {"score": scores}]))
        else:
            request.write(Table(_rankings(scorer, nodes, dates, request.top or TOP)))


def asked_rows(scorer: LinkScorer, request: Request) -> Listed | None:
    """With `--top`, only the nodes of a list of pairs are read."""
    linking, source = scorer.linking, scorer.job.recipes.settings.source
    read = scorer.like.reading["columns"]
    trained = read.get("edges") or read.get(f"relations.{linking.relation}") or {}

    def names(key: str, node_type: str | None = None) -> list[str]:
        return [name for name in (trained.get(key), linking.two_types and node_type) if isinstance(name, str)]

    wanted = {NODE_ID: names("source", linking.source)}
    wanted |= {} if request.top else {OTHER_ID: names("target", linking.target)}
    wanted |= {DATE: names("time")} if linking.span else {}
    file = source.edges or source.relations.get(linking.relation)
    return request.listed(wanted, source.text_ids, file.dates if file else None)


def numbers_of(scorer: LinkScorer, listed: Listed, column: str) -> np.ndarray:
    """In the merged graph, of the ids in one column."""
    linking, dataset, ranges = scorer.linking, scorer.dataset, type_ranges(scorer.dataset)
    own, opposite = (linking.source, linking.target)[:: 1 if column == NODE_ID else -1]

    def ids(name: str) -> Iterator[np.ndarray]:
        return id_batches(type_ids(dataset, name), len(ranges[name]))

    if (found := positions(listed.columns[column], ids(own))).min() >= 0:
        return ranges[own].start + found
    unknown = listed.columns[column][found < 0]
    if own != opposite and positions(unknown, ids(opposite)).min() >= 0:
        raise InputError(
            f"{listed.name}: {unknown[0]} is among the {opposite} nodes, and not the {own} nodes. Give the "
            f"{linking.source} of each link as {NODE_ID}, and its {linking.target} as {OTHER_ID}."
        )
    return listed.rows_among(ids(own), column, f"the graph's {own} nodes" if dataset.typed else "the graph")


def _dates(scorer: LinkScorer, request: Request, listed: Listed | None) -> Any:
    """As `asked_dates`, or None if the links have no dates."""
    if (span := scorer.linking.span) and (timeline := scorer.dataset.timeline):
        return asked_dates(request, listed, timeline.schema, span)
    if request.at is not None:
        raise InputError("--at is for dated edges, but this model was trained without dates. Leave it out.")
    return None


def _by_cut(scorer: LinkScorer, dates: Any, count: int) -> Iterator[tuple[Any, np.ndarray, Any]]:
    """Each view that is needed, and its rows. With many dates they share views, and their dates come too."""
    if not isinstance(dates, np.ndarray):
        yield dates, np.arange(count), None
        return
    assert scorer.dataset.timeline and scorer.linking.span
    cuts, end, step = dates, scorer.dataset.timeline.schema.end, scorer.linking.span
    while len(distinct := np.unique(cuts)) > MOST_CUTS:
        cuts, step = np.minimum(dates, end - step * np.ceil(np.maximum(0, end - dates) / step)), 2 * step
    for cut in distinct.tolist():
        rows = np.flatnonzero(cuts == cut)
        yield cut, rows, None if cuts is dates else dates[rows]


def _is_two_sided(scorer: LinkScorer) -> bool:
    return scorer.linking.is_mutual and not scorer.linking.span and scorer.dataset.nodes <= TWO_SIDED_NODES


def _log_odds(
    snapshot: Snapshot, odds: Odds, nodes: np.ndarray, others: np.ndarray, dates: np.ndarray | None = None
) -> np.ndarray:
    found = np.empty(len(nodes))
    for places in snapshot.groups(np.argsort(nodes, kind="stable"), 1):
        found[places] = odds(
            snapshot.pairs(nodes[places], others[places], None if dates is None else dates[places])
        )
    return found


def _pair_scores(scorer: LinkScorer, nodes: np.ndarray, others: np.ndarray, dates: Any) -> np.ndarray:
    count = len(nodes)
    if _is_two_sided(scorer):
        nodes, others = np.concatenate([nodes, others]), np.concatenate([others, nodes])
    found, runtime = np.empty(len(nodes)), scorer.job.runtime
    with scorer.odds() as odds, runtime.progress("Predicting", len(nodes), "pairs") as advance:
        for cut, rows, own in _by_cut(scorer, dates, len(nodes)):
            with scorer.snapshot(cut, PAIR_BYTES * len(rows)) as snapshot:
                found[rows] = _log_odds(snapshot, odds, nodes[rows], others[rows], own)
            del snapshot
            advance(len(rows))
    return expit(found.reshape(-1, count).mean(axis=0)) * (nodes != others)[:count]


def _explanations(scorer: LinkScorer, request: Request) -> list[Explanation]:
    """Of pairs, or of a list of ids two at a time. A pair is compared with the candidates of some nodes."""
    listed = in_pairs(asked_rows(scorer, request))
    dates, found = _dates(scorer, request, listed), {}
    none = np.empty(0, np.int64)
    nodes, others = (numbers_of(scorer, listed, end) if listed else none for end in (NODE_ID, OTHER_ID))
    scores = _pair_scores(scorer, nodes, others, dates) if listed else none
    for cut, places, own in _by_cut(scorer, dates, len(scores)):
        with _pair_explainer(scorer, nodes[places], others[places], cut, own) as (explainer, wording):
            if not listed:
                found[0] = explainer.of_model(request.target)
            for row, place in enumerate(places):
                (each,) = explainer.of_rows([row], request.target, wording)
                found[place] = wording.as_predicted(row, each, scores[place])
    if dates is not None and listed and (timeline := scorer.dataset.timeline):
        for place, date in enumerate(timeline.schema.clock.values(np.full(len(scores), dates))):
            found[place].row[DATE] = date
    return [found[place] for place in sorted(found)]


@contextmanager
def _pair_explainer(
    scorer: LinkScorer, nodes: np.ndarray, others: np.ndarray, cut: Any, dates: np.ndarray | None
) -> Iterator[tuple[Explainer, PairWording]]:
    """Their store has the given pairs first, and then the usual ones."""
    with scorer.snapshot(cut) as snapshot:
        if not len(existing := snapshot.existing(type_ranges(scorer.dataset)[scorer.linking.source])):
            raise InputError("No node has an edge before that date. Give a later one.")
        usual = snapshot.candidates(sample_rows(existing, USUAL_NODES), TOP)
        dates = None if dates is None else np.append(dates, np.full(len(usual.nodes), cut))
        pairs = snapshot.pairs(np.append(nodes, usual.nodes), np.append(others, usual.others), dates)
        store, graphs = scorer.store_of(pairs.inputs), snapshot.view.graphs
        del snapshot
        usual_rows = np.arange(len(nodes), store.rows)
        with scoring(scorer.model, [store], scorer.job.workdir, scorer.job.runtime) as ready:
            wording = PairWording(store, pairs, usual_rows, graphs, scorer.dataset)
            yield Explainer(ready, usual_rows, offsets_by_place(pairs)), wording


def _rankings(scorer: LinkScorer, nodes: np.ndarray | None, dates: Any, top: int) -> Iterator[Columns]:
    """For the distinct `nodes` in their order, date by date; or for every node that exists by then."""
    dataset, linking, ranges = scorer.dataset, scorer.linking, type_ranges(scorer.dataset)
    sources, targets, is_listed_by_date = ranges[linking.source], ranges[linking.target], np.ndim(dates) > 0
    if is_listed_by_date and len(np.unique(dates)) > MOST_CUTS:
        raise InputError(
            f"Links are ranked as of at most {MOST_CUTS} dates at once. Give fewer, or give pairs."
        )
    pairs_each = min(len(targets), max(2 * top, linking.reach.candidates))
    beside = PAIR_BYTES * min(max(pairs_each, RANKED_PAIRS), len(sources) * pairs_each)
    beside += max(0, pairs_each - GROUP_PAIRS) * linking.pair_bytes  # a node's pairs are one group
    beside += 16 * len(sources) if nodes is None else 0
    with scorer.odds() as odds:
        for cut in np.unique(dates).tolist() if is_listed_by_date else [dates]:
            with scorer.snapshot(cut, beside) as snapshot:
                if nodes is None:
                    asked = snapshot.existing(sources)
                else:
                    asked = nodes[dates == cut] if is_listed_by_date else nodes
                    asked = asked[np.sort(np.unique(asked, return_index=True)[1])]
                if not (len(asked) and snapshot.exists[targets.start : targets.stop].any()):
                    raise InputError("No node has an edge before that date. Give a later one.")
                for own, ranks, others, scores in _best_links(scorer, snapshot, odds, asked, top, pairs_each):
                    columns = {NODE_ID: ids_of(own - sources.start, type_ids(dataset, linking.source))}
                    if is_listed_by_date and dataset.timeline:
                        columns[DATE] = dataset.timeline.schema.clock.values(np.full(len(own), cut))
                    other_ids = ids_of(others - targets.start, type_ids(dataset, linking.target))
                    yield columns | {"rank": ranks, OTHER_ID: other_ids, "score": scores}
            del snapshot


def _best_links(
    scorer: LinkScorer, snapshot: Snapshot, odds: Odds, asked: np.ndarray, top: int, pairs_each: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of nodes, ranks, others and scores."""

    def scored(group: np.ndarray) -> tuple[np.ndarray, ...]:
        rows = snapshot.candidates(group, top)
        advance(len(group))
        return rows.nodes, rows.others, odds(rows)

    size = max(1, RANKED_PAIRS // GROUP_PAIRS * (GROUP_PAIRS // pairs_each))
    with scorer.job.runtime.progress("Ranking", len(asked), "nodes") as advance:
        for first in range(0, len(asked), size):
            groups = map(scored, snapshot.groups(asked[first : first + size], pairs_each))
            nodes, others, found = map(np.concatenate, zip(*groups, strict=True))
            if _is_two_sided(scorer):
                found = (found + _log_odds(snapshot, odds, others, nodes)) / 2
            places, ranks = best(nodes, others, found, top)
            yield nodes[places], ranks, others[places], expit(found[places])
