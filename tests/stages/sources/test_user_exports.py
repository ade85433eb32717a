"""Tables as pandas, R, NetworkX and Spark write them."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from hopstream.storage.errors import InputError
from support.user_files import load, write

EDGES = [(10, 20), (20, 30), (40, 10)]
MATRIX = [[1, 1.5], [2, 3.5], [3, 0.5], [4, 2.5]]
IDS = [10, 20, 30, 40]


@pytest.fixture
def graph(tmp_path):
    edges = write(tmp_path / "clean-edges.csv", "src,dst\n10,20\n20,30\n40,10\n")
    features = write(tmp_path / "clean-features.csv", "id,a,b\n10,1,1.5\n20,2,3.5\n30,3,0.5\n40,4,2.5\n")
    return lambda **settings: load(tmp_path, **{"edges": edges, "features": features} | settings)


@pytest.mark.parametrize("name", [None, "customer"])
@pytest.mark.parametrize("index", [pd.RangeIndex(40, 0, -10), pd.Index([40, 30, 20, 10])])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_index_of_a_frame_holds_the_ids(graph, tmp_path, name, index, suffix):
    frame = pd.DataFrame(MATRIX[::-1], index.rename(name), ["a", "b"]) / 8
    getattr(frame, f"to_{suffix}")(tmp_path / f"x.{suffix}")
    found = graph(features=tmp_path / f"x.{suffix}")
    assert (found.ids, found.features) == (IDS, (np.array(MATRIX) / 8).tolist())


def test_a_nameless_series_of_labels(graph, tmp_path):
    pd.Series([1, 0, 1], [30, 10, 20]).to_csv(tmp_path / "y.csv")
    assert graph(labels=tmp_path / "y.csv").labels == {10: 0, 20: 1, 30: 1}


def test_r_has_no_header_cell_above_its_row_names(graph, tmp_path):
    rows = '"a" "b"\n"30" 3 0.5\n"10" 1 1.5\n"40" 4 2.5\n"20" 2 3.5\n'
    assert graph(features={"path": write(tmp_path / "x.txt", rows), "id": 0}).features == MATRIX


def test_r_row_names_beside_a_column_of_text(graph, tmp_path):
    rows = '"id" "label"\n"1" 10 "a"\n"2" 20 "b"\n"3" 30 "a"\n'
    assert graph(labels=write(tmp_path / "y.txt", rows)).labels == {10: "a", 20: "b", 30: "a"}


def test_a_named_index_comes_first_and_is_no_feature(graph, tmp_path):
    pd.DataFrame(EDGES, columns=["a", "b"]).set_index("a").to_parquet(tmp_path / "e.parquet")
    frame = pd.DataFrame(MATRIX, columns=["a", "b"]).assign(id=IDS)
    frame.rename_axis("line").to_parquet(tmp_path / "x.parquet")
    found = graph(edges=tmp_path / "e.parquet", features=tmp_path / "x.parquet")
    assert (found.edges, found.features) == (EDGES, MATRIX)


def test_a_part_is_read_once_and_only_if_finished(graph, tmp_path):
    for folder in ("monday", "_temporary"):
        (tmp_path / "edges" / folder).mkdir(parents=True)
        write(tmp_path / "edges" / folder / "part-0.csv", "src,dst\n10,20\n20,30\n40,10\n")
    (tmp_path / "edges/latest").symlink_to("monday")
    assert graph(edges=tmp_path / "edges/**/*.csv").edges == EDGES
    for name in ("up", "top"):
        (tmp_path / "edges/monday" / name).symlink_to("..")
    assert graph(edges=tmp_path / "edges").edges == EDGES


@pytest.mark.parametrize(
    ("setting", "columns", "message"),
    [
        ("edges", {"src": [10, 20], "dst": [20, 30], "year": [10, 20]}, "'src' is only in the folders"),
        ("edges", {"weight": [1, 2], "src": [10, 20], "dst": [20, 30]}, "'weight' is only in the folders"),
        ("labels", {"label": ["a", "b"], "id": [10, 20], "age": [5, 6]}, "'label' is only in the folders"),
        ("features", {"group": [2, 1], "a": [0.5, 1.5], "b": [0.1, 0.2]}, "reordered its rows"),
    ],
)
def test_what_partitioning_loses_is_refused(graph, tmp_path, setting, columns, message):
    pd.DataFrame(columns).to_parquet(tmp_path / "parts", partition_cols=list(columns)[:1])
    with pytest.raises(InputError, match=message):
        graph(**{setting: tmp_path / "parts"})


def test_padded_class_codes_stay_as_written(graph, tmp_path):
    path = write(tmp_path / "y.csv", "id,label\n10,01\n20,1\n30,NA\n40,10\n")
    assert graph(labels=path).labels == {10: "01", 20: "1", 40: "10"}


def test_networkx_edge_lists(graph, tmp_path):
    nx.write_edgelist(nx.DiGraph(EDGES), tmp_path / "plain.txt")
    assert sorted(graph(edges=tmp_path / "plain.txt").edges) == EDGES
    nx.write_edgelist(nx.DiGraph([(*edge, {"weight": 2}) for edge in EDGES]), tmp_path / "weighted.txt")
    with pytest.raises(InputError, match="write_weighted_edgelist"):
        graph(edges=tmp_path / "weighted.txt")


@pytest.mark.parametrize("header", ["target_node,source_node", "dst_id,src_id", "target,citing"])
def test_a_target_that_comes_first(graph, tmp_path, header):
    assert graph(edges=write(tmp_path / "e.csv", f"{header}\n20,10\n30,20\n10,40\n")).edges == EDGES


def test_a_partitioned_folder(graph, tmp_path, caplog):
    parts = {
        "day=1": "a,b\n10,20\n20,30\n",
        "day=2": "a,b\n",
        "day=3": "a,b\n40,10\n",
        "_temporary": "a,b\n1,2\n",
    }
    for folder, rows in parts.items():
        (tmp_path / "edges" / folder).mkdir(parents=True)
        write(tmp_path / "edges" / folder / "part-0.csv", rows)
    assert graph(edges=tmp_path / "edges").edges == EDGES
    assert "'day' is only in the folders' names" in caplog.text
    (tmp_path / "edges/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        graph(edges=tmp_path / "edges")


@pytest.mark.parametrize("spelling", ["-1", "-1.0", "-1.000000000000000000e+00"])
def test_minus_one_is_unlabelled_however_it_is_written(graph, tmp_path, spelling):
    path = write(tmp_path / "y.csv", f"id,label\n10,0\n20,{spelling}\n30,1\n")
    with pytest.raises(InputError, match="-1 may be a class or mean unlabelled"):
        graph(labels=path)
    assert graph(labels={"path": path, "unknown": [-1]}).labels == {10: 0, 30: 1}
    assert graph(labels=write(path, f"id,label\n10,0\n20,{spelling}\n30,2\n")).labels == {10: "0", 30: "2"}


@pytest.mark.parametrize(
    ("setting", "name", "contents", "message"),
    [
        ("labels", "y.csv", 'id,label\n10,"[1, 2]"\n20,[3]\n', "a list.*labels.kind=multilabel"),
        ("features", "x.json", '{"10": [0, 1, 1], "20": [1, 0, 0]}', "look like values"),
        ("features", "x.csv", "id,a\n10,1,2\n20,3,4\n30,5,6\n", "names 2 columns, but the rows have 3"),
        ("features", "x.csv", ",index,a,b\n0,1,.5,2\n1,0,.25,3\n", "unclear whether column 'index'"),
        ("labels", "y.csv", "id;label\n10;1,000\n20;1\n30;2\n", "line 2 has the label '1,000'"),
        ("labels", "y.csv", ",cat\n20,dog\n30,cat\n", "line 1 has no id"),
        ("edges", "e.csv", "0,1\n10,20\n20,30\n", "'0,1', is read as data.*header=true"),
        ("edges", "e.graphml", "<graphml/>", "not read as tables"),
    ],
)
def test_what_would_be_misread_is_refused(graph, tmp_path, setting, name, contents, message):
    with pytest.raises(InputError, match=message):
        graph(**{setting: write(tmp_path / name, contents)})
