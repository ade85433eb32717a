"""The reasons of a node, with figures and nodes from its surroundings."""

from functools import cache

import numpy as np

from hopstream.explaining.node_data import NodeData
from hopstream.explaining.output import Reason
from hopstream.explaining.surroundings import Reached, Surroundings
from hopstream.explaining.targets import Target
from hopstream.explaining.topics import DEGREES, LABELS, RANDOM, SHARED, Route, Share, Topic
from hopstream.explaining.wording import (
    Evidence,
    Figure,
    Wording,
    naming,
    of_labels,
    strongest,
    without_nodes,
)
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data.store import Store, is_url
from hopstream.training.explaining.attribution import spread_sample

# The usual figure is estimated from so many nodes, or from fewer if their features are more values.
USUAL_NODES, USUAL_VALUES = 512, 1 << 21


def node_wording(store: Store) -> Wording:
    """Without the workdir that made the store, it has no figures and names no nodes."""
    if store.schema and not is_url(store.location) and (home := WorkdirView.holding(store.location)):
        data = NodeData(store, store.schema, home)
        if data.knows_rows:
            return NodeWording(data, Surroundings(store.schema, home))
    return Wording(store)


class NodeWording(Wording):
    def __init__(self, data: NodeData, surroundings: Surroundings) -> None:
        super().__init__(data.store)
        self.data, self.surroundings = data, surroundings
        self._usual, self._usual_label = cache(self._read_usual), cache(self._read_usual_label)

    def absence(self, row: int, share: Share) -> Reason | None:
        """It names the first step that leads nowhere. Labels also come from nearer nodes than their hop's."""
        distance, direction, along = share.route
        if not distance:
            return None
        rings: list[tuple[Route, str | None]] = [
            (Route(1, direction, legs), None) for legs in ((), along[:1])
        ]
        rings += [] if share.topic is LABELS else [(share.route, share.topic.node_type)]
        for route, node_type in rings:
            reached = self._reached(row, route, node_type)
            if reached and reached.is_whole and not len(reached.nodes):
                return without_nodes(route, node_type)
        return None

    def reason(self, row: int, share: Share, at: int, target: Target) -> Reason:
        topic, route = share.topic, share.route
        if topic is LABELS and (reason := self._of_labels(row, route, target)):
            return reason
        reached = None if topic in (LABELS, RANDOM, SHARED) else self._reached(row, route, topic.node_type)
        if reached is None or not len(reached.nodes):
            return super().reason(row, share, at, target)
        values = self._values(topic, route, reached.nodes)
        usual = None if values is None else self._usual(topic, route)
        figure = Figure(share, at, Evidence(values, usual, reached.is_whole))
        if not route.distance:
            return figure.reason()
        if self.data.is_stored(topic.node_type) and not (have_ids := self.data.has_row(reached.nodes)).all():
            reached = reached.only(have_ids)
            values = self._values(topic, route, reached.nodes)
        nodes = reached.nodes[figure.pulling(reached.weights, values)]
        return figure.reason(self.data.ids(nodes, topic.node_type))

    def _of_labels(self, row: int, route: Route, target: Target) -> Reason | None:
        """A hop's walks end at nearer nodes too, so this takes the distance with the most unusual labels."""
        usual, choices = self._usual_label(target.output), []
        for each in [*(Route(distance, route.direction) for distance in range(1, route.distance)), route]:
            if reached := self._reached(row, each, None):
                known, labels = self.data.training_labels(reached.nodes, target.output)
                oddness = abs((labels - usual).sum()) / max(1, len(labels)) ** 0.5
                choices.append((oddness, each, reached.only(known), labels))
        if not choices:
            return None
        # Where a path finds no label, its nearer nodes may be of a type that never has one.
        _, route, reached, labels = max(choices, key=lambda choice: (choice[0], bool(choice[1].along)))
        pulls = (labels - usual) * np.sign((labels - usual).sum()) if target.is_amount else labels
        nodes = self.data.ids(reached.nodes[strongest(reached.weights * pulls)], None)
        reason = Reason(of_labels(route, labels, usual, target, reached.is_whole), distance=route.distance)
        return naming(reason, "; above all " if target.is_amount else ": ", nodes)

    def _reached(self, row: int, route: Route, node_type: str | None) -> Reached | None:
        return self.surroundings.at(self.data.nodes_of(np.array(row)).item(), route, node_type)

    def _values(self, topic: Topic, route: Route, nodes: np.ndarray) -> np.ndarray | None:
        if topic is DEGREES:
            return self.surroundings.degrees(nodes, route.direction)
        return self.data.features(nodes, topic.node_type)

    def _read_usual(self, topic: Topic, route: Route) -> np.ndarray | None:
        sample = spread_sample(self.store.rows)
        most = USUAL_NODES if route.distance else len(sample)
        count = min(max(16, USUAL_VALUES // len(topic.inputs)), most)
        starts = self.data.nodes_of(sample[np.arange(count) * len(sample) // count])
        return self._values(topic, route, self.surroundings.usual_nodes(starts, route, topic.node_type))

    def _read_usual_label(self, output: int) -> float:
        train = self.store.splits["train"]
        nodes = self.data.nodes_of(train.take(spread_sample(train.shape[0])))
        _, labels = self.data.training_labels(nodes, output)
        return labels.sum() / max(1, len(labels))
