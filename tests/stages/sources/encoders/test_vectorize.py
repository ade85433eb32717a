"""`source.features.vectorize`: what each kind of column becomes, however its table was saved."""

import csv
import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hopstream.storage.encoded_columns import original_columns
from hopstream.storage.errors import InputError
from support.label_files import saved
from support.user_files import csv_text, load

ROWS = 60
RANDOM = np.random.default_rng(0)
WORDS = ["small", "power", "tours", "goods", "repairs", "café", "daily", "rates", "fresh"]
TABLE = {
    "id": list(range(ROWS)),
    "plan": RANDOM.choice(["basic", "plus", "pro"], ROWS).tolist(),
    "opened": [date(2021, 1, 1) + timedelta(days) for days in RANDOM.integers(900, size=ROWS).tolist()],
    "spend": [None if row % 7 == 3 else round(900 * RANDOM.lognormal(0, 2), 2) for row in range(ROWS)],
    "returned": (RANDOM.integers(300, size=ROWS) / 1000).tolist(),
    "active": (RANDOM.random(ROWS) < 0.5).tolist(),
    "about": [" ".join(RANDOM.choice(WORDS, 4)) for _ in range(ROWS)],
}
EDGES = np.array([[0, 1], [1, 2], [2, 0]])


def encode(folder, contents, **settings):
    """The features by the name of their column, and each column's kind."""
    features = {"path": saved(folder, contents), "vectorize": True, **settings}
    found = load(folder, edges=saved(folder, EDGES), features=features)
    values, columns = np.array(found.features), original_columns(found.data.description)
    return {each.name: values[:, each.start : each.stop] for each in columns}, [c.kind for c in columns]


def one_column(folder, cells, name="x", **settings):
    values, (kind,) = encode(folder, pa.table({"id": range(len(cells)), name: cells}), **settings)
    return values[name], kind


def as_csv(delimiter=",", empty="", above="", order=1, **spellings):
    text = io.StringIO(above)
    text.seek(len(above))
    columns = [
        [empty if cell is None else spellings.get(name, str)(cell) for cell in cells]
        for name, cells in TABLE.items()
    ]
    csv.writer(text, delimiter=delimiter).writerows([list(TABLE), *list(zip(*columns, strict=True))[::order]])
    return text.getvalue()


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


SAVED = {
    "plain": as_csv(),
    "sorted otherwise": as_csv(order=-1),
    "R": as_csv(empty="NA", active=lambda flag: str(flag).upper()),
    "American sheet": as_csv(
        above="\ufeffCustomers,,,,,,\r\n,,,,,,\r\n",
        opened="{0.month}/{0.day}/{0.year}".format,
        spend="${:,.2f} ".format,
        returned="{:.1%}".format,
        active=lambda flag: "Yes" if flag else "No",
    ),
    "German sheet": as_csv(
        ";",
        opened="{:%d.%m.%Y}".format,
        spend=lambda amount: german(f"{amount:,.2f}\u00a0€"),
        returned=lambda share: german(f"{100 * share:.1f} %"),
    ),
    "typed by hand": as_csv(
        "\t", plan=lambda plan: f" {plan.title()}.", opened="{:%d %b %Y}".format, about=str.upper
    ),
    "database": as_csv("|", empty="NULL", opened="{} 00:00:00+00:00".format, active=int),
    "pandas": pa.Table.from_pandas(
        pd.DataFrame(TABLE).astype({"plan": "category", "opened": "datetime64[ns]"})
    ),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("clean"), pa.table(TABLE))


