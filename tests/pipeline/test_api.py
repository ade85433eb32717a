import numpy as np
import pytest
import scipy.sparse

import hopstream
from hopstream.steps.store_graph import StoreGraph
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir
from support import reference
from support.jobs import SGC, file_identities, propagate, same_bits, write_graph


@pytest.fixture
def arrays(tmp_path):
    return {name: np.load(path) for name, path in write_graph(tmp_path / "graph").items()}


def pyg_data(arrays, **more):
    import torch
    from torch_geometric.data import Data

    tensors = {"x": arrays["features"], "edge_index": arrays["edges"].T, "y": arrays["labels"], **more}
    return Data(**{name: torch.from_numpy(values).contiguous() for name, values in tensors.items()})


def test_arrays_matrices_and_data_give_the_hops_of_files(tmp_path, arrays):
    expected = propagate(tmp_path / "files", write_graph(tmp_path / "graph"))
    pairs = np.unique(arrays["edges"], axis=0)
    matrix = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(120, 120))
    sparse = arrays | {"edges": matrix, "features": scipy.sparse.csr_matrix(arrays["features"])}
    for number, source in enumerate([arrays, sparse, pyg_data(arrays)]):
        assert same_bits(propagate(tmp_path / str(number), source), expected)


def test_frames_keep_their_ids_and_tensors_may_be_sparse(tmp_path, arrays):
    import pandas as pd
    import torch

    expected, order = propagate(tmp_path / "arrays", arrays), np.random.default_rng(0).permutation(120)
    frames = {
        "edges": pd.DataFrame(arrays["edges"][:, ::-1], columns=["target", "source"]),
        "features": pd.DataFrame(arrays["features"]).iloc[order],
        "labels": pd.Series(arrays["labels"]).iloc[order[::-1]],
    }
    sparse = arrays | {"features": torch.from_numpy(arrays["features"]).to_sparse()}
    for name, source in {"frames": frames, "sparse": sparse}.items():
        assert same_bits(propagate(tmp_path / name, source), expected)
        assert np.array_equal(Workdir(tmp_path / name).store().array("labels").read_rows(), arrays["labels"])


def test_objects_that_are_no_graph_are_refused(tmp_path, arrays):
    from torch_geometric.data import HeteroData

    for message, source in {
        "No graph is given": HeteroData(),
        "source.edges is a list": arrays | {"edges": [[0, 1]]},
        "masked values": arrays | {"labels": np.ma.masked_equal(arrays["labels"], 0)},
    }.items():
        with pytest.raises(hopstream.InputError, match=message):
            hopstream.run(workdir=tmp_path / "run", source=source)
    with pytest.raises(hopstream.InputError, match="by keyword"):
        hopstream.run(pyg_data(arrays))


def test_equal_arrays_resume_and_changed_ones_do_not(tmp_path, arrays):
    assert hopstream.plan(workdir=tmp_path / "run", source=arrays)["nodes"] == 120
    first = propagate(tmp_path / "run", arrays)
    before = file_identities(tmp_path / "run/hops.zarr")
    propagate(tmp_path / "run", {name: values.copy() for name, values in arrays.items()})
    assert file_identities(tmp_path / "run/hops.zarr") == before
    arrays["features"][0, 0] += 1
    assert propagate(tmp_path / "run", arrays)[0, 0, 0] == arrays["features"][0, 0] != first[0, 0, 0]


def test_the_masks_of_a_data_object_are_the_splits(tmp_path, arrays):
    masks = {
        f"{name}_mask": np.arange(120) // 40 == part for part, name in enumerate(["train", "val", "test"])
    }
    result = hopstream.run(workdir=tmp_path / "run", source=pyg_data(arrays, **masks), train=SGC)
    assert Workdir(result.workdir).store().array("split/valid").read_rows().tolist() == list(range(40, 80))
    assert result.metrics["test"]["mean"] > 0.7


@pytest.mark.parametrize("weighted", [False, True])
def test_sign_gives_what_pygs_transform_gives(arrays, weighted):
    from torch_geometric.transforms import SIGN

    weights = {"edge_weight": np.random.default_rng(0).random(500, np.float32)} if weighted else {}
    data = pyg_data(arrays, **weights)
    ours, theirs = hopstream.SIGN(3)(data), SIGN(3)(data)
    assert "x1" not in data
    for name in ("x1", "x2", "x3"):
        assert reference.relative_error(ours[name].numpy(), theirs[name].numpy()) < 1e-6


def test_a_store_opens_as_dask_and_xarray(tmp_path, arrays):
    hops = propagate(tmp_path / "run", arrays)
    assert np.array_equal(hopstream.open_hop(tmp_path / "run", 2).compute(), hops[2])
    dataset = hopstream.open_xarray(tmp_path / "run/hops.zarr")
    assert dataset.hop_3.dims == ("node", "feature") and np.array_equal(dataset.hop_3, hops[3])
    assert np.array_equal(dataset.labels, arrays["labels"]) and "node_id" in dataset.coords


def test_the_lent_graph_matches_the_reference(tmp_path, arrays):
    propagate(tmp_path / "run", arrays, hops=0, r=0.3)
    workdir = Workdir(tmp_path / "run")
    graph = StoreGraph(workdir.store(), workdir, workdir, Runtime(1 << 40))
    operator = reference.normalised(reference.adjacency(120, arrays["edges"]), 0.3)
    assert reference.relative_error(graph.adjacency().toarray(), operator) < 1e-6
    expected = start = arrays["features"]
    for _ in range(4):
        expected = 0.8 * operator @ expected + 0.2 * start
    found = graph.personalised_pagerank(RowArray(workdir.store_path / "hop_0"), 0.2, 4)
    assert reference.relative_error(found.read_rows(), expected) < 1e-6


def test_a_frames_columns_choose_the_features(tmp_path):
    import pandas as pd

    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [2.5, 3.5], "c": [4.5, 5.5]})
    source = {"edges": np.array([[0, 1]]), "features": {"path": frame, "columns": frame.columns[1:]}}
    hopstream.run(source=source, workdir=tmp_path / "run", propagate={"hops": 0, "method": "plain"})
    assert hopstream.open_hop(tmp_path / "run", 0).compute().tolist() == [[2.5, 4.5], [3.5, 5.5]]
