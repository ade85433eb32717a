"""Opens users' files and reads everything that the source gives."""

from types import SimpleNamespace

import numpy as np

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.source import FileSource
from hopstream.stages.targets import node_numbers
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.preparation import FeaturePreparation
from hopstream.storage.workdir import Workdir

RUNTIME = Runtime(16 << 30, threads=2)


def read_whole(rows):
    return np.concatenate([np.empty((0, *rows.shape[1:]), rows.dtype), *rows.batches(0, 1000)])


def write(path, contents):
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def load(folder, keep=None, scaling=None, **settings):
    """Edges, labels and splits by the user's ids."""
    store = SimpleNamespace(schema=SimpleNamespace(dataset={}))
    like = scaling and SimpleNamespace(features=lambda _: FeaturePreparation(scaling=scaling), store=store)
    source, workdir = FileSource(SourceSettings(**settings), keep, like), Workdir(folder / "work")
    source.sizes()
    with Workdir.locked(workdir.path):
        data = source.open(workdir, RUNTIME)
        ids = read_whole(data.node_ids).tolist() if data.node_ids else list(range(data.nodes))
        edges = []
        for batch in data.edges.batches(0, 3):
            ends = ([ids[node] for node in side] for side in batch[:2])
            edges += zip(*ends, *([] if batch.weights is None else [batch.weights.tolist()]), strict=True)
        classes = read_whole(data.labels).tolist() if data.labels else [-1] * data.nodes
        names = data.class_names if data.labels and len(data.labels.shape) == 1 else None
        labels = {id: names[c] if names else c for id, c in zip(ids, classes, strict=True) if c != -1}

        def members(rows):
            return sorted(ids[node] for nodes in node_numbers(rows, data.nodes) for node in nodes)

        assert source.sizes().exact and source.sizes().edges == len(edges)
        return SimpleNamespace(
            data=data,
            ids=ids,
            edges=edges,
            features=read_whole(data.features).tolist(),
            labels=labels,
            splits={name: members(rows) for name, rows in (data.splits or {}).items()},
            kept=data.kept and members(data.kept),
        )


def csv_text(rows, header=None, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [*([header] if header else []), *rows])


def saved(path, values):
    np.save(path, values)
    return path
