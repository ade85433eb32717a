"""A ring of numbered nodes, with labels and splits in files of any form."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support.user_files import load, read_whole, write

_NUMBERS = itertools.count()


def saved(folder, contents, suffix="csv"):
    """A file of this text, array, table or dictionary of arrays."""
    stem = folder / f"file{next(_NUMBERS)}"
    if isinstance(contents, np.ndarray):
        np.save(path := stem.with_suffix(".npy"), contents)
    elif isinstance(contents, pa.Table):
        pq.write_table(contents, path := stem.with_suffix(".parquet"))
    elif isinstance(contents, dict):
        np.savez(path := stem.with_suffix(".npz"), **contents)
    else:
        path = write(stem.with_suffix(f".{suffix}"), contents)
    return path


def column(cells, title="label"):
    """A table of these cells by id, from the last node to the first."""
    rows = (f'{node},"{str(cell).replace(chr(34), 2 * chr(34))}"\n' for node, cell in enumerate(cells))
    return f"id,{title}\n" + "".join(reversed(list(rows)))


def ring(folder, nodes, **source):
    edges = np.stack([np.arange(nodes), np.roll(np.arange(nodes), 1)], axis=1)
    return load(folder, edges=saved(folder, edges), features=saved(folder, np.ones((nodes, 1))), **source)


def labels_of(folder, nodes, contents, suffix="csv", **settings):
    """The labels as a list, and their names."""
    data = ring(folder, nodes, labels={"path": saved(folder, contents, suffix), **settings}).data
    assert data.amounts == (settings.get("kind") == "number")
    return read_whole(data.labels).tolist(), data.class_names
