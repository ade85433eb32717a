"""Reads amounts as people and spreadsheets write them: `$1,655.25`, `(12.00)`, `6.1%`, `1.655,25 €`, `53 kg`.

`amount_clues` surveys each batch, `amount_style` settles the whole column, and `read_amounts` converts.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.values.dates import Terms, duration_terms
from hopstream.stages.sources.formats.values.shapes import Clues, Shapes, are_empty
from hopstream.storage.errors import InputError

# Any three capitals would make an amount of a code such as SKU123.
_CURRENCY = (
    r"[A-Z]{0,3}\$(?:US|CA)?|(?:CN|JP)?¥|[¢£\u20a0-\u20c0฿￥円元]|(?:kr|Kr|Fr|Rs|Rp)\.?|zł|Kč|Ft|lei"
    r"|AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW|MXN"
    r"|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_UNIT = re.compile(rf"{_CURRENCY}|%")
# Without a space, only well-known units: 4G, 2B and 1st are codes.
_MEASURE = re.compile(
    r"(?<=[09])(?:\s([^\W\d_][^\s\d]*|°\s?[CF]?)"
    r"|([kmcµ]?m[²³]?|[kmµ]?g|[Kk][Gg]|lbs?|oz|ft|mi|m[lL]|[KMGT]i?B|kB|[kMG]?Hz|[kM]Wh?|mAh|km/h|mph|m?s|°[CF]?))$"
)
_MINUS = str.maketrans("−–", "--")
_DIGITS = re.compile(r"(?:(?<![^\W\d])[.,])?[09](?:[09.,\s'\u2019]*[09])?[.,]?(?P<exponent>[eE][-+]?[09]+)?")
# What may stand before and after the digits, once the unit is taken out.
_SIGNS = {("", ""): 1, ("+", ""): 1, ("-", ""): -1, ("", "-"): -1, ("(", ")"): -1}
_FLAGS = dict.fromkeys(words.TRUE, 1.0) | dict.fromkeys(words.FALSE, 0.0)
_MARKS = (".", ",")
_PLAIN, _FLAG, _UNCLEAR = "a plain number", "true or false", "unclear"
_DURATION, _CLOCK = "units of time", "h:mm or m:ss"


def _grammar(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"9{{1,3}}(?P<gap>[{other}\s'\u2019])[09]99(?:(?P=gap)[09]99)*"
    lakhs = rf"99?(?:[{other}][09]9)+[{other}][09]99"
    return re.compile(rf"(?:[09]*|{thousands}|{lakhs})(?:[{mark}][09]*)?(?:[eE][-+]?[09]+)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class AmountStyle(TypedDict):
    decimal: str | None  # None if no cell depends on it
    unit: str | None


class _Form(NamedTuple):
    """What a shape says. One without digits has the value `factor`."""

    unit: str
    factor: float
    digits: tuple[int, int] | None = None
    marks: tuple[str, ...] = _MARKS  # the decimal marks with which it is a number
    clue: str | None = None  # the mark that it shows, or that it is unclear
    terms: Terms = ()  # of a duration


@lru_cache(maxsize=4096)
def _form(shape: str) -> _Form | None:
    shape = shape.translate(_MINUS)
    unit = match[0] if (match := _UNIT.search(shape)) else _PLAIN
    bare = _UNIT.sub(" " * len(unit), shape, count=1)
    if unit != _PLAIN and bare.strip() == "-":  # an accountant's zero
        return _Form(unit, 0)
    if not (digits := _DIGITS.search(bare)) or (unit == "%" and digits["exponent"]):
        return None
    before, after = ("".join(side.split()) for side in (bare[: digits.start()], bare[digits.end() :]))
    marks = tuple(mark for mark in _MARKS if _GRAMMARS[mark].fullmatch(digits[0]))
    if (before, after) not in _SIGNS or not marks:
        return None
    clue: str | None
    # Nobody writes $1,250 for a dollar and a quarter.
    if len(marks) == 1 or re.search(r"[$£¥￥₹₩]\s*[-(]?9{1,3},[09]99", shape):
        clue = marks[0]
    else:
        clue = _UNCLEAR if re.search("[.,]", digits[0]) else None
    return _Form(unit, _SIGNS[before, after], digits.span(), marks, clue)


@lru_cache(maxsize=4096)
def _measure(shape: str) -> _Form | None:
    """A duration, or a plain number before a unit."""
    if len(shape) > 100 or _form(shape):
        return None
    if terms := duration_terms(shape):
        return _Form(_CLOCK if re.fullmatch(r"[09]+:[09]+", shape) else _DURATION, 1, terms=terms)
    unit = _MEASURE.search(shape)
    if not (unit and (form := _form(shape[: unit.start()])) and form.unit == _PLAIN):
        return None
    return form._replace(
        unit=re.sub(r"(?<=\w\w)s$", "", unit[0].strip().replace("Kg", "kg").replace("KG", "kg"))
    )


def measure_units(cells: Any) -> np.ndarray:
    """The unit of each cell of text that is a measure or a duration, and "" for any other."""
    units = np.full(len(cells), "", object)
    for shape, rows in Shapes(cells, leading_zeros=True):
        units[rows] = form.unit if (form := _measure(shape)) else ""
    return units


def _required_form(shapes: Shapes, shape: str, row: int, measures: bool = True) -> _Form:
    if shape.lower() in _FLAGS:
        return _Form(_FLAG, _FLAGS[shape.lower()])
    if form := _form(shape) or (_measure(shape) if measures else None):
        return form
    if shape in ("-", "–", "—"):
        raise InputError(f"{shapes.quote(row)} may mean 0 or no value. Write 0, or leave such cells empty.")
    raise InputError(f"{shapes.quote(row)} is not a number. Correct it, or leave the cell empty.")


def _is_numeric(cells: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(cells.type) for is_kind in kinds)


def are_amounts(cells: Any) -> np.ndarray:
    if is_text(cells):
        return Shapes(cells, leading_zeros=True).where(lambda shape: len(shape) < 400 and _form(shape))
    return ~are_empty(cells) & _is_numeric(cells)


def amount_clues(cells: Any, place: Place, measures: bool = False) -> Clues:
    """The decimal marks and units in one batch of a column. Only with `measures` is `53 kg` a number."""
    clues: Clues = {}
    if _is_numeric(cells):
        return clues
    shapes = Shapes(cells, place, leading_zeros=True)
    for shape, rows in shapes:
        form = _required_form(shapes, shape, rows[0], measures)
        for fact in (form.clue, None if shape == "0" else form.unit):  # 0 is the same in any unit
            if fact and fact not in clues:
                clues[fact] = shapes.quote(rows[0])
    return clues


def table_decimal(table: Table) -> str | None:
    """The `decimal` setting, or else the one mark that the first rows of the columns of amounts show."""
    if table.file.decimal or table.first.delimiter is None:  # Parquet's own numbers say nothing of its text
        return table.file.decimal
    shown: set[str | None] = set()
    for column in table.columns:
        shapes = Shapes(pa.array(table.cells(column), pa.string()), leading_zeros=True)
        forms = [_form(shape) for shape, _ in shapes]
        if all(forms):
            shown |= {form.clue for form in forms if form and form.clue in _MARKS}
    return shown.pop() if len(shown) == 1 else None


def amount_style(clues: Clues, table: Table, saved: AmountStyle | None = None) -> AmountStyle:
    """How a column is written, from the clues of all its batches. `saved` is how it was in training."""
    unit = _unit(clues)
    if saved and saved["unit"] and unit not in (None, saved["unit"]):
        raise InputError(f"{clues[unit]} is in {unit}, but was in {saved['unit']} in training. Convert it.")
    if saved and not saved["unit"] and unit and unit != _DURATION and not _UNIT.fullmatch(unit):
        raise InputError(f"{clues[unit]} is not a number without a unit, as in training. Convert it.")
    if saved and saved["unit"] == _DURATION and _PLAIN in clues:
        raise InputError(f"{clues[_PLAIN]} has no unit, but was a duration in training. Add its unit.")
    shown = [mark for mark in _MARKS if mark in clues]
    decimal = table.file.decimal or (shown[0] if shown else None)
    if len(shown) > 1 and not table.file.decimal:
        raise InputError(f"{clues['.']} has a decimal point, but {clues[',']} a decimal comma. Use only one.")
    decimal = decimal or (table_decimal(table) if _UNCLEAR in clues else None) or (saved and saved["decimal"])
    if not decimal and _UNCLEAR in clues:
        raise InputError(
            f"{clues[_UNCLEAR]} may have a decimal mark or a thousands separator. Set "
            f"{table.setting}.decimal=. if a half is written 0.5, or {table.setting}.decimal=, if it is 0,5."
        )
    return {"decimal": decimal or None, "unit": unit}


def _unit(clues: Clues) -> str | None:
    units = sorted(clues.keys() - {*_MARKS, _UNCLEAR, _PLAIN})
    # A currency sign is often on some rows only. A plain 6 among percentages may be 6% or 600%.
    is_money = all(re.fullmatch(_CURRENCY, unit) for unit in units)
    mixed = [*units, _PLAIN] if _PLAIN in clues and not is_money else units
    if len(mixed) > 1:
        raise InputError(
            f"{clues[mixed[0]]} and {clues[mixed[1]]} are in different units. Write the column in one unit."
        )
    return units[0] if units and units != [_FLAG] else None


def read_amounts(cells: Any, decimal: str | None, place: Place) -> np.ndarray:
    """Finite float64 values, with NaN for an empty cell. A percentage becomes a fraction."""
    if _is_numeric(cells) and not pa.types.is_decimal(cells.type):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    else:  # Arrow rounds a decimal correctly only from its text
        mark = "." if pa.types.is_decimal(cells.type) else decimal or "."
        values = _read_spelled(Shapes(cells, place, leading_zeros=True), mark)
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        row = int(infinite[0])
        raise InputError(f"{place(row)}: {words.show(cells[row])} is infinite. Leave the cell empty.")
    return values


def grouped_numbers(cells: Any, table: Table, place: Place) -> np.ndarray | None:
    """Numbers with thousands separators, if they have no unit and plainly use the table's decimal mark."""
    with suppress(InputError):
        style = amount_style(amount_clues(cells, place), table)
        if style["decimal"] in (None, table.decimal) and not style["unit"]:
            return read_amounts(cells, table.decimal, place)
    return None


def _read_spelled(shapes: Shapes, decimal: str) -> np.ndarray:
    values = np.full(len(shapes.text), np.nan)
    for shape, rows in shapes:
        form = _required_form(shapes, shape, rows[0])
        if decimal not in form.marks:
            raise InputError(
                f"{shapes.quote(rows[0])} is not a number with the decimal mark {decimal!r}. "
                "Correct it, or set the file's `decimal`."
            )
        if form.terms:
            values[rows] = sum(
                size * shapes.cut(rows, span).cast(pa.float64()).to_numpy() for span, size in form.terms
            )
            continue
        if form.digits is None:
            values[rows] = form.factor
            continue
        digits = shapes.cut(rows, form.digits)
        meanings = {decimal: ".", "−": "-", "–": "-"}
        others = set(shape[slice(*form.digits)]) - set("09eE+-")
        for sign in sorted(others, key=meanings.__contains__):  # separators go before a comma becomes a point
            digits = pc.replace_substring(digits, sign, meanings.get(sign, ""))
        if form.unit == "%":  # 6.1 / 100 is not the float nearest to 0.061
            digits = pc.binary_join_element_wise(digits, "e-2", "")
        values[rows] = form.factor * digits.cast(pa.float64()).to_numpy()
    return values
