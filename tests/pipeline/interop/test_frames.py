"""`fit`, `load` and `features`, and the model in one file."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream import InputError
from hopstream.interop.frames import UsersIds
from hopstream.interop.inputs import source_with
from support.accounts import QUICK, accounts
from support.command_line import cli

PAYMENTS, ACCOUNTS, FRAUD = accounts()
KNOWN = FRAUD[:300]
TREES = QUICK | {"train": {"model": "lightgbm", "epochs": 10}, "propagate": {"hops": 1}}
PINNED = Path(__file__).parents[2] / "fixtures/saved/format-1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return hopstream.fit(
        PAYMENTS, ACCOUNTS, KNOWN, workdir=tmp_path_factory.mktemp("frames") / "run", **QUICK
    )


def test_predictions_come_in_the_users_order_types_and_names(model):
    found = model.predict()
    pd.testing.assert_index_equal(found.index, ACCOUNTS.index)
    assert list(found) == ["prediction", "probability_False", "probability_True"]
    assert found.prediction.dtype == bool and (found.prediction == FRAUD).mean() > 0.85
    assert model.summary.startswith("Predicting fraud")
    pd.testing.assert_frame_equal(model.predict(nodes=[1007, 1003, 1007]), found.loc[[1007, 1003, 1007]])
    with pytest.raises(InputError, match=r"name a node that is not in .* such as '5'"):
        model.predict(nodes=[1007, 5])
    for ids in ([2**70], [2**63, -1]):
        with pytest.raises(InputError, match=f"name a node that is not in .* such as '{ids[0]}'"):
            model.predict(nodes=ids)
    with pytest.raises(InputError, match="without dates"):
        model.predict(at="2024-01-31")


def test_a_loaded_model_builds_its_members_once(model, monkeypatch):
    expected = model.predict(nodes=[1007])
    monkeypatch.delattr("hopstream.training.candidates.member.Member.outputs")
    pd.testing.assert_frame_equal(model.predict(nodes=[1007]), expected)


def test_top_ranks_the_nodes_without_a_label(model):
    expected = model.predict().probability_True[300:].sort_index().nlargest(10)
    found = model.predict(top=10)
    assert found["rank"].tolist() == list(range(1, 11))
    pd.testing.assert_series_equal(found.score, expected, check_names=False)
    newer = model.predict(labels=FRAUD[found.index[:3]], top=100)
    assert sorted(newer.index) == sorted(set(FRAUD.index[300:]) - set(found.index[:3]))


def test_labels_may_be_a_dictionary_by_id(model, tmp_path, caplog):
    caplog.set_level("INFO", "hopstream")
    found = hopstream.fit(PAYMENTS, ACCOUNTS, KNOWN[::-1].to_dict(), workdir=tmp_path, **TREES)
    assert "`labels` leaves 100 of 400 nodes unlabelled." in caplog.messages
    np.testing.assert_array_equal(*(hopstream.open_xarray(each.path).labels for each in (found, model)))
    [first] = model.predict(top=1).index
    assert first not in model.predict(labels={first: True}, top=5).index


def test_a_dated_table_of_unclear_ends_may_hold_events_of_one_node(tmp_path):
    days = pd.date_range("2024-01-01", periods=9)
    orders = pd.DataFrame({"customer": range(9), "date": days, "count": 2, "dollars": 9.5})
    with pytest.raises(InputError, match=r"For events of one node, set source\.edges\.target=none"):
        hopstream.fit(orders, labels={"ahead": "1d"}, workdir=tmp_path)


def test_top_ranks_by_the_rare_class_though_it_sorts_first(tmp_path):
    labels = KNOWN.map({True: "fraud", False: "ok"})
    found = hopstream.fit(PAYMENTS, ACCOUNTS, labels, workdir=tmp_path, **TREES).predict(top=5)
    assert (found.score == found.probability_fraud).all() and found.score.is_monotonic_decreasing


def test_several_frames_and_files_are_read_as_one(model, tmp_path):
    PAYMENTS[:500].to_csv(tmp_path / "old.csv", index=False)
    found = model.predict([tmp_path / "old.csv", PAYMENTS[500:]], [ACCOUNTS[100:], ACCOUNTS[:100]])
    assert found.index.tolist() == [*ACCOUNTS.index[100:], *ACCOUNTS.index[:100]]
    pd.testing.assert_frame_equal(found.loc[ACCOUNTS.index], model.predict(), check_exact=True)


@pytest.mark.parametrize("form", ["name", "series", "array", "text ids"])
def test_labels_may_follow_the_rows_of_the_features(tmp_path, form):
    table, payments = ACCOUNTS.assign(fraud=FRAUD).reset_index(), PAYMENTS
    if form == "text ids":
        table, payments = table.astype({"account": str}), payments.astype(str)
    labels = {"series": table.fraud, "array": table.fraud.to_numpy()}.get(form, "fraud")
    features = table if isinstance(labels, str) else table.drop(columns="fraud")
    model = hopstream.fit(payments, features, labels, workdir=tmp_path, **TREES)
    assert model.predict().index.tolist() == table.account.tolist()
    stored = hopstream.open_xarray(tmp_path)
    assert not any("fraud" in name or "label" in name for name in stored.feature.values)
    assert stored.labels.values.tolist() == FRAUD.sort_index().tolist()


def test_features_are_named_hops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views = pd.DataFrame({"views": [4.0, 1, 7]}, pd.Index(["c", "a", "b"], name="user"))
    mean = {"graph": {"self_loops": "none"}, "propagate": {"method": "plain", "r": 0}}
    found = hopstream.features([("a", "b"), ("b", "c")], views, hops=1, **mean)
    expected = pd.DataFrame(
        {"views_hop0": [4, 1, 7], "views_hop1": [7, 7, 2.5]}, views.index, dtype=np.float32
    )
    pd.testing.assert_frame_equal(found, expected)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", [QUICK, TREES], ids=["with labels", "without"])
def test_a_saved_file_scores_alone_and_holds_no_features(tmp_path, settings, caplog):
    model = hopstream.fit(PAYMENTS, ACCOUNTS, KNOWN, workdir=tmp_path / "run", **settings)
    expected, stored = model.predict(), hopstream.open_xarray(model.path).load()
    cli("save", model.path, "--output", file := tmp_path / "fraud.hopstream")
    shutil.rmtree(model.path)
    pd.testing.assert_frame_equal(
        hopstream.load(file).predict(PAYMENTS, ACCOUNTS), expected, check_exact=True
    )
    with zipfile.ZipFile(file) as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert not any(value.tobytes() in contents for value in stored.hop_0.values[:20, :2])
    holds_ids = stored.node_id.values[:4].tobytes() in contents
    assert holds_ids == ("holds the nodes' ids and labels" in caplog.text) == (settings is QUICK)
    with pytest.raises(InputError, match=r"which is gone\. Give source\.edges"):
        hopstream.load(file).predict()


def test_a_damaged_or_newer_file_is_refused(model, tmp_path):
    whole, file = model.save(tmp_path / "whole.hopstream").read_bytes(), tmp_path / "other.hopstream"
    middle = whole.index(b"model.json") + 100
    for contents in (b"id,label\n", whole[:-100], whole[:middle] + b"\0\1\2" + whole[middle + 3 :]):
        file.write_bytes(contents)
        assert "is not a saved model, or is damaged" in cli("predict", file, "--output", "p.csv", status=2)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("hopstream.json", json.dumps({"format": 2}))
    with pytest.raises(InputError, match=r"has format 2, .* Upgrade hopstream"):
        hopstream.load(file)
    file.write_text("mine")
    with pytest.raises(InputError, match="exists and is not a saved model"):
        model.save(file)


def test_a_file_of_format_1_still_gives_its_predictions():
    edges, features, expected = (
        pd.read_csv(PINNED / f"{name}.csv") for name in ("edges", "features", "scores")
    )
    found = hopstream.load(PINNED / "model.hopstream").predict(edges, features)
    pd.testing.assert_frame_equal(found.reset_index(), expected, check_dtype=False, atol=1e-5)


def test_a_loaded_model_notices_that_its_store_was_made_again(tmp_path):
    model = hopstream.fit(PAYMENTS, ACCOUNTS, KNOWN, workdir=tmp_path, **TREES)
    pd.testing.assert_frame_equal(model.predict(nodes=[1007]), model.predict(nodes=[1007]))
    hopstream.fit(PAYMENTS[50:], ACCOUNTS, KNOWN, workdir=tmp_path, **TREES)
    with pytest.raises(InputError, match=r"edges .* have changed"):
        model.predict(nodes=[1007])


@pytest.mark.parametrize("form", ["name", "series", "frame", "mapping", "file"])
def test_the_row_numbers_that_sorting_leaves_are_not_taken_for_ids(tmp_path, form):
    table = ACCOUNTS.assign(fraud=FRAUD).reset_index().sort_values("age")
    forms = {"series": table.fraud[::-1], "frame": table[["fraud"]], "mapping": {"path": table.fraud.values}}
    features = table.drop(columns="fraud") if form in forms else table
    if form == "file":
        table.to_csv(features := tmp_path / "accounts.csv", index=False)
    source = source_with(None, PAYMENTS, features, forms.get(form, "fraud"))
    workdir = hopstream.run(source=source, workdir=tmp_path, until="propagate", **TREES).workdir
    stored = hopstream.open_xarray(workdir)
    assert stored.node_id.values.tolist() == sorted(ACCOUNTS.index) and "fraud" not in stored.feature.values
    assert stored.labels.values.tolist() == FRAUD.sort_index().tolist()


def test_labels_indexed_by_a_column_of_ids_are_not_matched_by_row_number():
    table = pd.DataFrame({"id": [2, 0, 1], "age": [5.0, 6, 7]})
    labels = source_with(None, None, table, pd.Series(["two", "zero", "one"], table.id.values))["labels"]
    assert labels["path"].set_index("id").label.to_dict() == {0: "zero", 1: "one", 2: "two"}


def test_ids_take_the_users_type_only_if_they_fit_it(tmp_path):
    def typed(dtype, **columns):
        pd.DataFrame({"id": np.array([1, 2]).astype(dtype), "age": 0.5}).to_parquet(
            tmp_path / "nodes.parquet"
        )
        ids = UsersIds({"source": {"features": {"path": tmp_path / "nodes.parquet", "id": "id"}}})
        return ids.typed(pd.DataFrame(columns)).to_dict("list")

    assert typed(str, node_id=[1], other_id=[2]) == {"node_id": ["1"], "other_id": ["2"]}
    assert typed(np.int32, node_id=[1, 2**40]) == {"node_id": [1, 2**40]}


def test_a_list_of_labels_may_have_gaps_and_look_like_files():
    for texts in (["a.org", "b.com", "a.org"], ["a", np.nan, "b"]):
        labels = source_with(None, None, ACCOUNTS[:3], texts)["labels"]
        assert labels["path"].label.equals(pd.Series(texts, ACCOUNTS.index[:3]))


def test_labels_that_cannot_be_matched_with_the_rows_are_refused(tmp_path):
    table = ACCOUNTS.reset_index()
    joined = pd.concat([table[:200], table[200:].reset_index(drop=True)])
    for features, labels, problem in (
        (table, KNOWN.to_numpy(), "300 labels for 400 rows"),
        (joined, (joined.age > 0)[:300], "index of labels or of features has repeats"),
        (ACCOUNTS, "fraudd", "^`labels`.* 'fraudd'.* 'age', 'plan'"),
        (None, "links", '{"kind": "links"}'),
    ):
        with pytest.raises(InputError, match=problem):
            hopstream.fit(PAYMENTS, features, labels, workdir=tmp_path, **TREES)


def test_new_frames_keep_their_order_even_after_a_restart(model, monkeypatch):
    expected, newer = model.predict()[::-1], ACCOUNTS[::-1].rename_axis(None)
    for started in (1.0, 2.0):
        monkeypatch.setattr("psutil.boot_time", lambda started=started: started)
        pd.testing.assert_frame_equal(model.predict(PAYMENTS, newer), expected, check_names=False)
    pd.testing.assert_frame_equal(model.predict(nodes="1007"), expected.loc[[1007]])


def test_a_saved_forecast_answers_in_the_order_of_the_new_features(tmp_path):
    events = PAYMENTS.assign(day=np.arange(len(PAYMENTS)) % 60)
    edges = {"path": events, "time": "day"}
    model = hopstream.fit(edges, ACCOUNTS, {"ahead": 10}, workdir=tmp_path / "run", **TREES)
    expected = model.predict()
    assert "age" in hopstream.open_xarray(model.path).feature.values
    loaded = hopstream.load(model.save(tmp_path / "saved"))
    shutil.rmtree(model.path)
    pd.testing.assert_frame_equal(loaded.predict(events, ACCOUNTS[::-1]), expected[::-1])


def test_a_saved_file_is_refused_where_it_will_not_do(model, tmp_path):
    file = model.save(tmp_path / "saved")
    assert "but a file" in cli("status", file, status=2)
    assert "neither a hop store nor" in cli("export", file, "--output", tmp_path / "hops.npy", status=2)
    with pytest.raises(InputError, match="holds only the model auto"):
        hopstream.load(file, "previous")
    with pytest.raises(TypeError, match=r"save\(\)"):
        pickle.dumps(model)
