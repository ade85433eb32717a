"""Two kinds of id, edges with one end, and rows of totals."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopstream.stages.sources.checks.node_kinds import different_kinds
from hopstream.storage.errors import InputError
from support.user_files import csv_text, load, write

BOUGHT = [(1, 2), (2, 1), (3, 3), (4, 1), (5, 2), (6, 3)]
ONE_KIND = (
    "follower_id,followee_id source,target user1,user2 citing,cited parent,child caller,callee "
    "employee,manager payer,payee employee_id,manager_id user_id,friend_id userA,userB from_user,to_user "
    "buyer_id,seller_id sender_id,receiver_id paper_id,cited_id product,also_bought a,b u,i id1,id2 0,1 "
    "customer_id,referrer_id numeric_id_1,numeric_id_2 :START_ID,:END_ID FromNodeId,ToNodeId von,nach "
    "nameOrig,nameDest txId1,txId2 protein1,protein2 page,link"
)
TWO_KINDS = (
    "user_id,item_id userId,movieId User-ID,ISBN uid,iid userid,itemid customer,product author,paper "
    "CustomerKey,ProductKey drug,disease users,items student_id,course_id item_id,user_id"
)


def edge_table(tmp_path, header, pairs=BOUGHT, **settings):
    path = write(tmp_path / "edges.csv", f"{header}\n{csv_text(pairs)}")
    return load(tmp_path, edges={"path": path, **settings}, random_features=1)


def test_names_of_one_kind_and_of_two():
    assert [pair for pair in ONE_KIND.split() if different_kinds(*pair.split(",")) != "no"] == []
    assert [pair for pair in TWO_KINDS.split() if different_kinds(*pair.split(",")) != "yes"] == []


@pytest.mark.parametrize("header", ["user_id,item_id", "user,joke", "kunde_id,artikel_id"])
def test_two_kinds_whose_ids_overlap_are_asked_about(tmp_path, header):
    with pytest.raises(InputError, match=r"share their ids\?.*3 id.*source.edges.shared_ids=true.*prefix"):
        edge_table(tmp_path, header)
    assert edge_table(tmp_path, header, shared_ids=True).edges == BOUGHT
    with pytest.raises(InputError, match=r"shared_ids is false.*prefix"):
        edge_table(tmp_path, header, shared_ids=False)
    prefixed = [(f"u{user}", f"i{item}") for user, item in BOUGHT]
    for answer in (None, False) if "_id" in header else ():  # a header of plain words would be asked about
        assert len(edge_table(tmp_path, header, prefixed, shared_ids=answer).ids) == 9


def test_no_question_for_one_kind_or_for_ids_that_are_apart(tmp_path):
    assert edge_table(tmp_path, "follower_id,followee_id").edges == BOUGHT
    assert len(edge_table(tmp_path, "user_id,item_id", [(a, 100 + b) for a, b in BOUGHT]).ids) == 9
    ring = [(node, (node + 1) % 6) for node in range(6)]
    assert edge_table(tmp_path, "lender_id,borrower_id", ring).edges == ring


LOOSE = {
    "csv": "source,target\n1,2\n4,\n,5\n2,3\n",
    "floats": "source,target\n1.0,2.0\n4.0,\n,5.0\n2.0,3.0\n",
    "R": '"source","target"\n1,2\n4,NA\nNA,5\n2,3\n',
    "nan": "source\ttarget\n1.0\t2.0\n4.0\tnan\nNaN\t5.0\n2.0\t3.0\n",
    "nulls": {"source": [1, 4, None, 2], "target": [2, None, 5, 3]},
    "NaN": {"source": [1, 4, float("nan"), 2], "target": [2, float("nan"), 5, 3]},
    "text nulls": {"source": ["1", "4", None, "2"], "target": ["2", None, "5", "3"]},
}


@pytest.mark.parametrize("form", LOOSE)
def test_edges_with_one_end_are_refused_or_dropped(tmp_path, caplog, form):
    if isinstance(LOOSE[form], str):
        edges = write(tmp_path / "edges.csv", LOOSE[form])
    else:
        pq.write_table(pa.table(LOOSE[form]), edges := tmp_path / "edges.parquet")
    features = write(tmp_path / "x.csv", csv_text([(node, 0.5) for node in range(1, 6)], ["id", "x"]))
    for nodes in ({"features": features}, {"random_features": 1}):
        with pytest.raises(InputError, match=r"(line 3|row 2) has no id in column 'target'.*_nodes=drop"):
            load(tmp_path, edges=edges, **nodes)
        caplog.clear()
        assert load(tmp_path, edges=edges, missing_nodes="drop", **nodes).edges == [(1, 2), (2, 3)]
        assert "2 of 4 rows lack a source or a target" in caplog.text


def test_dropping_an_edge_keeps_the_others_weights_and_lines(tmp_path):
    rows, settings = "source,target,weight\nFR,,\nFR,NA,2\n", {"random_features": 1, "missing_nodes": "drop"}
    assert load(tmp_path, edges=write(tmp_path / "e.csv", rows), **settings).edges == [("FR", "NA", 2)]
    with pytest.raises(InputError, match="line 4 has the weight"):
        load(tmp_path, edges=write(tmp_path / "e.csv", rows + "NA,DE,-1\n"), **settings)


SHOPS = [(f"shop-{number}", number) for number in range(8)]
ROADS = "source,target\nshop-0,shop-1\nshop-1,shop-2\n"


def shops(tmp_path, rows, roads=ROADS, **settings):
    features = write(tmp_path / "x.csv", csv_text(rows, ["id", "sales"]))
    return load(tmp_path, edges=write(tmp_path / "edges.csv", roads), features=features, **settings)


@pytest.mark.parametrize(
    "name",
    ["Total", "Grand Total", "TOTAL:", "Sum", "Average", "Gesamtergebnis", "Total général", "Итого", "合计"],
)
def test_a_row_of_totals_is_refused_by_name(tmp_path, name):
    with pytest.raises(InputError, match=f"line 10: '{name}' has no edges.*totals"):
        shops(tmp_path, [*SHOPS, (name, 28)])


def test_totals_elsewhere(tmp_path):
    labels = write(tmp_path / "y.csv", "id,label\nshop-0,a\nshop-1,b\nTotal,2\n")
    for rows, settings, message in [
        ([("Total", 28), *SHOPS], {}, "line 2: 'Total'"),
        ([*SHOPS, ("", 28)], {}, "line 10 has no id.*remove the row"),
        ([*enumerate(range(8)), ("Total", 28)], {}, "'Total'.*row of totals. Remove that row.$"),
        (SHOPS, {"labels": labels}, "'Total'.*line 4"),
        (SHOPS, {"labels": labels, "missing_nodes": "zeros"}, "y.csv, line 4: 'Total'"),
    ]:
        with pytest.raises(InputError, match=message):
            shops(tmp_path, rows, **settings)


def test_a_node_may_be_called_total(tmp_path, caplog):
    assert "Total" in shops(tmp_path, [*SHOPS, ("Total", 3)], ROADS + "Total,Total\n").ids
    assert "Totally" in shops(tmp_path, [*SHOPS, ("Totally", 3)]).ids and not caplog.text
    assert "mean" in shops(tmp_path, [*SHOPS[:2], ("mean", 3), *SHOPS[2:]]).ids
