import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.join import distinct, numbering
from hopstream.storage.errors import InputError
from support.user_files import load, write

ROWS = "10,20\n20,30\n40,10\n"
EDGES = [(10, 20), (20, 30), (40, 10)]
FEATURES = "id,a,b\n30,3,0.5\n10,1,1.5\n40,4,2.5\n20,2,3.5\n"
MATRIX = [[1, 1.5], [2, 3.5], [3, 0.5], [4, 2.5]]


@pytest.fixture
def graph(tmp_path):
    """Loads a graph. Text or bytes stand for a file of them, and a pair adds that file's settings."""

    def file(name, value):
        if isinstance(value, tuple):
            return {"path": file(name, value[0]), **value[1]}
        is_contents = isinstance(value, bytes) or (isinstance(value, str) and "\n" in value)
        return write(tmp_path / f"{name}.csv", value) if is_contents else value

    def graph(**settings):
        if "random_features" not in settings:
            settings.setdefault("features", FEATURES)
        settings.setdefault("edges", ROWS)
        return load(tmp_path, **{name: file(name, value) for name, value in settings.items()})

    return graph


@pytest.mark.parametrize(
    "contents",
    [
        ROWS,
        "\ufeffSource,TARGET\r\n" + ROWS.replace("\n", "\r\n"),
        "target;source\n20;10\n30;20\n10;40",
        "# a graph\n# FromNodeId\tToNodeId\n10\t20\n# more\n20\t30\n\n40\t10\n",
        "10  20\n 20 30 \n40\t10\n",
        "My edges,\n,\nfrom,to\n10,20\n,\n20,30\n40,10\n",
        'Exported, 2024\n"a","b"\n"10", "20"\n20, 30\n40,10\n',
        ",src,dst\n0,10.0,20\n1,20.0,30\n2,40.0,10\n",
        "10,20,\n20,30,\n40,10,\n",
        "1.000000000000000000e+01 20\n2.000000000000000000e+01 30\n4.000000000000000000e+01 10\n",
    ],
)
def test_edge_files_as_people_save_them(graph, contents):
    assert graph(edges=contents).edges == EDGES


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"edges": ROWS * 200 + "10,20,30\n"}, "line 601 has 3 cell"),
        ({"edges": "10\n" + ROWS}, "line 1|needs a source"),
        ({"edges": "src,dst\nx,y\n" + ROWS}, "'x', 'y'.*line 2"),
        ({"edges": ROWS + "\n10,\n"}, "line 5 has no id"),
        ({"edges": ROWS + "#N/A,10\n"}, "line 4 has no id.*missing_nodes=drop"),
        ({"edges": ROWS + '10,"20\n'}, "line 4 has a misplaced"),
        ({"edges": ROWS + "10,99\n98,10\n"}, "2 of 5 rows.*'99', '98'.*line 4.*missing_nodes"),
        ({"edges": ROWS + "hub,3\n", "random_features": 2}, "line 4.*source.ids=text"),
        ({"edges": "src,dst\n1.0E+01,20\n2.0E+01,10\n", "random_features": 2}, "line 2.*as a float"),
        ({"edges": "src,dst\n10,20\n20,10.0\n", "random_features": 2}, "line 3.*as a float"),
        ({"edges": "src,dst\n10,20\n20,1e+05\n", "random_features": 2}, "line 3.*as a float"),
        ({"edges": "ann,bob\ncy,di\ned,flo\n", "random_features": 2}, "`header`"),
        ({"edges": "10,20,1\n20,30,5\n"}, "source.edges.weight"),
        ({"edges": "src,dst,weight\n10,20,1\n20,30,-5\n"}, "line 3 has the weight '-5'"),
        ({"features": FEATURES + "50,x,1\n"}, "line 6, column 'a': 'x' is not a number"),
        (
            {"features": (FEATURES + "50,1,\n", {"vectorize": False})},
            "line 6, column 'b' is empty.*features.empty",
        ),
        ({"features": FEATURES + "10,1,1\n"}, "line 6 gives node '10' features a second time"),
        ({"features": ("id,name,a\n10,ann,1\n20,bob,2\n", {"vectorize": False})}, "'name' holds text"),
        ({"features": "id;a\n10;1,234\n20;2,500\n"}, r"line 2.*features\.decimal"),
        ({"labels": "id,label\n10,cat\n20,NA\n"}, "line 3.*labels.unknown"),
        ({"labels": "id,label\n10,cat\n10,dog\n"}, "line 3.*another label"),
        ({"labels": "id,label\n10,1\n20,0.5\n"}, "line 3.*no class"),
        ({"labels": "id,label\n10,café\n".encode("cp1252")}, "line 2 is not UTF-8"),
        ({"labels": "id,label,other\n1,a,10\n2,b,20\n"}, "source.labels.id=other"),
        ({"features": "id,new_id,a\n7,10,1\n8,20,1\n9,30,1\n"}, "from column 'id', but 'new_id' may hold"),
        ({"splits": "id,split\n10,\n20,\n"}, "puts no node in a split"),
        ({"splits": "id,split\n10,train\n20,trian\n"}, "line 3: 'trian' is not a split"),
    ],
)
def test_bad_or_unclear_input_is_named(graph, settings, message):
    with pytest.raises(InputError, match=message):
        graph(**settings)


