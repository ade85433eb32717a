"""Amounts, written from known values in many ways, are read back exactly."""

import json
import random
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.values.amounts import (
    amount_clues,
    amount_style,
    are_amounts,
    read_amounts,
)
from hopstream.stages.sources.formats.values.shapes import are_empty
from hopstream.storage.errors import InputError

NAN = float("nan")


@pytest.fixture
def read(tmp_path):
    def read(cells, batch=1000, beside="7", saved=None, **settings):
        """The values and the style of a column, in a file whose other column holds `beside`."""
        (tmp_path / "table.csv").write_text(f"id;other\n1;{beside}\n")
        table = Table(FeatureFile(path=tmp_path / "table.csv", **settings), "source.features")
        cells = pa.array(cells) if isinstance(cells, list) else cells
        batches = [
            (cells[first : first + batch], lambda row, first=first: f"line {first + row + 2}")
            for first in range(0, len(cells), batch)
        ]
        clues = {}
        for each, place in batches:
            clues = amount_clues(each, place) | clues
        style = json.loads(json.dumps(amount_style(clues, table, saved)))
        values = [read_amounts(each, style["decimal"], place) for each, place in batches]
        return np.concatenate(values), style

    return read


def grouped(value, gap, mark):
    return f"{abs(value):,}".translate({ord(","): gap, ord("."): mark})


def in_lakhs(value):
    return re.sub(r"(?<=\d)(?=(\d\d)*\d{3}\.)", ",", str(abs(value)))


def minus(value, sign="-"):
    return sign if value < 0 else ""


WRITERS = {
    "plain": str,
    "exponent": lambda v: f"{v:E}",
    "exponent and comma": lambda v: f"{v:e}".replace(".", ",").replace("-", "−"),
    "sign before the dollar": lambda v: f"{minus(v)}${abs(v):,}",
    "sign after the dollar": lambda v: f"${v:,}",
    "accounting": lambda v: f" $ ({-v:,})" if v < 0 else f" $ {v:,} " if v else " $ -   ",
    "brackets outside": lambda v: f"(£{-v:,})" if v < 0 else f"£{v:,}",
    "german": lambda v: f"{minus(v)}{grouped(v, '.', ',')} €",
    "french": lambda v: minus(v, "−") + grouped(v, "\u202f", ",") + "\u00a0€",
    "swedish": lambda v: minus(v) + grouped(v, "\u00a0", ",") + " kr",
    "danish": lambda v: f"kr. {minus(v)}{grouped(v, '.', ',')}",
    "brazilian": lambda v: f"{minus(v)}R$ {grouped(v, '.', ',')}",
    "thin spaces": lambda v: minus(v) + grouped(v, "\u2009", "."),
    "swiss": lambda v: f"CHF {minus(v)}" + grouped(v, "'", "."),
    "indian": lambda v: f"{minus(v)}Rs.{in_lakhs(v)}",
    "code": lambda v: f"USD {v:+}",
    "minus last": lambda v: grouped(v, ".", ",") + minus(v),
    "percent": lambda v: f"{v * 100:,.1f}%",
    "spaced percent": lambda v: f"{minus(v)}{grouped(v * 100, ' ', ',')} %",
}


@pytest.mark.parametrize("way", WRITERS)
def test_every_way_of_writing_gives_the_same_floats(read, way):
    rng = random.Random(0)
    known = [Decimal(rng.randint(-(10**n), 10**n)).scaleb(-2) for n in range(13) for _ in range(8)]
    cells = [WRITERS[way](value) for value in known]
    assert are_amounts(pa.array(cells)).all()
    for batch in (7, 1000):
        np.testing.assert_array_equal(read([*cells, "n/a"], batch)[0], [*map(float, known), NAN])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["6.1%", "0", ".5%"], [0.061, 0, 0.005]),
        (["$1,234", "$999", "12"], [1234, 999, 12]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "1234.567"], [1.234, 1234.567]),
        (["1.234", "7,5"], [1234, 7.5]),
        (["TRUE", "no", ""], [1, 0, NAN]),
        (pa.array([True, None]), [1, NAN]),
        (pa.array([2**63, None], pa.uint64()), [2.0**63, NAN]),
        (pa.array([Decimal("1.234"), Decimal("-0.07"), None]), [1.234, -0.07, NAN]),
        (pa.array(np.array([1.5, NAN], np.float16)), [1.5, NAN]),
        (pa.array(["€5", None, "€5"], pa.large_string()), [5, NAN, 5]),
        (pa.array(["1.5", None], pa.large_string()), [1.5, NAN]),
        (pa.nulls(2), [NAN, NAN]),
    ],
)
def test_columns_that_settle_themselves(read, cells, values):
    for batch in (1, 1000):
        np.testing.assert_array_equal(read(cells, batch)[0], values)


def test_empty_cells(read):
    cells = pa.array(["", " ", None, "NA", "n/a", "NULL", "#N/A", "NaN", "None", "#DIV/0!", "\u00a0"])
    assert np.isnan(read(cells)[0]).all() and are_empty(cells).all() and not are_amounts(cells).any()


def test_an_unclear_mark_follows_the_setting_then_the_file_then_training(read):
    cells, point = ["12", "1,234"], {"decimal": ".", "unit": None}
    with pytest.raises(InputError, match=r"line 3: '1,234' may have .* source\.features\.decimal=\."):
        read(cells)
    assert read(cells, decimal=".", beside="0,5")[0][1] == 1234
    assert read(cells, decimal=",")[0][1] == 1.234
    assert read(cells, beside="0,5", saved=point)[0][1] == 1.234
    assert read(cells, beside="$0.50")[0][1] == 1234
    assert read(cells, saved=point)[0][1] == 1234


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["1.5", "2", "1,5"], {}, "line 2: '1.5' has a decimal point, but line 4: '1,5'"),
        (["1,5", "1.5"], {"decimal": ","}, "line 3: '1.5' is not a number with the decimal mark ','"),
        (["$5", "6", "€5"], {}, "line 2: '$5' and line 4: '€5' are in different units"),
        (["6", "6%"], {}, "line 3: '6%' and line 2: '6' are in different units"),
        (["6", "no"], {}, "different units"),
        (["€5"], {"saved": {"decimal": None, "unit": "$"}}, "line 2: '€5' is in €, but was in $"),
        (["5", "-"], {}, "line 3: '-' may mean 0 or no value"),
        (["5", "1e999"], {}, "line 3: '1e999' is infinite"),
        ([5.0, float("inf")], {}, "line 3: 'inf' is infinite"),
        ([[1.0]], {}, "line 2 holds list"),
    ],
)
def test_refusals(read, cells, settings, message):
    for batch in (1, 1000):
        with pytest.raises(InputError, match=re.escape(message)):
            read(cells, batch, **settings)


@pytest.mark.parametrize(
    "word",
    [
        "ask",
        "inf",
        "5k",
        "SKU123",
        "5 kg",
        "$5%",
        "$5 €",
        "(5",
        "-(5)",
        "--5",
        "1-2",
        "1 2",
        "1,23,4",
        "12,34.5",
        "1.2.3",
        "31.01.2024",
        "$",
        "e5",
        "5e",
        "<5",
        "5+",
        "٣",
    ],
)
def test_a_stray_word_is_refused_by_line(read, word):
    assert are_amounts(pa.array(["5", word])).tolist() == [True, False]
    with pytest.raises(InputError, match=re.escape(f"line 3: {word!r} is not a number")):
        read(["5", word, "later"])
