"""Files as other graph tools write them give the right graph, or a message that says what they are."""

import gzip
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.source import FileSource
from hopstream.storage.errors import InputError
from hopstream.storage.workdir import Workdir
from support.user_files import RUNTIME, csv_text, load, read_whole, saved, write

RING = [("ann", "bob"), ("bob", "cy"), ("cy", "di"), ("di", "ann")]
PEOPLE = "id,age\nann,31\nbob,45\ncy,27\ndi,52\n"
RATINGS = [(1, 1), (1, 2), (2, 1), (3, 3), (4, 2), (4, 3)]
ENDS = ["source", "target"]


@pytest.fixture
def graph(tmp_path):
    def read(edges, features=None, name="edges.txt", given=None, **settings):
        nodes = {"features": write(tmp_path / "x.txt", features)} if features else {"random_features": 1}
        file = {"path": write(tmp_path / name, edges), **(given or {})}
        return load(tmp_path, edges=file, **nodes, **settings)

    return read


@pytest.fixture
def shop(tmp_path):
    """A typed graph of customers and products."""

    def read(orders, products=None, **settings):
        ends = {"source_type": "customer", "target_type": "product"}
        settings |= {"edges": {"path": write(tmp_path / "orders.csv", orders), **ends}}
        if products:
            settings["nodes"] = {"product": {"features": write(tmp_path / "products.csv", products)}}
        else:
            settings["random_features"] = 1
        source = FileSource(SourceSettings(labelled_type="customer", **settings))
        source.sizes()
        with Workdir.locked(tmp_path / "work"):
            return source.open(Workdir(tmp_path / "work"), RUNTIME), source.sizes().types

    return read


def test_konect_says_whether_the_columns_share_ids(graph):
    rows = "% 6 4 3\n" + csv_text(RATINGS, separator=" ")
    with pytest.raises(InputError, match=r"share their ids\?.*% bip.*source_type"):
        graph("% bip unweighted\n" + rows)
    with pytest.raises(InputError, match="% bip"):
        graph("% bip unweighted\n" + rows, given={"skip": 2})
    assert graph("% bip unweighted\n" + rows, given={"shared_ids": True}).edges == RATINGS
    assert graph("% sym unweighted\n" + rows).edges == RATINGS


@pytest.mark.parametrize(
    "header",
    [("user_id:token", "item_id:token"), ("userId:long", "movieId:long"), (":START_ID(A)", ":END_ID(B)")],
)
def test_types_in_the_header_do_not_hide_two_kinds_of_node(graph, header):
    with pytest.raises(InputError, match=r"share their ids\?"):
        graph(csv_text(RATINGS, header, "\t"))


