"""A trained model as a Python object, with frames in and out."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn, Unpack

import pandas as pd

from hopstream import api, commands
from hopstream.config.request import Request
from hopstream.execution.display import showing_messages
from hopstream.interop.frames import UsersIds, as_frame
from hopstream.interop.inputs import source_with
from hopstream.questions import summary_lines
from hopstream.storage.errors import InputError
from hopstream.storage.machine.durable import read_json
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import LATEST_READING
from hopstream.storage.schema import OTHER_IDS


class Model:
    """What `fit` and `load` return. `metrics` is as metrics.json."""

    def __init__(self, path: api.Location, model: str | None = None) -> None:
        self.path, unpacked = Path(path).expanduser().absolute(), ExitStack()
        weakref.finalize(self, unpacked.close)
        self._workdir, self._model = unpacked.enter_context(commands.model_at(self.path, model))
        self._ids = UsersIds(self._model.stores[0].get("reading") or {})
        self._runtimes: dict[str, Runtime] = {}
        self.metrics = self._model.metrics

    def __repr__(self) -> str:
        return f"<hopstream.Model {self.metrics['model']} from {self.path}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Model cannot be pickled. Use its save(), and hopstream.load.")

    @property
    def summary(self) -> str:
        """The lines that its training ended with."""
        return "\n".join(summary_lines(self.metrics, self.path))

    def predict(
        self,
        edges: Any = None,
        features: Any = None,
        labels: Any = None,
        *,
        nodes: Any = None,
        at: Any = None,
        top: int | None = None,
        source: Any = None,
        embeddings: bool = False,
        progress: bool = False,
        resources: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Predictions indexed by id: for the trained graph, or for new `edges`, `features` or `labels`.

        Each is a frame, an array, a path, or a list of frames and paths that are read as one. What is left
        out is as in training. `source` has any other setting, such as the files of a typed graph.
        `nodes` lists the ids, pairs or ids with dates to score. `top` asks for a ranked list of those that
        are not yet known, and `at` for a forecast as of that date.

            model.predict(edges=later, features=newer, nodes=[6, 7])
        """
        if isinstance(nodes, str) and not Path(nodes).expanduser().exists():
            nodes = [nodes]
        request = Request(None, at, nodes, top, embeddings)
        given = source_with(source, edges, features, labels)
        new_data = commands.to_score(self._workdir, {"source": given} if given else {}, ())
        with self._running(resources, progress) as runtime:
            commands.answer(self._workdir, self._model, request, runtime, new_data)
        frame, ids = as_frame(request.answer), self._ids
        if new_data:
            newer = UsersIds(read_json(self._workdir.new_data / LATEST_READING))
            ids = newer if newer.has_order else ids
        is_one_ranking = top is not None and OTHER_IDS not in frame
        return ids.indexed(frame, reorder=nodes is None and not is_one_ranking)

    def explain(
        self,
        nodes: Any = None,
        *,
        edges: Any = None,
        features: Any = None,
        labels: Any = None,
        target: Any = None,
        at: Any = None,
        source: Any = None,
        resources: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The reasons for the scores of `nodes`, the largest first; or for those of the whole model.

        A node's effects add up to its score less the average. `target` is the class, task or amount meant.
        The other keywords are as for `predict`.

            model.explain(2568)
        """
        given = source_with(source, edges, features, labels)
        with self._running(resources, False) as runtime:
            request = Request(None, at, nodes, target=target)
            reasons = commands.explain(self._workdir, self._model, request, runtime, given or None).frame()
        return reasons if nodes is None else self._ids.typed(reasons)

    @contextmanager
    def _running(self, resources: Mapping[str, Any] | None, progress: bool) -> Iterator[Runtime]:
        """Looking at the machine takes as long as scoring a node, so that is done once."""
        if (asked := repr((resources, progress))) not in self._runtimes:
            with api.running(resources, progress) as runtime:
                self._runtimes[asked] = runtime
        with api.calling(progress):
            yield self._runtimes[asked]

    def save(self, path: api.Location) -> Path:
        """Write one file that `load`, `predict` and `explain` take in place of a workdir."""
        with showing_messages():
            commands.save(self._workdir, self._model, output := Path(path).expanduser())
        return output


def load(path: api.Location, model: str | None = None) -> Model:
    """The model in a saved file, or a workdir's latest. `model` names another, or is `previous`."""
    return Model(path, model)


def fit(
    edges: Any = None,
    features: Any = None,
    labels: Any = None,
    *,
    progress: bool = True,
    **settings: Unpack[api.Overrides],
) -> Model:
    """Train a model, and print how good it is.

    `edges` has two ids a row, and perhaps a date. `features` has a row for each node, with its id as a column
    or as the index. `labels` has what to predict by id; or it names a column of `features`. Each is a frame,
    an array or a path, or a mapping of that as `path` with its settings. The other keywords are `run`'s.

        model = hopstream.fit(payments, accounts, accounts["fraud"], workdir="runs/fraud")
        model = hopstream.fit(orders, labels={"ahead": "28d"})       # a forecast
        model = hopstream.fit(follows, labels={"kind": "links"})     # missing edges
    """
    settings["source"] = source_with(settings.get("source"), edges, features, labels)
    result = api.run(progress=progress, **settings)
    if result.metrics is None:
        raise InputError("There are no labels to learn from. Give `labels`, or call hopstream.features.")
    return load(result.workdir)