def test_each_column_gets_its_kind(clean):
    assert clean[1] == ["category", "date", "number", "number", "number", "text"]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_is_encoded_alike_however_it_was_saved(tmp_path, clean, form):
    values, kinds = encode(tmp_path, SAVED[form])
    assert kinds == clean[1]
    for name, expected in clean[0].items():
        np.testing.assert_allclose(values[name], expected, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("form", ["plain", "American sheet"])
def test_without_the_setting_the_refusal_names_it(tmp_path, form):
    with pytest.raises(InputError, match=r"'plan', 'opened'.*source\.features\.vectorize=true"):
        encode(tmp_path, SAVED[form], vectorize=False)


def test_a_category_is_one_hot_with_a_column_for_others(clean):
    expected = np.array(TABLE["plan"])[:, None] == ["basic", "plus", "pro", "unseen"]
    assert clean[0]["plan"].tolist() == expected.tolist()


def test_a_heavy_tail_is_tamed_and_empty_cells_are_marked(clean):
    (values, marks), spend = clean[0]["spend"].T, np.array(TABLE["spend"], float)
    empty = np.isnan(spend)
    assert marks.tolist() == empty.tolist() and not values[empty].any()
    assert np.corrcoef(values[~empty], np.log(spend[~empty]))[0, 1] > 0.99
    assert abs(values).max() < 3 and values[~empty].std() == pytest.approx(1, abs=0.1)


def test_a_date_is_its_distance_and_its_cycles(clean):
    values, days = clean[0]["opened"], np.array([day.toordinal() for day in TABLE["opened"]])
    assert np.corrcoef(values[:, 0], days)[0, 1] == pytest.approx(1)
    weekdays = [{tuple(row) for row in values[days % 7 == day, 5:].round(4)} for day in range(7)]
    assert set(map(len, weekdays)) == {1} and len(set.union(*weekdays)) == 7


def test_texts_are_alike_where_they_share_words(clean):
    values, words = clean[0]["about"], [set(text.split()) for text in TABLE["about"]]
    assert (values @ values.T > 0).tolist() == [[bool(ours & theirs) for theirs in words] for ours in words]
    np.testing.assert_allclose(np.linalg.norm(values, axis=1), 1, atol=1e-6)


def test_very_many_values_are_hashed(tmp_path):
    values, kind = one_column(tmp_path, [f"shop-{row % 3000}" for row in range(9000)])
    assert kind == "category" and values.shape[1] <= 513
    assert (values[:3000] == values[3000:6000]).all() and len(np.unique(values, axis=0)) > 200


def test_codes_are_categories_and_unique_names_are_skipped(tmp_path, caplog):
    assert one_column(tmp_path, ["02134", "10001"] * 20)[1] == "category"
    assert one_column(tmp_path, [2134, 10001] * 20, "zip")[1] == "category"
    assert one_column(tmp_path, [1, 2, 3] * 9, kinds={"x": "category"})[0].shape == (27, 4)
    emails = pa.table({"id": range(40), "n": range(40), "email": [f"a{row}@b.c" for row in range(40)]})
    assert encode(tmp_path, emails)[1] == ["number", "skip"] and "'email' is skipped" in caplog.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(30), "unknown", 5], "line 32, column 'x': 'unknown' is not a number"),
        ([*["2024-01-31"] * 30, "soon"], "line 32, column 'x': 'soon' is not a date"),
        (["01/02/2024", "03/04/2024"] * 2, r"source\.features\.dates=day_first"),
        (["$3", "€4", "$5"], "different units"),
    ],
)
def test_an_unclear_cell_is_refused_by_line(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        encode(tmp_path, csv_text(enumerate(cells), ["id", "x"]))


def test_labels_in_the_table_change_no_feature(tmp_path, clean):
    for labels in (np.arange(ROWS) % 2, np.arange(ROWS) % 3):
        table = saved(tmp_path, pa.table(TABLE | {"churn": labels}))
        source = {
            "features": {"path": table, "vectorize": True},
            "labels": {"path": table, "column": "churn"},
        }
        features = load(tmp_path, edges=saved(tmp_path, EDGES), **source).features
        assert features == np.hstack(list(clean[0].values())).tolist()


@pytest.mark.parametrize("vectorize", [False, True])
def test_sparks_dense_and_sparse_vectors(tmp_path, vectorize):
    vectors = [
        {"type": 0, "size": 3, "indices": [2], "values": [1.5]},
        {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]},
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    table = {
        "path": saved(tmp_path, pa.table({"id": [2, 1, 0], "features": vectors})),
        "vectorize": vectorize,
    }
    assert load(tmp_path, edges=saved(tmp_path, EDGES), features=table).features == [
        [0, 0, 0],
        [1, 2, 3],
        [0, 0, 1.5],
    ]


@pytest.mark.parametrize("settings", [{"vectorize": False}, {"vectorize": False, "text": "drop"}, {}])
@pytest.mark.parametrize("melted", [False, True])
def test_features_in_long_form_are_refused_with_what_to_save(tmp_path, settings, melted):
    rows = [(node, name, node / 4) for node in range(400) for name in ("age", "size")]
    contents = csv_text(sorted(rows, key=lambda row: row[melted]), ["id", "variable", "value"])
    with pytest.raises(InputError, match=r"long form.*one row for each node.*pivot"):
        encode(tmp_path, contents, **settings)
