import pytest

from hopstream.stages.sources.formats.tables import text
from hopstream.storage.errors import InputError
from support.user_files import load, write


@pytest.mark.parametrize("above", ["", "a,b\n"])
@pytest.mark.parametrize("extra", [1, text.BLOCK_CHARACTERS // 2])
def test_a_line_over_the_limit_is_refused_wherever_it_begins(tmp_path, above, extra):
    edges = write(tmp_path / "edges.csv", f"{above}a,{'b' * (text.MAX_LINE - 2 + extra)}\nc,d\n")
    with pytest.raises(InputError, match=f"line {1 + bool(above)} is longer than the limit"):
        load(tmp_path, edges=edges, random_features=1)


def test_a_line_at_the_limit_is_read(tmp_path):
    line = "a" * text.MAX_LINE
    (block,) = text.blocks(write(tmp_path / "ids.csv", f"{line}\n"), None)
    assert text.split_line(block.text, ",") == [line]


def test_a_quoted_cell_over_the_limit_is_refused(tmp_path):
    cell = "b" * (text.MAX_LINE - 10)
    edges = write(tmp_path / "edges.csv", f'a,b\nc,"{cell}\n{"b" * 100}"\n')
    with pytest.raises(InputError, match="line 2 begins a cell longer than the limit"):
        load(tmp_path, edges=edges, random_features=1)
