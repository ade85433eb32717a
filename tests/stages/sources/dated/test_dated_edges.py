"""The times and own columns of edges and nodes, as the history shows them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from hopstream.config.in_memory import GivenArrays
from hopstream.config.loading import as_overrides, load_settings
from hopstream.stages.timeline import DAY
from hopstream.storage.errors import InputError
from hopstream.storage.preparation import FeaturePreparation
from support.events import orders, plain_history, read_dated, saved, typed
from support.user_files import load, read_whole

AHEAD = {"ahead": "14d"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return read_dated(folder, edges=typed(saved(folder, orders(), "orders.parquet")), labels=AHEAD)


def seconds(dates):
    return (pd.Series(dates) - pd.Timestamp(0)).dt.total_seconds()


def test_the_history_of_a_file_equals_a_plain_reference(clean):
    frame = orders().rename(columns={"customer": "source", "product": "target"})
    some = clean.history.sample(25, random_state=0)
    nodes, dates = some.index.get_level_values(0), seconds(some.index.get_level_values(1))
    expected = plain_history(
        frame.assign(time=seconds(frame.day)), nodes, dates, clean.columns, clean.schema, DAY
    )
    np.testing.assert_allclose(some, expected, rtol=1e-6)
    assert {"events: sum of amount in the last 14 days", "events: share with channel = web ever"} < {*some}


def in_zones(frame):
    east = (frame.day + pd.Timedelta("5h30min")).dt.strftime("%Y-%m-%dT%H:%M+05:30")
    west = (frame.day - pd.Timedelta("8h")).dt.strftime("%Y-%m-%d %H:%M:%S-0800")
    return np.choose(frame.index % 3, [east, west, frame.day.dt.strftime("%Y-%m-%d")])


SPELLINGS = {
    "shuffled": lambda frame: frame.sample(frac=1, random_state=1),
    "columns reversed": lambda frame: frame.iloc[:, ::-1],
    "zones": lambda frame: frame.assign(day=in_zones(frame)),
    "day first": lambda frame: frame.assign(day=frame.day.dt.strftime("%d/%m/%Y")),
    "unix": lambda frame: frame.assign(day=seconds(frame.day) * 1000).rename(columns={"day": "timestamp"}),
    "compact": lambda frame: frame.assign(day=frame.day.dt.strftime("%Y%m%d")).rename(
        columns={"day": "date"}
    ),
    "money": lambda frame: frame.assign(amount=frame.amount.map("${:,.2f}".format, na_action="ignore")),
    "letter case": lambda frame: frame.assign(
        channel=frame.channel.where(frame.index % 2 > 0, frame.channel.str.upper())
    ),
    "ids": lambda frame: frame.assign(order_id=frame.index[::-1], InvoiceNo=frame.index // 3).reset_index(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_ordinary_file_gives_the_clean_result(tmp_path, clean, spelling):
    read = read_dated(tmp_path, edges=typed(saved(tmp_path, SPELLINGS[spelling](orders()))), labels=AHEAD)
    pd.testing.assert_frame_equal(read.history, clean.history, check_exact=True)
    pd.testing.assert_frame_equal(read.examples, clean.examples)


def test_events_without_a_date_are_counted_and_left_out(tmp_path, clean, caplog):
    frame = pd.concat([orders(1)[:7].assign(day=pd.NaT), orders()])
    read = read_dated(tmp_path, edges=typed(saved(tmp_path, frame)), labels=AHEAD)
    assert f"7 of {len(frame)} rows have no date. They are left out." in caplog.text
    assert read.data.edges.count == len(frame) - 7
    pd.testing.assert_frame_equal(read.history, clean.history, check_exact=True)


def test_events_of_one_node_have_a_history_and_no_edges(tmp_path, clean):
    edges = {"path": saved(tmp_path, orders().drop(columns="product")), "target": "none"}
    read = read_dated(tmp_path, edges=edges, labels=AHEAD)
    assert read.data.edges.count == 0
    pd.testing.assert_frame_equal(
        read.history, clean.history.loc[:, ~clean.history.columns.str.contains("partners")]
    )


def test_a_column_of_types_gives_a_history_for_each(tmp_path, clean):
    edges = typed(saved(tmp_path, orders()), type="channel")
    read = read_dated(tmp_path, edges=edges, labels=AHEAD | {"relation": "web"})
    counts = read.history[[f"{channel}: count ever" for channel in ("web", "app", "shop")]]
    assert counts.sum(axis=1).tolist() == clean.history["events: count ever"].tolist()


@pytest.mark.parametrize(("columns", "names"), [(None, ["statusId"]), (["basket_id"], ["basket_id"])])
def test_ids_are_categories_if_they_are_few_or_listed(tmp_path, columns, names):
    frame = (
        orders()
        .iloc[:, :3]
        .assign(statusId=lambda rows: rows.index % 2, basket_id=lambda rows: rows.index // 3)
    )
    read = read_dated(tmp_path, edges=typed(saved(tmp_path, frame), columns=columns), labels=AHEAD)
    assert [column.name for column in read.schema.relations["edges"].columns if column.slots] == names
    assert len(read.schema.relations["edges"].columns) == 1


def like(read):
    store = SimpleNamespace(schema=SimpleNamespace(dataset=read.data.description))
    return SimpleNamespace(store=store, types=read.data.typed.schema, features=lambda _: FeaturePreparation())


def test_new_data_is_read_with_the_trained_columns(tmp_path, clean):
    later = orders(1).assign(day=pd.Timestamp("2024-06-01"), channel="fax")
    frame = pd.concat([later, orders()]).assign(shipped=pd.Timestamp("2025-01-01")).iloc[:, ::-1]
    read = read_dated(tmp_path, like(clean), edges=typed(saved(tmp_path, frame)), labelled_type="customer")
    assert read.schema.clock.show(read.schema.end) == "2024-06-02"
    pd.testing.assert_frame_equal(*(each.history_at(clean.ids, "2024-04-01") for each in (read, clean)))


def customers(seed, numbers, first_day):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "customer_id": [f"c{number}" for number in numbers],
            "joined": pd.Timestamp(first_day) + pd.to_timedelta(random.integers(9, size=len(numbers)), "D"),
            "income": random.lognormal(3 * seed, 1, len(numbers)),
            "plan": random.choice([f"plan {seed}", "free"], len(numbers)),
            "upgraded": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(90, size=len(numbers)), "D"),
        }
    )


@pytest.mark.parametrize(("seed", "options"), [(0, {}), (1, {"standardize": True}), (2, {"reduce": 2})])
def test_nothing_on_or_after_a_date_changes_the_inputs_at_it(tmp_path, seed, options):
    """The later orders and customers have other values, categories and empty cells."""
    date, early = (
        pd.Timestamp("2024-02-01") + pd.Timedelta(days=15 * seed),
        customers(0, range(25), "2024-01-01"),
    )
    past, reads = orders(seed, 1500).query("day < @date"), []
    for version in (1, 2):
        later = orders(version + 10, 500 * version, 25 + 10 * version).query("day >= @date")
        later = later.assign(amount=later.amount * 100**version, channel=later.channel + "x" * (version - 1))
        people = pd.concat([customers(version, range(25, 25 + 10 * version), date), early])
        people["upgraded"] = people.upgraded.where(
            people.upgraded < date, date + pd.Timedelta(days=version - 1)
        )
        labels = pd.DataFrame(
            {
                "customer": "c1",
                "asof": pd.date_range("2024-01-20", periods=5, freq="20D"),
                "y": [0, 1, 0, 1, version - 1],
            }
        )
        folder = tmp_path / str(version)
        folder.mkdir()
        read = read_dated(
            folder,
            edges=typed(saved(folder, pd.concat([later, past]))),
            features={"path": saved(folder, people, "people.csv"), "time": "joined"} | options,
            labelled_type="customer",
            labels={"path": saved(folder, labels, "labels.csv"), "time": "asof"},
        )
        features = read_whole(read.data.typed.features["customer"])[read.ids.get_indexer(early.customer_id)]
        reads.append(
            np.hstack(
                [features, *(read.history_at(early.customer_id, date - pd.Timedelta(days=n)) for n in (0, 9))]
            )
        )
    np.testing.assert_array_equal(*reads)


def test_a_node_s_dates_become_ages_and_its_edges_wait_for_it(tmp_path):
    people = pd.DataFrame(
        {
            "id": ["a", "b", "c"],
            "joined": ["2024-01-01", "2024-01-20", None],
            "paid": ["2024-01-05", "2024-03-01", None],
        }
    )
    friends = pd.DataFrame({"source": ["a", "a"], "target": ["b", "c"]})
    labels = pd.DataFrame({"id": ["a", "b", "c"], "label": [0, 1, 0]})
    read = read_dated(
        tmp_path,
        edges=saved(tmp_path, friends),
        features={"path": saved(tmp_path, people, "people.csv"), "time": "joined"},
        labels={"path": saved(tmp_path, labels, "labels.csv"), "time": "2024-01-20"},
        splits={"path": saved(tmp_path, labels.assign(label=["train", "valid", "test"]), "splits.csv")},
    )
    shown = ["time since joined", "time since paid", "events out: count ever"]
    np.testing.assert_array_equal(
        read.history[shown], [[19, 15, 0], [np.nan, np.nan, 0], [np.nan, np.nan, 0]]
    )
    np.testing.assert_array_equal(read.history_at(["a"], "2024-01-21")[shown], [[20, 16, 1]])


@pytest.mark.parametrize("name", ["last_order", "DateLastSeen", "updated_at"])
def test_a_date_that_later_events_overwrite_is_no_input(tmp_path, caplog, name):
    people = orders().groupby("customer").day.agg(joined="min", **{name: "max"}).reset_index()
    features = {"path": saved(tmp_path, people, "people.csv"), "time": "joined"}
    read = read_dated(tmp_path, edges=typed(saved(tmp_path, orders())), features=features, labels=AHEAD)
    assert [each.column for each in read.columns if each.relation is None] == ["joined"]
    assert f"leaving out column '{name}'" in caplog.text


def test_nor_is_it_where_unix_times_stay_numbers(tmp_path):
    frame = orders().assign(day=seconds(orders().day).astype(int))
    people = frame.groupby("customer").agg(last_order=("day", "max"), last_amount=("amount", "last"))
    features = saved(tmp_path, people.reset_index(), "people.csv")
    edges = typed(saved(tmp_path, frame))
    read = read_dated(tmp_path, edges=edges, features=features, labels={"ahead": 14 * DAY})
    assert read.data.typed.schema.widths["customer"] == 1 and all(each.relation for each in read.columns)


@pytest.mark.parametrize(
    ("never", "count", "form"), [(0, 5, "unix"), (-1, 5, "unix"), (0, 400, "unix"), (0, 5, "compact")]
)
def test_nor_is_it_where_a_number_stands_for_never(tmp_path, caplog, never, count, form):
    days = orders().groupby("customer").day.max()
    numbers = (seconds(days) if form == "unix" else days.dt.strftime("%Y%m%d")).astype(int)
    idle = pd.Series(never, [f"idle{number}" for number in range(count)])
    people = pd.concat([idle, numbers]).rename_axis("customer").to_frame("last_order")
    people = people.assign(last_amount=np.arange(len(people)) // 350).reset_index()
    features = saved(tmp_path, people, "people.csv")
    read = read_dated(tmp_path, edges=typed(saved(tmp_path, orders())), features=features, labels=AHEAD)
    assert read.data.typed.schema.widths["customer"] == 1 and all(each.relation for each in read.columns)
    assert "leaving out column 'last_order'" in caplog.text


def test_dates_that_the_top_of_a_table_lacks_are_not_taken_for_features(tmp_path):
    people = customers(0, range(400), "2024-01-01")
    path = saved(tmp_path, people.assign(upgraded=people.upgraded[350:]), "people.csv")
    settings = {"edges": typed(saved(tmp_path, orders())), "labels": AHEAD}
    with pytest.raises(InputError, match=r"'upgraded' holds dates.*source\.features\.kinds"):
        read_dated(tmp_path, features=path, **settings)
    read = read_dated(tmp_path, features={"path": path, "kinds": {"upgraded": "date"}}, **settings)
    assert read.schema.node_dates == {"customer": ["joined", "upgraded"]}


def test_undated_labels_read_a_dated_file_as_any_other(tmp_path):
    labels = saved(tmp_path, pd.DataFrame({"id": ["c1", "c10"], "label": [0, 1]}), "labels.csv")
    path = saved(tmp_path, orders())
    edges = {"path": path, "source": "customer", "target": "product"}
    read = load(tmp_path, edges=edges, labels=labels, random_features=0)
    assert read.data.timeline is None and len(read.edges) == len(orders())
    ignoring = load(tmp_path, edges=edges | {"time": "none"}, labels=labels, random_features=0)
    assert read.data.edges.identity == ignoring.data.edges.identity


def test_a_split_by_date_asks_as_of_when_undated_labels_are(tmp_path):
    people = customers(0, range(25), "2024-01-01").assign(label=[0, 1, 0, 1, 1] * 5)
    path, edges = (
        saved(tmp_path, people, "people.csv"),
        {"path": saved(tmp_path, orders()), "source": 0, "target": 1},
    )
    settings = {
        "labels": path,
        "splits": {"path": path, "column": "joined", "valid_from": "2024-01-06"},
        "random_features": 0,
    }
    with pytest.raises(
        InputError, match=r"column 'day'.*As of when.*source\.labels\.time.*source\.edges\.time=none"
    ):
        load(tmp_path, edges=edges, **settings)
    read = load(tmp_path, edges=edges | {"time": "none"}, **settings)
    times = pd.Series(read_whole(read.data.node_times), read.ids)
    assert times[people.customer_id].tolist() == seconds(people.joined).tolist()
    assert times.isna().sum() == orders()["product"].nunique()
    dated = read_dated(tmp_path, edges=edges, **settings | {"labels": {"path": path, "time": "2024-02-01"}})
    assert sorted(dated.examples.query("split == 'train'").index.get_level_values(0)) == read.splits["train"]


@pytest.mark.parametrize(("name", "unit"), [("ordered_at", 1), ("created", 1000)])
def test_unix_times_are_found_under_any_name(tmp_path, clean, name, unit):
    frame = orders().assign(day=(seconds(orders().day) * unit).astype(int)).rename(columns={"day": name})
    edges = typed(saved(tmp_path, frame.assign(order_no=1_700_000_000 + frame.index)))
    pd.testing.assert_frame_equal(read_dated(tmp_path, edges=edges, labels=AHEAD).history, clean.history)
    path = saved(tmp_path, customers(0, range(25), "2024-01-01").assign(label=[0, 1, 0, 1, 1] * 5), "y.csv")
    splits = {"path": path, "column": "joined", "valid_from": "2024-01-06"}
    with pytest.raises(InputError, match=f"column '{name}'.*As of when"):
        load(tmp_path, edges=edges, labelled_type="customer", labels=path, splits=splits, random_features=0)


def test_links_have_a_timeline_only_if_the_edges_have_times(tmp_path):
    frame = orders()
    assert (
        read_dated(tmp_path, edges=typed(saved(tmp_path, frame)), labels={"kind": "links"}).schema.examples
        == 0
    )
    edges = saved(tmp_path, frame[["customer", "product"]])
    assert load(tmp_path, edges=edges, labels={"kind": "links"}, random_features=0).data.timeline is None


FAULTS = {
    r"more than one order\. Set source\.edges\.dates=day_first": lambda frame: frame[
        frame.day.dt.day < 13
    ].assign(day=frame.day.dt.strftime("%d/%m/%Y")),
    r"line 7.*impossible date": lambda frame: frame.assign(
        day=frame.day.astype(str).mask(frame.index == 5, "2024-02-30")
    ),
    r"Set source\.edges\.time to one of 'day', 'shipped'": lambda frame: frame.assign(shipped=frame.day),
    r"no edge or node has\. Set source\.edges\.time": lambda frame: frame.drop(columns="day"),
    r"line 7, column 'amount'.*source\.edges\.columns": lambda frame: frame.assign(
        amount=frame.amount.astype(object).mask(frame.index == 5, "free")
    ),
    "no dates or Unix times": lambda frame: frame.assign(day=frame.index).rename(columns={"day": "time"}),
    r"such as \d{10}, which look like a date": lambda frame: frame.assign(
        day=frame.day.dt.strftime("%Y%m%d09")
    ).rename(columns={"day": "time"}),
    r"such as \d{12}, which look like a date": lambda frame: frame.assign(
        day=frame.day.dt.strftime("%Y%m%d0930")
    ).rename(columns={"day": "time"}),
    "no edge from 2203.*correct the latest": lambda frame: frame.assign(
        day=frame.day.mask(frame.index == 5, pd.Timestamp("2204-01-05"))
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_file_is_refused_with_its_remedy(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read_dated(tmp_path, edges=typed(saved(tmp_path, FAULTS[message](orders()))), labels=AHEAD)


@pytest.mark.parametrize("options", [{}, {"time": "joined", "standardize": True}])
def test_under_a_split_by_date_later_nodes_do_not_change_the_encoding(tmp_path, options):
    early, found = customers(0, range(25), "2024-01-01"), []
    for version in (1, 2):
        people = pd.concat([customers(version, range(25, 35 * version), "2024-02-01"), early])
        path = saved(tmp_path, people.assign(label=np.arange(len(people)) % 2), f"people{version}.csv")
        read = load(
            tmp_path,
            edges=saved(tmp_path, pd.DataFrame({"source": ["c1"], "target": ["c2"]})),
            features={"path": path} | options,
            labels=path,
            splits={"path": path, "column": "joined", "valid_from": "2024-02-01"},
        )
        found.append(pd.DataFrame(read.features, read.ids).loc[early.customer_id])
    pd.testing.assert_frame_equal(*found, check_exact=True)


def test_under_a_split_by_date_later_nodes_do_not_change_an_array_s_encoding(tmp_path):
    found, joined = [], np.repeat(["2024-02-01", "2024-01-01"], [20, 40])
    path = saved(tmp_path, pd.DataFrame({"id": range(60), "joined": joined, "label": [0, 1] * 30}), "y.csv")
    for version in (1, 2):
        features = np.random.default_rng(0).normal(size=(60, 2))
        features[:20] *= 100**version
        np.save(file := tmp_path / f"features{version}.npy", features)
        read = load(
            tmp_path,
            edges=saved(tmp_path, pd.DataFrame({"source": [0], "target": [1]})),
            features={"path": file, "vectorize": True},
            labels=path,
            splits={"path": path, "column": "joined", "valid_from": "2024-02-01"},
        )
        found.append(read.features[20:])
    np.testing.assert_array_equal(*found)


def test_a_frame_s_zones_categories_and_weights_are_read(tmp_path, clean):
    frame = orders().astype({"channel": "category"}).assign(weight=2.0)
    frame["day"] = frame.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    arrays = GivenArrays(
        {"source": {"edges": typed(frame.set_index("day")), "labels": {"ahead": pd.Timedelta("14D")}}}
    )
    settings = arrays.saved(load_settings(overrides=[arrays.overrides, {"workdir": tmp_path / "inputs"}]))
    read = read_dated(tmp_path, **as_overrides(settings)["source"])
    assert read.data.edges.weighted
    pd.testing.assert_frame_equal(read.history[clean.history.columns], clean.history, check_exact=True)


AS_NUMBERS = {
    "unix": lambda dates: seconds(dates).astype(int),
    "compact": lambda dates: dates.dt.strftime("%Y%m%d"),
}


@pytest.mark.parametrize("spelled", AS_NUMBERS.values(), ids=AS_NUMBERS)
def test_dates_that_are_written_as_numbers_are_no_features(tmp_path, clean, spelled):
    people = orders().groupby("customer").day.agg(joined="min", last_order="max").apply(spelled)
    people = people.assign(revenue=1_700_000_000 + np.arange(len(people))).reset_index()
    edges = typed(saved(tmp_path, orders().assign(returned_at=spelled(orders(1).day))), time="day")
    read = read_dated(tmp_path, edges=edges, features=saved(tmp_path, people, "people.csv"), labels=AHEAD)
    assert read.data.typed.schema.widths["customer"] == 1
    assert list(read.history) == ["time since joined", *clean.history]


@pytest.mark.parametrize("spelled", AS_NUMBERS.values(), ids=AS_NUMBERS)
def test_a_column_of_dates_does_not_displace_times_that_are_numbers(tmp_path, spelled):
    frame = orders().assign(day=spelled(orders().day), release=orders(1).day)
    with pytest.raises(InputError, match=r"source\.edges\.time to one of 'release', 'day'"):
        read_dated(tmp_path, edges=typed(saved(tmp_path, frame)), labels=AHEAD)


def with_returns(folder, returns, **settings):
    relations = {
        "orders": typed(saved(folder, orders())),
        "returns": typed(saved(folder, returns, "returns.csv")),
    }
    return read_dated(folder, relations=relations, labels=AHEAD | {"relation": "orders"}, **settings)


def test_a_second_relation_with_dates_as_numbers_is_not_taken_for_undated(tmp_path):
    returns = orders().iloc[:, :2].assign(back=AS_NUMBERS["compact"](orders().day))
    history = with_returns(tmp_path, returns).history
    assert history["returns: count ever"].tolist() == history["orders: count ever"].tolist()


def test_times_that_are_coarser_than_the_examples_are_warned_of(tmp_path, caplog):
    returns = orders().iloc[:, :3]
    with_returns(tmp_path, returns)
    assert "flatters" not in caplog.text
    with_returns(tmp_path, returns.assign(day=returns.day.dt.strftime("%Y-%m")))
    assert "returns.csv is dated by the month" in caplog.text
    with_returns(tmp_path, returns, splits={"valid_from": "2024-03-01T12:00"})
    assert (
        "returns.csv is dated by the day" in caplog.text and "orders.csv is dated by the" not in caplog.text
    )


def test_a_relation_that_outlasts_that_of_the_labels_is_warned_of(tmp_path, caplog):
    with_returns(tmp_path, orders(days=110).iloc[:, :3])
    assert "--at" not in caplog.text
    with_returns(tmp_path, orders(days=200).iloc[:, :3])
    assert "orders.csv ends on 2024-04-10, but the data on 2024-07-19" in caplog.text


def test_own_columns_may_be_called_by_numbers(tmp_path, clean):
    edges = typed(saved(tmp_path, orders().rename(columns={"amount": 0, "channel": 2024})))
    read = read_dated(tmp_path, edges=edges, labels=AHEAD)
    np.testing.assert_array_equal(read.history, clean.history)
    again = read_dated(tmp_path, like(read), edges=edges, labelled_type="customer")
    np.testing.assert_array_equal(*(each.history_at(clean.ids, "2024-04-01") for each in (again, clean)))


@pytest.mark.parametrize(("columns", "names"), [(None, ["amount", "channel"]), (["fraud"], ["fraud"])])
def test_labels_in_the_file_of_edges_are_inputs_only_if_listed(tmp_path, columns, names):
    frame = orders().drop_duplicates(["customer", "day"])
    path = saved(tmp_path, frame.assign(fraud=frame.index % 2))
    labels = {"path": path, "time": "day", "column": "fraud"}
    read = read_dated(tmp_path, edges=typed(path, columns=columns), labelled_type="customer", labels=labels)
    assert [column.name for column in read.schema.relations["edges"].columns] == names


def test_for_links_encoders_are_fitted_on_the_first_half_of_the_time(tmp_path):
    first, middle = customers(0, range(25), "2024-01-01"), customers(1, range(25, 50), "2024-02-01")
    people = pd.concat([first, middle, customers(2, range(50, 75), "2024-03-01")])
    read = read_dated(
        tmp_path,
        edges=typed(saved(tmp_path, orders())),
        features={"path": saved(tmp_path, people, "people.csv"), "time": "joined"},
        labels={"kind": "links"},
    )
    assert "plan 1" in str(read.data.description) and "plan 2" not in str(read.data.description)


def test_a_column_of_types_is_not_taken_for_the_nodes_of_events(tmp_path, clean):
    path = saved(tmp_path, orders()[["channel", "customer", "day"]])
    edges = {"path": path, "target": "none", "type": "channel"}
    assert read_dated(tmp_path, edges=edges, labels=AHEAD | {"relation": "web"}).ids.equals(clean.ids)


def test_unix_times_in_two_units_are_not_compared_as_numbers(tmp_path):
    frame = orders().assign(day=seconds(orders().day).astype(int))
    relations = {
        "orders": typed(saved(tmp_path, frame.assign(day=frame.day * 1000))),
        "returns": typed(saved(tmp_path, frame, "returns.csv")),
    }
    with pytest.raises(InputError, match="Unix times in different units"):
        read_dated(tmp_path, relations=relations, labels={"ahead": 14_000 * DAY, "relation": "orders"})
    history = read_dated(tmp_path, relations=relations, labels=AHEAD | {"relation": "orders"}).history
    assert history["returns: count ever"].tolist() == history["orders: count ever"].tolist()


def test_ratings_name_their_types_and_their_unix_times_are_dates_for_links(tmp_path):
    frame = orders().assign(day=seconds(orders().day).astype(int)).iloc[:, :4]
    path = saved(tmp_path, frame.set_axis(["userId", "movieId", "timestamp", "rating"], axis=1))
    with pytest.raises(InputError, match=r"source_type=user source\.edges\.target_type=movie instead"):
        read_dated(tmp_path, edges=path, labels={"kind": "links"})
    edges = {"path": path, "source_type": "user", "target_type": "movie"}
    schema = read_dated(tmp_path, edges=edges, labels={"kind": "links"}).schema
    assert schema.clock.show(schema.end) == "2024-04-10"
