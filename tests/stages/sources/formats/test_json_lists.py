import json

import pytest

from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats.tables import json_lists
from hopstream.stages.sources.formats.tables.json_lists import read_entries
from hopstream.storage.errors import InputError
from support.user_files import write

LISTS = {"7": [0, 12], 'a "b", [c]': [], "café": [3]}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("saved_as", "given"), [("utf-8-sig", None), ("utf-16", "utf-16"), ("cp1252", "cp1252")]
)
def test_entries_are_those_that_were_saved(tmp_path, monkeypatch, indent, saved_as, given):
    monkeypatch.setattr(json_lists, "PIECE_CHARACTERS", 5)
    path = write(tmp_path / "x.json", json.dumps(LISTS, indent=indent, ensure_ascii=False).encode(saved_as))
    assert dict(read_entries(FileSettings(path=path, encoding=given))) == LISTS


@pytest.mark.parametrize("entry", ['"b": [1.5]', '"b": [-1]', '"b": [true]', '"b": [[1]]', '"b": [1]} {'])
def test_what_is_no_list_of_indices_is_refused(tmp_path, entry):
    path = write(tmp_path / "x.json", f'{{"a": [0], {entry}}}')
    with pytest.raises(InputError, match=r"cannot read (on after )?node 'b'"):
        list(read_entries(FileSettings(path=path)))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "its first node"),
        (b"{}", "its first node"),
        (b'[{"a": [0]}]', "its first node"),
        (b'{"a": [0], "b": 1}', "node 'b'"),
        (b'{"a": [0], "b": [1', "after node 'a'"),
        (b'{"a": [0], "b": [%b]}' % (b"1" * 5000), "after node 'a'"),
        (b'{"a": [0], "b": ' + b'{"c":' * 100_000, "after node 'a'"),
        ('{"café": [0]}'.encode("cp1252"), "Correct its `encoding`"),
    ],
    ids=range(8),
)
def test_what_is_no_object_of_lists_is_refused(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        list(read_entries(FileSettings(path=write(tmp_path / "x.json", contents))))
