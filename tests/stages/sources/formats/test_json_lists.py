import json

import pytest

from hopstream.stages.source_settings import FileSettings
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.tables.json_lists import read_entries
from hopstream.storage.errors import InputError
from support.user_files import write

LISTS = {"7": [0, 12], 'a "b", [c]': [], "café": [3]}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("saved_as", "given"), [("utf-8-sig", None), ("utf-16", "utf-16"), ("cp1252", "cp1252")]
)
def test_entries_are_those_that_were_saved(tmp_path, monkeypatch, indent, saved_as, given):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 5)
    path = write(tmp_path / "x.json", json.dumps(LISTS, indent=indent, ensure_ascii=False).encode(saved_as))
    assert {
        name: indices for _, name, indices in read_entries(FileSettings(path=path, encoding=given))
    } == LISTS


@pytest.mark.parametrize("entry", ['"b": [1.5]', '"b": [-1]', '"b": [true]', '"b": [[1]]', '"b": [1]} {'])
def test_what_is_no_list_of_indices_is_refused(tmp_path, entry):
    path = write(tmp_path / "x.json", f'{{"a": [0], {entry}}}')
    with pytest.raises(InputError, match="line 1: cannot read"):
        list(read_entries(FileSettings(path=path)))
