"""Text tables with free text, money, dates and empty cells give back the cells that were written."""

import csv
import io
import random

import pytest

from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.storage.errors import InputError
from support.user_files import write

NOTES = [
    "late, again; and | once more",
    'said "no", then "yes"',
    "one\n# two\n\n% three; four\n5,5",
    "Dear all,\nthanks\nfor 1 2 3\nAnn",
    '5" pipe',
    "#1 fan\tsince May",
    "café – 20 €",
    "a; b",
    "",
]
COLUMNS = {
    "note": lambda rng: rng.choice(NOTES),
    "letter": lambda rng: "\n".join(rng.choices(NOTES[:2], k=5)),
    "dollars": lambda rng: f"${rng.uniform(1, 9999):,.2f}",
    "euros": lambda rng: f"{rng.uniform(1, 9999):,.2f} €".translate(str.maketrans(",.", ".,")),
    "opened": lambda rng: f"2023-03-{rng.randint(10, 28)}",
    "visits": lambda rng: rng.choice(["", "", "", "7"]),
    "store": lambda rng: rng.choice(["Target", "email", "", "note"]),
}


def as_csv(rows, **options):
    written = io.StringIO()
    csv.writer(written, **options).writerows(rows)
    return written.getvalue()


def read(folder, contents, **settings):
    """The table, its rows, and the line of each."""
    table = Table(FileSettings(path=write(folder / "t.csv", contents), **settings), "source.features")
    rows, lines = [], []
    for columns, place in (batch() for batch in table.batches(table.columns)):
        rows += map(list, zip(*(column.to_pylist() for column in columns), strict=True))
        lines += [int(place(row).rpartition(" ")[2].replace(",", "")) for row in range(len(columns[0]))]
    return table, rows, lines


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_cells_and_their_lines_survive(tmp_path, monkeypatch, delimiter):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 2000)
    for seed in range(40):
        rng = random.Random(seed)
        names = [
            rng.choice(["dollars", "euros", "opened"]),
            *rng.sample(["note", "letter", "visits", "store"], 3),
        ]
        rng.shuffle(names)
        spell = rng.choice([str, "C-{}x".format])
        rows = [[spell(row), *(COLUMNS[name](rng) for name in names)] for row in range(25)]
        above = [*rng.choice([[], [["Customers of May"], []]]), ["customer", *names]]
        options = {"delimiter": delimiter, "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])}
        table, found, lines = read(tmp_path, as_csv(above + rows, **options))
        assert (table.names, found) == (above[-1], rows), seed
        assert lines == [1 + as_csv(above + rows[:row]).count("\n") for row in range(len(rows))]


def test_a_long_cell(tmp_path):
    rows = [["id", "note"], ["1", "a word, " * 300_000 + "."], ["2", "a line\n" * 100_000 + "."], ["3", ""]]
    assert read(tmp_path, as_csv(rows))[1:] == (rows[1:], [2, 3, 100_004])


def test_rows_are_estimated_from_rows_and_not_lines(tmp_path):
    table, _, _ = read(tmp_path, as_csv([["id", "note"], *([row, "a\n" * 20] for row in range(100))]))
    assert 90 <= table.estimated_rows <= 110


@pytest.mark.parametrize("line", ["sep=;", '"sep=;"', "\ufeffSEP=;", "sep=;;"])
def test_excel_names_the_delimiter_in_a_first_line(tmp_path, line):
    table, rows, lines = read(tmp_path, f"{line}\r\nann;bob, jr\r\nbob, jr;ann\r\n")
    assert (table.has_header, rows, lines) == (False, [["ann", "bob, jr"], ["bob, jr", "ann"]], [2, 3])


def test_a_header_whose_word_is_also_a_value_is_never_taken_for_data(tmp_path):
    contents = "customer,channel,email\nann,email,a@x.org\nbob,phone,b@x.org\n"
    with pytest.raises(InputError, match="Set its `header`"):
        read(tmp_path, contents)
    assert read(tmp_path, contents, header=True)[0].names == ["customer", "channel", "email"]
    assert read(tmp_path, contents.replace("customer", "id"))[0].names == ["id", "channel", "email"]


def test_a_row_that_holds_a_usual_column_name_is_no_header(tmp_path):
    table, rows, _ = read(
        tmp_path, "customer,shop,city,visits\nann,Target,,5\nbob,Aldi,Ulm,2\ncy,Aldi,Rom,3\n"
    )
    assert (table.names[0], [row[0] for row in rows]) == ("customer", ["ann", "bob", "cy"])


@pytest.mark.parametrize("first", ["ann,bob,2023-01-05", "ann,bob,never", "ann,bob,"])
def test_dates_do_not_make_a_header_of_a_first_edge(tmp_path, first):
    table, rows, _ = read(tmp_path, f"{first}\nbob,cy,2023-02-01\ncy,ann,2023-02-07\n")
    assert (table.has_header, len(rows)) == (False, 3)


@pytest.mark.parametrize(
    ("contents", "decimal"),
    [
        ('id;a;paid;note\n1;0,5;1.655,25 €;"version\n2.5"\n2;1,25;3,10 €;\n', ","),
        ('id,a,paid,note\n1,5,"$1,655.25","sizes\n1,5"\n2,7,$3.10,\n', "."),
    ],
)
def test_money_and_text_leave_the_decimal_mark_alone(tmp_path, contents, decimal):
    assert read(tmp_path, contents)[0].decimal == decimal


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_asked_for_and_then_read(tmp_path, encoding):
    rows = [["id", "note"], ["1", "café – 20 €\nthanks"], ["2", "ok"]]
    contents = as_csv(rows, delimiter="\t").encode(encoding)
    with pytest.raises(InputError, match=f"`encoding`.*{encoding}"):
        read(tmp_path, contents)
    assert read(tmp_path, contents, encoding=encoding)[1:] == (rows[1:], [2, 4])


def test_quotes_escaped_by_backslashes_are_refused_by_line(tmp_path):
    with pytest.raises(InputError, match=r'line 4 has a misplaced.*written as ""'):
        read(tmp_path, 'id,note\n1,"a\nb"\n2,"say \\"hi\\", please"\n')
