"""A table is encoded without a setting if any of its cells is no number, and each column as what it is."""

import logging
import subprocess
import sys
import uuid
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

import hopstream
from hopstream.stages.sources.formats.tables import text
from hopstream.storage.encoded_columns import original_columns
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TYPE_FEATURES
from hopstream.storage.workdir_view import finished_store
from support.label_files import saved
from support.user_files import load

ROWS = 60
EDGES = np.array([[0, 1], [1, 2], [2, 0]])
RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.normal(50, 10, ROWS).round(2)


def frame(**columns):
    return pd.DataFrame({"id": range(len(next(iter(columns.values())))), **columns})


def as_csv(folder, **columns):
    return saved(folder, frame(**columns).to_csv(index=False))


def as_parquet(folder, **columns):
    return saved(folder, pa.Table.from_pandas(frame(**columns)))


def read(folder, features, **source):
    """The features, and each column's kind if they are encoded."""
    found = load(folder, edges=saved(folder, EDGES), features=features, **source)
    return np.array(found.features), {c.name: c.kind for c in original_columns(found.data.description)}


def hop_zero(workdir, features, **settings):
    source = {"edges": EDGES, "features": features}
    hopstream.run(workdir=workdir, source=source, propagate={"hops": 1} | settings)
    return np.array(hopstream.open_hop(workdir, 0))


@pytest.mark.parametrize("save", [as_csv, as_parquet])
def test_an_ordinary_table_needs_no_setting(tmp_path, caplog, save):
    caplog.set_level(logging.INFO)
    table = save(
        tmp_path,
        email=[f"user{row}@example.org" for row in range(ROWS)],
        age=[None if row % 9 == 0 else 20 + row % 40 for row in range(ROWS)],
        member=AMOUNTS > 50,
        plan=["basic", "pro", None] * 20,
        joined=pd.date_range("2023-01-01", periods=ROWS, freq="5D"),
        note=[" ".join(RANDOM.choice(["late", "parcel", "kind", "staff", "price"], 5)) for _ in range(ROWS)],
    )
    values, kinds = read(tmp_path, table)
    assert list(kinds.values()) == ["skip", "number", "number", "category", "date", "text"]
    assert [caplog.text.count(f"'{name}'") for name in kinds] == [1] * 6
    assert values.tolist() == read(tmp_path, {"path": table, "vectorize": True})[0].tolist()


@pytest.mark.parametrize("save", [as_csv, as_parquet])
def test_a_table_of_numbers_is_used_as_it_is_and_under_the_same_recipe(tmp_path, save):
    table = save(tmp_path, a=AMOUNTS, b=AMOUNTS > 50)
    files = (table, {"path": table, "vectorize": False})
    unasked, plain = (load(tmp_path, edges=saved(tmp_path, EDGES), features=each) for each in files)
    assert unasked.features == np.float32([AMOUNTS, AMOUNTS > 50]).T.tolist()
    assert unasked.data.features.identity == plain.data.features.identity


@pytest.mark.parametrize("ids", ["id", "row"])
@pytest.mark.parametrize(("last", "kind"), [("5+", "category"), ("", "number"), ("$4", "number")])
def test_one_cell_far_down_decides(tmp_path, monkeypatch, ids, last, kind):
    monkeypatch.setattr("hopstream.stages.sources.features.sampling.COLUMN_CELLS", 50)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 4000)
    table = frame(rooms=[1, 2, 3, 4] * 300 + [last], size=7)
    contents = table.to_csv(index=False, columns=table.columns[int(ids == "row") :])
    file = {"path": saved(tmp_path, contents), "id": ids}
    values, kinds = read(tmp_path, file)
    assert kinds == {"rooms": kind, "size": "number"}
    assert values.tolist() == read(tmp_path, file | {"vectorize": True})[0].tolist()
    with pytest.raises(InputError, match="line 1,202"):
        read(tmp_path, file | {"vectorize": False})


def test_a_finished_run_is_known_to_be_encoded_without_reading_again(tmp_path, monkeypatch):
    table = as_csv(tmp_path, a=[*range(400), None])
    first = hop_zero(tmp_path / "work", table)
    monkeypatch.delattr("hopstream.stages.sources.formats.tables.table.Table.batches")
    assert first.shape == (401, 2) and (hop_zero(tmp_path / "work", table) == first).all()