def test_nameless_columns_that_are_numbered_apart_are_asked_about(graph):
    subjects = [(paper, (7 * paper) % 30) for paper in range(200)]
    with pytest.raises(InputError, match=r"share their ids\?.*only the first 30 ids"):
        graph(csv_text(subjects))
    for tree in ([(node, node // 4) for node in range(200)], [(node, node % 30) for node in range(200)]):
        assert graph(csv_text(tree)).edges == tree
    with pytest.raises(InputError, match=r"another kind of node.*source_type"):
        graph(csv_text([(0, 0), (1, 5), (2, 6)]), "id,x\n0,1\n1,2\n2,3\n")


@pytest.mark.parametrize("kind", ["", "(Person)"])
def test_neo4j_headers_give_ids_and_weights(graph, kind):
    edges = csv_text([(1, 0.5, 0), (2, 1.5, 1)], [f":END_ID{kind}", "weight:double", f":START_ID{kind}"])
    found = graph(edges, f"age:int,personId:ID{kind},score:float\n20,2,0.5\n27,0,1.5\n34,1,2.5\n")
    assert found.edges == [(0, 1, 0.5), (1, 2, 1.5)]
    assert found.features == [[27, 1.5], [34, 2.5], [20, 0.5]]


SPARSE_IDS = [(10, 20), (20, 30), (30, 40), (40, 50), (50, 10), (10, 30)]
COUNTED = {
    "other ids": ((5, 6), SPARSE_IDS),
    "from 1": ((4, 6), RATINGS),
    "nodes without edges": ((6, 6), RATINGS),
    "as Matrix Market": ((4, 4, 6), [(*pair, 2) for pair in RATINGS]),
    "beyond the first rows": ((500, 500), [(node, (node + 1) % 500) for node in range(500)]),
}


@pytest.mark.parametrize("case", COUNTED)
def test_a_line_of_counts_is_no_edge(graph, case):
    counts, edges = COUNTED[case]
    text, given = "# a graph\n" + csv_text([counts, *edges], separator=" "), {"weight": "none"}
    with pytest.raises(InputError, match=f"count the {counts[0]} nodes and {len(edges)} edges.*edges.skip=2"):
        graph(text, given=given)
    assert graph(text, given=given | {"skip": 2}).edges == [edge[:2] for edge in edges]
    assert graph(text, given=given | {"skip": 0}).edges[0] == counts[:2]


def test_counts_in_the_other_order_or_of_edges_in_both_directions(graph):
    for rows in ([(6, 5), *SPARSE_IDS], [(5, 6), *SPARSE_IDS, *(edge[::-1] for edge in SPARSE_IDS)]):
        with pytest.raises(InputError, match="count the 5 nodes and 6 edges"):
            graph(csv_text(rows))


def test_a_line_of_counts_beside_features_and_types(graph, shop):
    with pytest.raises(InputError, match="count the 5 nodes"):
        graph(csv_text([(5, 6), *SPARSE_IDS]), csv_text([(10 * i, 0.5) for i in range(1, 6)], ["id", "x"]))
    with pytest.raises(InputError, match="count the 4 nodes"):
        shop(csv_text([(4, 6), *RATINGS]))


@pytest.mark.parametrize(
    "edges", [[(1, 2), (2, 3), (3, 1)], [(0, 1), (1, 2)], [(5, 7), *SPARSE_IDS], [(900, 6), *SPARSE_IDS]]
)
def test_a_first_edge_that_fits_one_count_is_an_edge(graph, edges):
    assert graph(csv_text(edges)).edges == edges


@pytest.mark.parametrize("null", ["NULL", "NA", "nan", "None", "\\N", "undefined", "-"])
def test_null_among_text_ids_is_an_empty_end(graph, null):
    rows = csv_text([*RING, ("cy", null), (null, "di")], ENDS)
    for features, missing in ((None, "error"), (PEOPLE, "error"), (PEOPLE, "zeros")):
        with pytest.raises(InputError, match=r"2 of 6 rows have no id but.*line 6.*missing_nodes=drop"):
            graph(rows, features, missing_nodes=missing)
    dropped = graph(rows, missing_nodes="drop")
    assert (dropped.ids, dropped.edges) == (["ann", "bob", "cy", "di"], RING)
    assert ("cy", null) in graph(rows, f"{PEOPLE}{null},1\n").edges
    assert ("cy", null) in graph(rows, ids="text").edges


def test_minus_one_as_the_only_negative_id_gets_a_warning(graph, shop, caplog):
    roots = csv_text([(0, -1), (1, 0), (2, -1)], ENDS)
    graph(roots, "id,x\n-1,1\n0,1\n1,1\n2,1\n")
    graph(roots + "-2,1\n")
    assert not caplog.text
    for read in (graph, shop):
        caplog.clear()
        read(roots)
        assert "-1 is read as a node" in caplog.text


@pytest.mark.parametrize("weights", [("1,266.71", "0.5"), ("1.266,71", "0,5"), ("1 266,71", "0,5")])
def test_weights_may_have_thousands_separators(graph, weights):
    rows = csv_text([(0, 1, weights[0]), (1, 2, weights[1])], [*ENDS, "weight"], ";")
    assert graph(rows).edges == [(0, 1, np.float32(1266.71)), (1, 2, 0.5)]


@pytest.mark.parametrize("weights", [("1,266.71", "1.266,71"), ("1,266.71", "5%"), ("1,266.71", "heavy")])
def test_weights_that_are_written_unlike_are_refused(graph, weights):
    with pytest.raises(InputError, match=r"column 'weight'.*is not a number"):
        graph(csv_text([(0, 1, weights[0]), (1, 2, weights[1])], [*ENDS, "weight"], ";"))


def test_an_empty_column_of_ends_is_named(graph):
    with pytest.raises(InputError, match="line 2 has no id in column 'target', and no row has both"):
        graph("source,target\n1,\n2,\n")


def test_null_in_arrays_and_typed_graphs(tmp_path, shop):
    edges = saved(tmp_path / "edges.npy", [*RING, ("cy", "nan")])
    assert load(tmp_path, edges=edges, random_features=1, missing_nodes="drop").edges == RING
    orders = "customer,product\nann,tea\nbob,NULL\nNULL,jam\n"
    with pytest.raises(InputError, match="no id but 'NULL'"):
        shop(orders)
    types = shop(orders, missing_nodes="drop")[1]
    assert (types.nodes, types.relations["edges"].edges) == ({"customer": 2, "product": 2}, 1)


def test_an_accent_in_two_forms_is_one_node(tmp_path, graph, caplog):
    composed, apart = "Zo\u00eb", "Zoe\u0308"
    edges = csv_text([(composed, "bob"), ("cy", apart)], ENDS)
    assert graph(edges).edges == [(composed, "bob"), ("cy", composed)]
    labels = write(tmp_path / "y.csv", f"id,label\n{composed},a\nbob,b\n")
    found = graph(edges, f"id,x\n{apart},1\nbob,2\ncy,3\n", labels=labels)
    assert (found.ids, found.labels) == ([apart, "bob", "cy"], {apart: "a", "bob": "b"})
    assert not caplog.text


@pytest.mark.parametrize("other", ["BOB", "b\u200bob"])
def test_ids_that_look_alike_get_a_warning(graph, caplog, other):
    edges = csv_text([*RING, (other, "di")], ENDS)
    assert len(graph(edges, ids="text").ids) == 5 and not caplog.text
    assert len(graph(edges).ids) == 5 and "'bob'" in caplog.text and "are separate nodes" in caplog.text


@pytest.mark.parametrize("other", ["7", "07"])
def test_one_number_in_two_spellings_is_asked_about(graph, shop, other):
    edges = csv_text([("0007", "0008"), ("0008", other)], ENDS)
    for _ in range(2):
        with pytest.raises(InputError, match=f"'0007' and '{other}' are separate nodes.*source.ids=text"):
            graph(edges)
    assert graph(edges, ids="text").ids == ["0007", "0008", other]
    assert len(graph(edges, f"id,x\n0007,1\n0008,2\n{other},3\n").ids) == 3
    with pytest.raises(InputError, match="separate nodes"):
        shop(f"customer,product\n0007,tea\n{other},jam\n")


def test_padded_ids_alone_need_no_word(graph, caplog):
    assert graph("source,target\n01234,98765\n").ids == ["01234", "98765"] and not caplog.text


@pytest.mark.parametrize("rows", [4, 400])
def test_the_counts_above_embeddings_are_skipped(graph, rows):
    values = np.arange(3 * rows).reshape(rows, 3) + 0.5
    edges, listed = "source,target\n0,1\n", [[node, *row] for node, row in enumerate(values)][::-1]
    for body in (listed, values.tolist()):
        assert graph(edges, csv_text([(rows, 3), *body], separator=" ")).features == values.tolist()
    with pytest.raises(InputError, match="line 2 has 4 cell"):
        graph(edges, csv_text([(rows * 100, 3), *listed], separator=" "))


@pytest.mark.parametrize("prefix", ["", "row"])
def test_r_quotes_every_cell_of_a_table_of_text(graph, prefix):
    rows = [[f'"{cell}"' for cell in (f"{prefix}{number}", *edge)] for number, edge in enumerate(RING, 1)]
    assert graph(csv_text(rows, ['"from"', '"to"'], " ")).edges == RING


def test_r_quotes_its_row_names_and_classes(tmp_path, graph):
    labels = write(tmp_path / "y.txt", '"team"\n"ann" "red"\n"bob" "blue"\n"cy" "red"\n')
    assert graph(csv_text(RING, ENDS), labels=labels).labels == {"ann": "red", "bob": "blue", "cy": "red"}


def test_two_colons_separate_columns_but_stay_in_ids(tmp_path, graph):
    rated = [(user, 10 + item, item) for user, item in RATINGS]
    assert graph(csv_text(rated, separator="::"), given={"weight": 2}).edges == rated
    assert graph(csv_text(RING, ENDS, "::"), given={"delimiter": "::"}).edges == RING
    for genes in ([("Gene::7", "Gene::8"), ("Gene::8", "Gene::9")], [("1::a", "2::a"), ("2::a", "3::a")]):
        assert graph(csv_text(genes, separator="\t")).edges == genes


@pytest.mark.parametrize("header", [["follower", "followee"], ["User", "Friend"]])
def test_two_roles_are_a_header_among_text_ids(graph, header):
    assert graph(csv_text(RING, header), None).edges == RING


def test_the_features_show_whether_the_first_row_is_a_header(graph, shop):
    edges = csv_text(RING, ["sender", "receiver"])
    assert graph(edges, PEOPLE).edges == RING
    for features, missing in ((None, "error"), (PEOPLE, "zeros"), (PEOPLE + "receiver,1\n", "error")):
        with pytest.raises(InputError, match="cannot tell whether 'sender, receiver'"):
            graph(edges, features, missing_nodes=missing)
    assert shop(edges, PEOPLE)[1].relations["edges"].edges == 4
    with pytest.raises(InputError, match="cannot tell whether"):
        shop(edges, PEOPLE + "receiver,1\n")


ORDERS = csv_text([(f"C{number}", number) for number in range(1, 7)], ["customer_id", "product_id"])


def test_a_column_called_like_its_type_holds_the_ids_wherever_it_is(tmp_path, shop):
    products = csv_text([(10 * node, node) for node in range(6, 0, -1)], ["price", "product_id"])
    rows = [(node, "ab"[node % 2], f"C{node}") for node in range(6, 0, -1)]
    labels = write(tmp_path / "y.csv", csv_text(rows, ["visits", "label", "customer_id"]))
    data, _ = shop(ORDERS, products, labels=labels)
    assert read_whole(data.typed.features["product"]).ravel().tolist() == [10, 20, 30, 40, 50, 60]
    assert read_whole(data.labels).tolist()[:6] == [1, 0, 1, 0, 1, 0]


def test_features_at_several_dates_name_the_column_of_dates(graph):
    rows = [(node, node / 7, month) for month in ("2024-01", "2024-02") for node in range(5)]
    with pytest.raises(InputError, match=r"second time.*column 'seen' says as of when"):
        graph(csv_text(RATINGS), csv_text([(*row, 1) for row in rows], ["id", "a", "seen", "b"]))


def test_a_row_of_totals_does_not_hide_the_ids(graph, shop):
    rows = [*((node, 10 * node) for node in range(1, 7)), ("Total", 210)]
    with pytest.raises(InputError, match="line 8 has the id 'Total'"):
        shop(ORDERS, csv_text(rows, ["product_id", "price"]))
    with pytest.raises(InputError, match="line 8 has the id 'Total'"):
        graph(csv_text(RATINGS), csv_text(rows, ["article", "price"]))


MATRIX = np.roll(np.eye(6, dtype=int), 1, axis=1)
NAMES = list("abcdef")
MATRICES = {
    "named": pd.DataFrame(MATRIX, NAMES, NAMES).to_csv(),
    "named, with weights": pd.DataFrame(MATRIX + 2.5, NAMES, NAMES).to_csv(),
    "bare": csv_text(MATRIX, separator=" "),
    "bare, with weights": csv_text(MATRIX * 2.5),
    "two kinds": pd.DataFrame(MATRIX[:, :4], NAMES, list("wxyz")).to_csv(index_label="user"),
}


@pytest.mark.parametrize("layout", MATRICES)
@pytest.mark.parametrize("given", [{}, {"weight": "none"}])
def test_a_matrix_as_text_is_named(graph, layout, given):
    with pytest.raises(InputError, match=r"looks like an adjacency matrix.*Save one row for each edge"):
        graph(MATRICES[layout], given=given)


def test_a_binary_file_is_named_by_its_first_bytes(tmp_path, graph):
    with closing(sqlite3.connect(tmp_path / "made.db")) as database:
        database.execute("create table edges (source, target)")
    for contents, kind in [
        ((tmp_path / "made.db").read_bytes(), "a SQLite database"),
        (pickle.dumps(RING), "a pickle"),
        (gzip.compress(b"1,2\n"), "compressed with gzip"),
        (pd.DataFrame(RING, columns=ENDS).to_parquet(), "a Parquet file"),
    ]:
        for given in ({}, {"encoding": "cp1252"}):
            with pytest.raises(InputError, match=f"is not text, but {kind}"):
                graph(contents, name="graph.db", given=given)


def test_the_advice_for_a_list_of_ones_gives_the_features(tmp_path, graph):
    frame = pd.DataFrame({"node": [0, 0, 0, 1, 1], "feature": [0, 2, 3, 1, 2]})
    with pytest.raises(InputError, match=r"long form.*a feature that it has") as refusal:
        graph("source,target\n0,1\n", frame.to_csv(index=False))
    lists = eval(str(refusal.value).partition("the JSON that ")[2].removesuffix(" gives."), {"frame": frame})
    found = load(tmp_path, edges=tmp_path / "edges.txt", features=write(tmp_path / "x.json", lists))
    assert found.features == [[1, 0, 1, 1], [0, 1, 1, 0]]