@pytest.mark.parametrize(
    "features",
    [
        FEATURES.replace(",", ";").replace(".", ","),
        FEATURES.partition("\n")[2],
        FEATURES.replace("id,a,b", ",0,1"),
        (FEATURES.encode("utf-16"), {"encoding": "utf-16"}),
        'id,x\n30,"[3, 0.5]"\n10,"[1, 1.5]"\n40,"[4, 2.5]"\n20,"[2, 3.5]"\n',
        ("n,id,b,a,label\nx,30,.5,3,1\ny,10,1.5,1,0\nz,40,2.5,4,1\nw,20,3.5,2,0\n", {"columns": ["A", 2]}),
    ],
)
def test_feature_tables(graph, features):
    assert graph(features=features).features == MATRIX


def test_one_table_of_everything_leaks_nothing(graph, tmp_path):
    rows = "id,a,y,part,name\n10,1,True,train,x\n20,,false,val,y\n30,3,,,z\n40,5,TRUE,test,w\n"
    path = write(tmp_path / "nodes.csv", rows)
    others = {"labels": {"path": path, "column": "y"}, "splits": {"path": path, "column": "part"}}
    features = {"path": path, "text": "drop", "empty": "mean", "standardize": True}
    found = graph(features=features, **others)
    np.testing.assert_allclose(found.features, np.array([[-2], [0], [0], [2]]) / (8 / 3) ** 0.5, rtol=1e-6)
    assert found.labels == {10: "True", 20: "False", 40: "True"}
    assert found.splits == {"train": [10], "valid": [20], "test": [40]}
    like = graph(features=features, scaling={"mean": [1], "scale": [2]}, **others)
    assert like.features == [[0], [0], [1], [2]]
    with pytest.raises(InputError, match="'y' holds ids, labels or splits"):
        graph(features={"path": path, "columns": ["a", "y"]}, **others)


def test_missing_nodes_are_dropped_or_given_zeros(graph):
    assert graph(edges=ROWS + "10,15\n", missing_nodes="drop").edges == EDGES
    found = graph(edges=ROWS + "10,15\n", missing_nodes="zeros")
    assert (found.ids[1], found.features[1], found.edges[-1]) == (15, [0, 0], (10, 15))


def test_kinds_of_ids(graph):
    def ids(rows):
        return graph(edges="src,dst\n" + rows, random_features=1).ids

    assert ids("8,007\n") == ["007", "8"]
    assert ids("1.0,1.5\n1.10,2\n") == ["1.0", "1.10", "1.5", "2"]
    assert ids(f"{2**64 - 1},{2**64 - 2}\n") == [2**64 - 2, 2**64 - 1]
    assert ids(f"10,-{2**63}\n9,-1\n") == [-(2**63), -1, 9, 10]
    assert ids('C#,Na\n#tag,"a,\nb"\n') == ["#tag", "C#", "Na", "a,\nb"]


def test_parts_are_matched_by_name(graph, tmp_path):
    write(tmp_path / "part-2.csv.gz", gzip.compress(b"a,b\n10,20\n"))
    write(tmp_path / "part-3.csv", "B,A\n30,20\n")
    pq.write_table(pa.table({"b": [10], "a": [40]}), tmp_path / "part-10.parquet")
    pq.write_table(pa.table({"id": [40, 30, 20, 10], "x": MATRIX[::-1]}), tmp_path / "x.parquet")
    found = graph(edges=tmp_path / "part-*", features=tmp_path / "x.parquet", keep="30\n10\n")
    assert (found.edges, found.features, found.kept) == (EDGES, MATRIX, [10, 30])


def test_corrupt_overlong_and_changing_files(graph, tmp_path, monkeypatch):
    packed = bytearray(gzip.compress(ROWS.encode()))
    packed[-6] ^= 1
    with pytest.raises(InputError, match="CRC"):
        graph(edges=write(tmp_path / "e.csv.gz", bytes(packed)))
    with pytest.raises(InputError, match="line 4 is longer than the limit"):
        graph(edges=ROWS + "1" * 2 * text.MAX_LINE)
    blocks = text.blocks(write(tmp_path / "growing.csv", ROWS), None)
    next(blocks)
    write(tmp_path / "growing.csv", ROWS * 2)
    with pytest.raises(InputError, match="changed while"):
        list(blocks)


def test_new_labels_change_nothing_else(graph):
    first = graph(labels="id,label\n10,a\n20,b\n").data
    folder = {"edges": first.edges.name, "features": first.features.name}
    second = graph(labels="id,label\n10,b\n30,c\n40,c\n", **folder).data
    assert (first.edges.identity, first.features.identity) == (
        second.edges.identity,
        second.features.identity,
    )
    assert first.labels.identity != second.labels.identity


@pytest.mark.parametrize("spell", [int, "n{}".format, "a-long-text-id-that-is-hashed-{}".format])
def test_a_join_in_many_passes_matches_a_dictionary(graph, monkeypatch, spell):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(distinct, "MERGE_ROWS", 7)
    for module in (distinct, numbering):
        monkeypatch.setattr(module, "join_memory", lambda runtime: 4000)
    pairs = [(spell(a), spell(b)) for a, b in np.random.default_rng(0).integers(-150, 150, (400, 2)).tolist()]
    found = graph(edges="src,dst\n" + "".join(f"{a},{b}\n" for a, b in pairs), random_features=1)
    assert (found.edges, found.ids) == (pairs, sorted({id for pair in pairs for id in pair}))


def test_labels_that_look_alike(graph, caplog):
    found = graph(labels="id,label\n10,caf\u00e9\n20,cafe\u0301\n30,dog\n40,Dog.\n")
    assert found.data.class_names == ["Dog.", "caf\u00e9", "dog"]
    assert "'Dog.' and 'dog' are separate classes" in caplog.text