def test_new_data_is_read_as_the_first_was(tmp_path):
    plans = hop_zero(tmp_path / "plans", frame(rooms=["1", "2", "5+"] * 9))
    again = hop_zero(tmp_path / "more plans", frame(rooms=[1, 2, 2]), like=tmp_path / "plans")
    assert again.tolist() == plans[[0, 1, 1]].tolist()
    hop_zero(tmp_path / "numbers", frame(a=AMOUNTS))
    with pytest.raises(InputError, match="row 2, column 'a' is empty"):
        hop_zero(tmp_path / "gaps", frame(a=[1, None, 2]), like=tmp_path / "numbers")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([1, 2, 3, 4, "5+"], "category"),
        (["<1", 1, 2, "3-5", "6 or more"] * 9, "category"),
        ([2, 4, 4, "more"] * 9, "category"),
        ([*range(18, 60)] * 3 + ["60+"], "category"),
        ([*range(100, 160), *(f"PC {n}" for n in range(20))] * 2, "category"),
        (["4G", "LTE", "3G", "4G"] * 9, "category"),
        (["3G", "4G", "5G"] * 9, "category"),
        (["1st", "2nd", "3rd"] * 9, "category"),
        (["5 kg", "300 g"] * 9, "category"),
        (["< 1 year", "2 years", "3 years", "10+ years"] * 9, "category"),
        (["1 bed", "2 beds", "0"] * 9, "number"),
        (["Austin, TX", "Dallas, TX", "Buffalo, New York", "New York, New York"] * 9, "category"),
    ],
)
def test_scales_and_codes_are_categories(tmp_path, cells, kind):
    assert read(tmp_path, as_csv(tmp_path, x=cells))[1] == {"x": kind}


def test_amounts_with_stray_words_are_all_refused_at_once(tmp_path):
    table = as_csv(
        tmp_path,
        price=[*AMOUNTS[6:], *["unknown"] * 6],
        visits=[*range(1000, 1059), "5000+"],
        stars=[1, 2, 3] * 19 + [1, "x", 2],
        mass=[f"{amount} kg" for amount in AMOUNTS[1:]] + ["heavy"],
        users=[*AMOUNTS[1:], "5 million"],
        opened=["01/02/2024", "03/04/2024"] * 30,
    )
    with pytest.raises(InputError) as refusal:
        read(tmp_path, table)
    for word in ("'unknown'", "'5000+'", "'x'", "'heavy'", "'5 million'", "dates=day_first"):
        assert word in str(refusal.value)


TAGS = [["jazz"], ["folk", "jazz"], ["jazz", "folk"], ["pop", "folk", "hip hop"], ["hip hop", "pop"], []] * 5


@pytest.mark.parametrize(
    "spell",
    [
        "|".join,
        "; ".join,
        ", ".join,
        str,
        lambda tags: str(np.array(tags)),
        lambda tags: f"{{{','.join(tags)}}}",
        None,
    ],
)
def test_each_tag_gets_a_column(tmp_path, spell):
    table = as_csv(tmp_path, x=list(map(spell, TAGS))) if spell else as_parquet(tmp_path, x=TAGS)
    values, kinds = read(tmp_path, table)
    assert kinds == {"x": "tags"}
    assert values.tolist() == [
        [t in tags for t in ("folk", "hip hop", "jazz", "pop", "other")] for tags in TAGS
    ]


def test_tags_of_new_data_may_be_saved_otherwise(tmp_path):
    hop_zero(tmp_path / "first", frame(x=[["Austin, TX"], ["Austin, TX", "Rome"]] * 3))
    again = hop_zero(tmp_path / "again", frame(x=["rome|Austin, TX", "Oslo", ""]), like=tmp_path / "first")
    assert again.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: str(pd.Timedelta(seconds=n)),
        lambda n: str(timedelta(seconds=n)),
        lambda n: pd.Timedelta(seconds=n).isoformat(),
        lambda n: f"{n // 3600}h {n % 3600 // 60}m {n % 60}s",
        lambda n: f"{n // 60}:{n % 60:02}",
        "{} kg".format,
        lambda n: f"{n / 1000}km",
        "{:,} m²".format,
    ],
)
def test_durations_and_measures_are_their_numbers(tmp_path, spell):
    seconds = [600 + 4001 * row for row in range(ROWS)]
    values, kinds = read(tmp_path, {"path": as_csv(tmp_path, x=list(map(spell, seconds)), y=AMOUNTS)})
    expected, _ = read(tmp_path, {"path": as_csv(tmp_path, x=seconds, y=AMOUNTS), "vectorize": True})
    assert kinds["x"] == "number"
    np.testing.assert_allclose(values, expected, atol=1e-6)


