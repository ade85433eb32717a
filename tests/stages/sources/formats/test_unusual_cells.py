import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from hopstream.storage.errors import InputError
from support.user_files import load, saved, write

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ff]eather")

IDS = list(range(6))
TOWNS = ["Rome", "Oslo"] * 3


@pytest.fixture
def edges(tmp_path):
    return saved(tmp_path / "edges.npy", np.column_stack([IDS[:-1], IDS[1:]]))


def features_of(folder, edges, **columns):
    """The kinds and values of a Feather file's features."""
    folder.mkdir()
    pa.feather.write_feather(pa.table({"id": IDS, **columns}), folder / "x.feather")
    found = load(folder, edges=edges, features=folder / "x.feather")
    return [column["kind"] for column in found.data.description["encoders"]["columns"]], found.features


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("category", TOWNS),
        ("date", ["2024-02-29", None, "2023-01-05"] * 2),
        ("number", ["€5", None, "€7"] * 2),
    ],
)
def test_arrows_layouts_of_text_give_the_same_features(tmp_path, edges, kind, cells):
    plain = pa.array(cells)
    expected = features_of(tmp_path / "plain", edges, a=plain)
    assert expected[0] == [kind]
    layouts = {"view": plain.cast(pa.string_view()), "runs": pc.run_end_encode(plain)}
    layouts |= {"bytes": plain.cast(pa.binary_view())} if kind == "category" else {}
    for name, column in layouts.items():
        assert features_of(tmp_path / name, edges, a=column) == expected
    pq.write_table(pa.table({"id": IDS, "a": plain.dictionary_encode()}), tmp_path / "x.parquet")
    given = {"path": tmp_path / "x.parquet", "kinds": {"a": kind}}
    assert load(tmp_path, edges=edges, features=given).features == expected[1]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[("visits", node)] for node in IDS], pa.map_(pa.string(), pa.int64())),
        pa.array([[[node, 0.5], [1.5, 2]] for node in IDS]),
        pa.array([[]] * 6, pa.list_(pa.float64())),
    ],
    ids=["maps", "lists of lists", "empty lists"],
)
def test_lists_that_are_no_vectors_are_skipped(tmp_path, edges, column, caplog):
    flags = [0, 1] * 3
    assert features_of(tmp_path / "a", edges, odd=column, flag=flags) == (["skip", "number"], [[0], [1]] * 3)
    assert "'odd' is skipped" in caplog.text


def test_json_records_are_features_as_a_csv_is(tmp_path, edges):
    records = [{"id": node, "age": 20 + node, "town": TOWNS[node]} for node in IDS[::-1]]
    lines = ["id,age,town", *(",".join(map(str, record.values())) for record in records)]
    paths = (
        write(tmp_path / "x.json", json.dumps(records, indent=2)),
        write(tmp_path / "x.csv", "\n".join(lines)),
    )
    from_json, from_csv = (load(tmp_path, edges=edges, features=path).features for path in paths)
    assert from_json == from_csv and np.shape(from_json) == (6, 4)


def test_half_an_emoji_in_json_is_kept_as_it_is_written(tmp_path):
    path = write(tmp_path / "edges.json", r'[{"source": "a\ud83d", "target": "a\ud83e"}]')
    assert load(tmp_path, edges=path, random_features=1).edges == [(r"a\ud83d", r"a\ud83e")]


@pytest.mark.parametrize("contents", ["[{}, {}]", "[[], []]", '[[1, 2], {"a": 1, "b": 2}]'])
def test_json_entries_that_are_no_rows_are_refused(tmp_path, contents):
    with pytest.raises(InputError, match=r"entry \d is nested, empty, or unlike"):
        load(tmp_path, edges=write(tmp_path / "edges.json", contents), random_features=1)


def test_an_empty_end_in_an_array_of_names_is_no_node(tmp_path):
    path = saved(tmp_path / "edges.npy", [["a", "b"], ["", "a"], ["b", "c"]])
    with pytest.raises(InputError, match=r"1 of 3 rows have no id.*missing_nodes=drop"):
        load(tmp_path, edges=path, random_features=1)
    assert load(tmp_path, edges=path, random_features=1, missing_nodes="drop").ids == ["a", "b", "c"]


def test_an_empty_first_end_does_not_hide_the_decimal_comma_of_the_ids(tmp_path):
    path = write(tmp_path / "edges.csv", "source;target\n1;\n2;3,0\n3;1,0\n")
    assert load(tmp_path, edges=path, random_features=1, missing_nodes="drop").edges == [(2, 3), (3, 1)]


def test_ids_in_bytes_must_be_utf8(tmp_path):
    path = saved(tmp_path / "edges.npy", [[b"a", b"b"], [b"caf\xe9", b"a"], [b"b", b"c"]])
    with pytest.raises(InputError, match=r"edges\.npy has an id that is not UTF-8"):
        load(tmp_path, edges=path, random_features=1)


def test_fractions_in_parquet_are_not_offered_as_text_ids(tmp_path):
    pq.write_table(pa.table({"src": [0.5, 1], "dst": [1, 2]}), tmp_path / "edges.parquet")
    with pytest.raises(InputError, match=r"Save ids as integers or text\.$"):
        load(tmp_path, edges=tmp_path / "edges.parquet", random_features=1)


def test_a_parquet_column_that_is_there_twice_is_named(tmp_path, edges):
    pq.write_table(pa.table([IDS] * 3, ["id", "age", "age"]), tmp_path / "x.parquet")
    with pytest.raises(InputError, match='"age" exists 2 times'):
        load(tmp_path, edges=edges, features=tmp_path / "x.parquet")


@pytest.mark.parametrize("filtered", [0, 1])
def test_the_index_of_one_filtered_part_matters_only_if_it_is_read(tmp_path, edges, filtered):
    (parts := tmp_path / "parts").mkdir()
    for part, sources in enumerate(([0, 1, 3], [2, 4, 5])):
        frame = pd.DataFrame({"source": sources, "target": [9, 8, 7]}, sources if part == filtered else None)
        frame.to_parquet(parts / f"{part}.parquet")
    found = load(tmp_path, edges=parts, random_features=1)
    assert found.edges == [(0, 9), (1, 8), (3, 7), (2, 9), (4, 8), (5, 7)]
    with pytest.raises(InputError, match=r"has no column '__index|has the columns 'source, target', but"):
        load(tmp_path, edges=edges, features={"path": parts, "id": "__index_level_0__"})


def test_an_npz_with_a_password_is_refused(tmp_path):
    np.savez(path := tmp_path / "edges.npz", np.eye(3, 2, dtype=int))
    contents = bytearray(path.read_bytes())
    contents[contents.index(b"PK\x01\x02") + 8] |= 1  # the directory's flag of encryption
    with pytest.raises(InputError, match="password required"):
        load(tmp_path, edges=write(path, contents), random_features=1)
