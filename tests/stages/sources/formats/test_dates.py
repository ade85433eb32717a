"""Dates, written by Python's datetime in many ways, are read back exactly."""

import random
import re
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from hopstream.stages.sources.formats.values.dates import are_dates, date_clues, date_order, read_dates
from hopstream.storage.errors import InputError

NAN = float("nan")


def read(cells, batch=1000, given=None, saved=None):
    cells = pa.array(cells) if isinstance(cells, list) else cells
    batches = [
        (cells[first : first + batch], lambda row, first=first: f"line {first + row + 2}")
        for first in range(0, len(cells), batch)
    ]
    clues = {}
    for each, place in batches:
        clues = date_clues(each, place) | clues
    order = date_order(clues, given, "source.features.dates", saved)
    return np.concatenate([read_dates(each, order, place) for each, place in batches])


def utc(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


def moments():
    rng = random.Random(0)
    for _ in range(40):
        zone = timezone(timedelta(minutes=rng.choice([0, 60, -210, 345, -480])))
        yield datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=rng.uniform(0, 2.5e9))


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S.%f%z", "%Y/%m/%d"),
        *("%Y.%m.%d", "%Y-%m-%d %H:%M:%S UTC", "%d.%m.%Y", "%d.%m.%y %H:%M", "%d/%m/%Y, %H:%M:%S"),
        *("%d-%m-%Y", "%m/%d/%y", "%m/%d/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%m/%d/%y %I:%M\u202f%p"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%A, %B %d, %Y", "%a, %d %b %Y %H:%M:%S %z", "%d%b%Y"),
        *("%b %d %Y %I:%M%p", "%Y-%b-%d", "%B %Y"),
    ],
)
def test_every_way_of_writing_agrees_with_strptime(pattern, padded):
    written = pattern if padded else re.sub("%([dmHI])", r"%-\1", pattern)
    cells = [moment.strftime(written) for moment in moments()]
    parsed = [datetime.strptime(cell, pattern) for cell in cells]
    expected = [each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in parsed]
    assert are_dates(pa.array(cells)).all()
    np.testing.assert_allclose(read([*cells, "", "NaT"], 30), [*expected, NAN, NAN], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["2024-01-31 09:00:00+01", "1st Sept. 24"], [utc(2024, 1, 31, 8), utc(2024, 9, 1)]),
        (["2024-01-31 9:00+1", "Tues 2 Jan 2024"], [utc(2024, 1, 31, 8), utc(2024, 1, 2)]),
        (["1/1/2024 0:30 AM", "1/1/2024 10:00 p.m."], [utc(2024, 1, 1, 0, 30), utc(2024, 1, 1, 22)]),
        (["9999-12-31 00:00:00.0000000", "2016-12-31 23:59:60"], [utc(9999, 12, 31), utc(2017, 1, 1)]),
        (["1/31/49", "1/31/50"], [utc(2049, 1, 31), utc(1950, 1, 31)]),
        (["1/1/2024 12:00 AM", "1/1/2024 12:30 pm"], [utc(2024, 1, 1), utc(2024, 1, 1, 12, 30)]),
        (["0000-00-00", "-", "#DIV/0!", "9999-12-31"], [NAN, NAN, NAN, utc(9999, 12, 31)]),
        ([2019, 20240131, 1706659200, 1706659200000], [utc(2019, 1, 1), *[utc(2024, 1, 31)] * 3]),
        ([20240131.0, NAN], [utc(2024, 1, 31), NAN]),
        ([date(1931, 2, 3), None], [utc(1931, 2, 3), NAN]),
        (pa.array([date(2024, 2, 29)], pa.date64()), [utc(2024, 2, 29)]),
        (pa.array([-1500, None], pa.timestamp("ms")), [-1.5, NAN]),
        (pa.array([10**18], pa.timestamp("ns", "Asia/Tokyo")), [1e9]),
        (pa.array(["2024-02-29", None], pa.large_string()), [utc(2024, 2, 29), NAN]),
        (pa.nulls(1), [NAN]),
    ],
)
def test_other_columns(cells, seconds):
    np.testing.assert_array_equal(read(cells), seconds)


@pytest.mark.parametrize("batch", [1, 1000])
def test_the_order_follows_the_setting_then_the_column_then_training(batch):
    cells, february, january = ["03/03/2024", "01/02/2024"], utc(2024, 2, 1), utc(2024, 1, 2)
    with pytest.raises(InputError, match=r"line 3: '01/02/2024' .* source\.features\.dates=day_first"):
        read(cells, batch)
    assert read(cells, batch, given="day_first", saved="month_first")[1] == february
    assert read([*cells, "13/1/2024"], batch, saved="month_first")[1] == february
    assert read([*cells, "1/13/2024"], batch)[1] == january
    assert read(cells, batch, saved="month_first")[1] == january
    assert read(["2024-02-01"], batch, saved="month_first")[0] == february


@pytest.mark.parametrize(
    ("cells", "given", "message"),
    [
        (["13/01/2024", "01/13/2024"], None, "line 2: '13/01/2024' has the day first, but line 3"),
        (
            ["1/2/2024", "13/1/2024"],
            "month_first",
            "line 3: '13/1/2024' is an impossible date when read month",
        ),
        (["24-01-31"], None, "If the year comes first"),
        (["2024-02-29", "2023-02-29"], None, "line 3: '2023-02-29' is an impossible date"),
        (["1 Feb 2024", "30 February 2024"], None, "line 3: '30 February 2024' is an impossible date"),
        (["2024-13-01"], None, "impossible"),
        (["2024-01-01 25:00"], None, "impossible"),
        (["2024-01-01 09:00:61"], None, "impossible"),
        (["2024-01-01 13:00 PM"], None, "impossible"),
        (["2024-01-01", "soon"], None, "line 3: 'soon' is not a date"),
        (["2024-01-01 09:00 EST"], None, "is not a date"),
        (["45322"], None, "is not a date"),
        (["Jan-24"], None, "is not a date"),
    ],
)
def test_refusals(cells, given, message):
    for batch in (1, 1000):
        with pytest.raises(InputError, match=re.escape(message)):
            read(cells, batch, given)


def test_codes_and_numbers_are_not_dates():
    others = [
        "",
        "May",
        "2024",
        "20240131",
        "1.5",
        "12-34-56",
        "5551-23-45",
        "1.2.3",
        "10:30",
        "1/2",
        "3 mars",
    ]
    assert are_dates(pa.array([*others, "30 Feb 2024"])).tolist() == [False] * len(others) + [True]
    assert are_dates(pa.array([date(2024, 1, 1), None])).tolist() == [True, False]
    assert not are_dates(pa.array([20240131])).any()