def test_new_data_in_another_unit_is_refused(tmp_path):
    hop_zero(tmp_path / "first", frame(a=["1 kg", "2 kg", "4 kg"], b=[1, 2, 3], c=["1h", "2h", "9h"]))
    with pytest.raises(InputError, match=r"(?s)was in kg.*without a unit.*was a duration"):
        hop_zero(
            tmp_path / "again", frame(a=["1 lb"] * 3, b=["1 k"] * 3, c=["1"] * 3), like=tmp_path / "first"
        )


@pytest.mark.parametrize("form", ["feather", "parquet", "frame"])
def test_a_declared_category_of_numbers_is_a_category(tmp_path, form):
    table = frame(plan=pd.Categorical([10, 20, 30] * 2))
    if form != "frame":
        getattr(table, f"to_{form}")(table := tmp_path / f"nodes.{form}")
    assert hop_zero(tmp_path / "work", table).tolist() == np.eye(4)[[0, 1, 2] * 2].tolist()


@pytest.mark.parametrize(
    "layout",
    [
        "%a %b %d %H:%M:%S +0000 %Y",
        "%a %b %e %H:%M:%S %Y",
        "%a %b %e %H:%M:%S UTC %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
        "%Y-%m-%dT%H:%M:%S+00:00[Europe/London]",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_dates_as_programs_write_them(tmp_path, layout):
    times = [datetime(2023, 1, 3, tzinfo=UTC) + timedelta(seconds=400_003 * row) for row in range(30)]
    values, kinds = read(tmp_path, as_csv(tmp_path, x=[each.strftime(layout) for each in times]))
    assert (
        kinds == {"x": "date"}
        and values.tolist() == read(tmp_path, as_parquet(tmp_path, x=times))[0].tolist()
    )


@pytest.mark.parametrize("save", [as_csv, as_parquet])
def test_the_category_na_is_kept_apart_from_empty_cells(tmp_path, save):
    values, _ = read(tmp_path, save(tmp_path, region=[None, "EU", "NA"] * 3))
    assert values.tolist() == np.eye(4)[[0, 1, 2] * 3].tolist()
    alone, _ = read(tmp_path, save(tmp_path, region=["NA", "EU"] * 3))
    assert alone.tolist() == read(tmp_path, save(tmp_path, region=[None, "EU"] * 3))[0].tolist()


@pytest.mark.parametrize("scale", [1e-9, 1, 100])
@pytest.mark.parametrize("codes", [1, 6, 40])
@pytest.mark.parametrize("usual", [AMOUNTS, 1000 + AMOUNTS / 10, 1.0 * (AMOUNTS > 65)])
def test_a_code_of_999999_does_not_flatten_a_column(tmp_path, usual, codes, scale):
    clean, spoilt = (
        read(tmp_path, {"path": as_parquet(tmp_path, x=[*usual * scale, *more]), "vectorize": True})[0][:, 0]
        for more in ([], [999999] * codes)
    )
    assert spoilt[:ROWS].tolist() == clean.tolist() and clean.std() > 0.15
    assert clean.max() < spoilt[-1] < 50


@pytest.mark.parametrize("save", [as_csv, as_parquet])
def test_standardize_keeps_unix_times_of_one_minute_apart(tmp_path, save):
    times = 1_700_000_000 + np.arange(ROWS)
    first = hop_zero(tmp_path / "first", {"path": save(tmp_path, at=times), "standardize": True})
    np.testing.assert_allclose(first[:, 0], (times - times.mean()) / times.std(), atol=1e-6)
    again = hop_zero(tmp_path / "again", save(tmp_path, at=[*times[:2], 0]), like=tmp_path / "first")
    assert again[:2].tolist() == first[:2].tolist()


@pytest.mark.parametrize("name", ["class", "target", "index", "split"])
@pytest.mark.parametrize("own_file", [False, True])
def test_a_feature_may_be_called_like_labels_or_row_numbers(tmp_path, name, own_file):
    churned = {"churned": [0, 1] * 30}
    table = as_csv(tmp_path, **{name: AMOUNTS}, **({} if own_file else churned))
    labels = as_csv(tmp_path, **churned) if own_file else {"path": table, "column": "churned"}
    assert read(tmp_path, table, labels=labels)[0][:, 0].tolist() == np.float32(AMOUNTS).tolist()


def test_copies_of_labels_splits_and_row_numbers_stay_out(tmp_path):
    churned = [0, 1] * 30
    table = as_csv(tmp_path, index=[*range(30)] * 2, label=churned, split=["train", "test"] * 30, a=AMOUNTS)
    assert read(tmp_path, table, labels=as_csv(tmp_path, churned=churned))[0].shape == (ROWS, 1)


def test_arrows_dates_past_the_year_9999(tmp_path):
    seconds = [1_700_000_000 + 86_400 * day for day in range(8)] + [253_402_300_799]
    ends = pa.array(seconds, pa.timestamp("s", "Europe/Berlin"))
    values, kinds = read(tmp_path, saved(tmp_path, pa.table({"id": range(9), "ends": ends})))
    assert kinds == {"ends": "date"} and np.diff(values[:, 0]).min() > 0.3


def test_extension_arrays_are_read_as_what_they_store(tmp_path):
    ids = [uuid.UUID(int=n) for n in range(6)]
    table = pa.table(
        {
            "id": pa.array([each.bytes for each in ids], pa.uuid()),
            "shop": pa.array([each.bytes for each in ids[:2] * 3], pa.uuid()),
            "about": pa.array(['{"a": 1}', '{"a": 2}'] * 3, pa.json_()),
            "month": pa.array(pd.period_range("2024-01", periods=6, freq="M").array),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(24.0).reshape(6, 2, 2)),
        }
    )
    found = load(
        tmp_path,
        edges=saved(tmp_path, f"source,target\n{ids[0]},{ids[5]}\n"),
        features=saved(tmp_path, table),
    )
    kinds = [column.kind for column in original_columns(found.data.description)]
    assert found.ids == list(map(str, ids)) and kinds == ["category", "category", "number", "list"]
    assert found.features[5][-4:] == [20, 21, 22, 23]


def test_decimal_ids_are_integers(tmp_path):
    def ids(*numbers):
        return pa.array(map(Decimal, numbers), pa.decimal128(38, 10))

    edges = saved(tmp_path, pa.table({"source": ids(0, 100), "target": ids(1, 2**60 + 1)}))
    features = saved(tmp_path, pa.table({"id": ids(0, 1, 100, 2**60 + 1), "a": [1, 2, 3, 4]}))
    assert load(tmp_path, edges=edges, features=features).edges == [(0, 1), (100, 2**60 + 1)]


@pytest.mark.parametrize("cells", [("1,234,567", "2,345,678"), ("1 234,5", "2 345,5")])
def test_thousands_separators_are_read_unless_encoding_is_off(tmp_path, cells):
    table = saved(tmp_path, "id;a\n0;{}\n1;{}\n2;0\n".format(*cells))
    values, kinds = read(tmp_path, table)
    assert kinds == {"a": "number"} and values[2] < values[0] <= values[1]
    with pytest.raises(InputError, match=r"line 2.*thousands separators"):
        read(tmp_path, {"path": table, "vectorize": False})


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([{"a": 1}, {"a": 2}], "skip"),
        ([b"\xff", b"a"], "skip"),
        ([[], []], "skip"),
        ([[7, 9], [9], [], [7, 8, 9]], "tags"),
        ([time(9, 30), time(17)], "number"),
        (["+442079460000", "+442079460001"], "category"),
    ],
)
def test_no_type_of_column_stops_a_run(tmp_path, cells, kind):
    assert read(tmp_path, as_parquet(tmp_path, x=cells * 6, plan="basic"))[1]["x"] == kind


