"""The table of `predict --for`."""

import numpy as np
import pandas as pd
import pytest

from hopstream.config.request import Request
from hopstream.stages.sources.listed import positions
from hopstream.storage.errors import InputError

IDS, PAIRS = {"node_id": ["account"]}, {"node_id": [], "other_id": []}
DATED = {"node_id": [], "date": []}
DAYS = np.array(["2024-01-31", "2024-02-01"], "datetime64[us]").tolist()


def read(rows, wanted):
    return {name: values.tolist() for name, values in Request(rows=rows).listed(wanted).columns.items()}


@pytest.mark.parametrize(
    ("text", "wanted", "columns"),
    [
        ("7\n3\n7\n", IDS, {"node_id": ["7", "3", "7"]}),
        ("ann\nbob\n", IDS, {"node_id": ["ann", "bob"]}),
        ("account\nann\nbob\n", IDS, {"node_id": ["ann", "bob"]}),
        ("age,account\n30,7\n40,3\n", IDS, {"node_id": ["7", "3"]}),
        (",user_id,age\n0,7,30\n1,3,40\n", IDS, {"node_id": ["7", "3"]}),
        ("dst,src,label\n1,2,0\n3,4,1\n", PAIRS, {"node_id": ["2", "4"], "other_id": ["1", "3"]}),
        ("user,item\n1,2\n3,4\n", PAIRS, {"node_id": ["1", "3"], "other_id": ["2", "4"]}),
        ("node_id\n1\n3\n", PAIRS, {"node_id": ["1", "3"]}),
        ("day,driverId,won\n31/01/2024,1,0\n01/02/2024,3,1\n", DATED, {"node_id": ["1", "3"], "date": DAYS}),
        ("node_id,rank,other_id,score\n1,1,2,0.5\n3,1,4,0.4\n", DATED, {"node_id": ["1", "3"]}),
        ("node_id,week\n1,10\n3,11\n", DATED, {"node_id": ["1", "3"], "date": [10, 11]}),
        ("node_id,time\n1,10\n3,10.5\n", DATED, {"node_id": ["1", "3"], "date": [10, 10.5]}),
    ],
)
def test_the_columns_are_found(tmp_path, text, wanted, columns):
    (tmp_path / "for.csv").write_text(text)
    assert read(tmp_path / "for.csv", wanted) == columns


def test_lists_frames_and_arrays_stand_for_the_file(tmp_path):
    np.save(tmp_path / "pairs.npy", np.array([[1, 2], [3, 4]]))
    for rows in ([(1, 2), (3, 4)], pd.DataFrame({"a": [1, 3], "b": [2, 4]}), tmp_path / "pairs.npy"):
        assert read(rows, PAIRS) == {"node_id": [1, 3], "other_id": [2, 4]}
    for rows in ([6, 7], range(6, 8), pd.Series([6, 7], [3, 1]), pd.Index([6, 7]), np.array([6.0, 7.0])):
        assert read(rows, IDS) == {"node_id": [6, 7]}
    assert read(["ann"], IDS) == {"node_id": ["ann"]}
    assert read(list(zip([1, 3], DAYS, strict=True)), DATED) == {"node_id": [1, 3], "date": DAYS}


@pytest.mark.parametrize(
    ("text", "wanted", "cause"),
    [
        ("node_id\n", IDS, "lists no nodes"),
        ("age,height\n30,170\n", IDS, "Call one node_id"),
        ("node_id,date\n1,2024-01-31\n2,\n", DATED, "line 3.* has no date"),
        ("node_id,date\n1,01/02/2024\n", DATED, "day and month is unclear"),
        ("node_id,churned\n1,0\n3,1\n", DATED, "Call one date, or leave the others out"),
        ("node_id,date\n1,soon\n", DATED, "no date or number"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, wanted, cause):
    (tmp_path / "for.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "for.csv", wanted)


def test_ids_are_found_as_a_join_finds_them():
    wanted = np.array(["7", "007", "é", "7", "gone"], "T")
    assert positions(wanted, [np.array(["007", "e\u0301"], "T"), np.array([7])]).tolist() == [2, 0, 1, 2, -1]
    with pytest.raises(InputError, match="1 of 2 rows name a node that is not in the graph, such as '9'"):
        Request(rows=[1, 9]).listed(IDS).rows_among([np.arange(5)])


def test_at_is_a_date_or_a_number():
    for given in ("2024-01-31", "2024-01-31T01:00+01:00", DAYS[0], DAYS[0].date(), pd.Timestamp(DAYS[0])):
        assert Request(at=given).time == np.datetime64("2024-01-31")
    assert Request(at="12.5").time == Request(at=12.5).time == 12.5