def test_each_type_is_encoded_and_without_the_labels_column(tmp_path):
    source = {
        "edges": {
            "path": pd.DataFrame({"customer": [0, 1, 2], "product": [1, 0, 1]}),
            "source_type": "customer",
            "target_type": "product",
        },
        "labelled_type": "customer",
        "labels": {"path": frame(churned=[0, 1, 1]), "column": "churned"},
        "features": frame(age=[20, None, 40]),
        "nodes": {"product": {"features": frame(shelf=["a", "b"], churned=[1, 0])}},
    }
    hopstream.run(workdir=tmp_path, source=source, until="propagate", propagate={"hops": 1})
    types = finished_store(tmp_path).schema.dataset[TYPE_FEATURES]
    read = {name: [column.name for column in original_columns(about)] for name, about in types.items()}
    assert read == {"customer": ["age"], "product": ["shelf"]}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_long_texts_are_refused_within_the_budget(tmp_path):
    words = " ".join(f"word{n}" for n in RANDOM.integers(20_000, size=1500))
    table = as_parquet(tmp_path, about=[f"{row} {words}" for row in range(3000)])
    program = (
        "import atexit; from hopstream.cli import main; from hopstream.storage.machine import runtime; "
        "atexit.register(lambda: print(runtime.peak_resident_bytes())); main()"
    )
    settings = [
        f"source.edges={saved(tmp_path, EDGES)}",
        f"source.features={table}",
        "resources.memory=300MiB",
    ]
    done = subprocess.run(
        [sys.executable, "-c", program, "run", *settings], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2 and "resources.memory is 300 MiB" in done.stderr
    assert int(done.stdout) < 300 << 20
