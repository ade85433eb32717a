import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest

from hopstream.storage.errors import InputError
from support.user_files import load, write

EDGES = [(10, 20), (20, 30), (40, 10)]
TABLES = {
    "edges": "src,dst\n10,20\n20,30\n40,10\n",
    "features": "id,a\n30,3\n10,1\n40,4\n20,2\n",
    "labels": "id,label\n10,cat\n20,dog\n30,cat\n",
    "splits": "id,split\n10,train\n20,valid\n30,test\n",
    "keep": "id\n30\n10\n",
}


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return packed.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


STREAMS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd}
SUFFIXES = [*STREAMS, "zip"]


def pack(folder, name, suffix, text):
    data = zipped({name: text}) if suffix == "zip" else STREAMS[suffix.lower()](text.encode())
    return write(folder / f"{name}.{suffix}", data)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_table_may_be_compressed(tmp_path, suffix):
    found = load(tmp_path, **{role: pack(tmp_path, f"{role}.csv", suffix, TABLES[role]) for role in TABLES})
    assert (found.edges, found.features, found.kept) == (EDGES, [[1], [2], [3], [4]], [10, 30])
    assert found.labels == {10: "cat", 20: "dog", 30: "cat"}
    assert found.splits == {"train": [10], "valid": [20], "test": [30]}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_json_and_matrix_market_may_be_compressed(tmp_path, suffix):
    matrix = "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n"
    edges = pack(tmp_path, "e.mtx", suffix, matrix)
    found = load(tmp_path, edges=edges, features=pack(tmp_path, "x.json", suffix, '{"0": [2], "1": [0]}'))
    assert (found.edges, found.features) == ([(0, 1)], [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("given", ["parts", "parts/part-*"])
def test_parts_may_be_compressed_in_different_ways(tmp_path, given):
    (tmp_path / "parts").mkdir()
    for number, suffix in enumerate([*SUFFIXES, "XZ"]):
        pack(tmp_path / "parts", f"part-{number}.csv", suffix, f"src,dst\n{number},9\n")
    assert load(tmp_path, edges=tmp_path / given, random_features=1).edges == [(n, 9) for n in range(6)]


@pytest.mark.parametrize("suffix", STREAMS)
def test_streams_laid_end_to_end_are_all_read(tmp_path, suffix):
    pieces = b"".join(STREAMS[suffix](piece) for piece in (b"10,20\n20,", b"30\n40,10\n"))
    assert load(tmp_path, edges=write(tmp_path / f"e.{suffix}", pieces), random_features=1).edges == EDGES


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_zeros_may_pad_each_stream(tmp_path, suffix):
    pieces = b"".join(STREAMS[suffix](piece) + bytes(70_000) for piece in (b"10,20\n", b"20,30\n40,10\n"))
    assert load(tmp_path, edges=write(tmp_path / f"e.{suffix}", pieces), random_features=1).edges == EDGES


@pytest.mark.parametrize("suffix", STREAMS)
def test_a_later_stream_with_a_damaged_start_is_refused(tmp_path, suffix):
    first, second = (STREAMS[suffix](piece) for piece in (b"10,20\n20,30\n", b"40,10\n"))
    with pytest.raises(InputError, match="corrupt"):
        load(tmp_path, edges=write(tmp_path / f"e.{suffix}", first + b"?" + second[1:]), random_features=1)


@pytest.mark.parametrize(("name", "suffix"), [("a::b.csv.gz", "gz"), ("e.csv.zstd", "zst")])
def test_a_name_is_no_url_and_zstd_has_two_suffixes(tmp_path, name, suffix):
    edges = pack(tmp_path, "e", suffix, TABLES["edges"]).rename(tmp_path / name)
    assert load(tmp_path, edges=edges, random_features=1).edges == EDGES


def test_a_zip_is_read_as_the_one_file_in_it(tmp_path):
    extras = {"export/": "", "export/.DS_Store": "\0", "__MACOSX/export/._e.csv": "\0"}
    edges = write(tmp_path / "Archive.zip", zipped(extras | {"export/e.csv": "0,1\n"}))
    features = write(tmp_path / "x.zip", zipped({"x.json": '{"0": [2], "1": [0]}'}))
    found = load(tmp_path, edges=edges, features=features)
    assert (found.edges, found.features) == ([(0, 1)], [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("g.zip", zipped({"e.csv": "0,1\n", "x.csv": "1\n"}), r"2 files \('e.csv', 'x.csv'\).*Unzip it"),
        ("g.zip", zipped({}), "holds 0 files"),
        ("g.zip", zipped({"e.parquet": "PAR1"}), "not read inside .zip. Unpack it"),
        ("g.zip", zipped({"e.csv.gz": gzip.compress(b"0,1\n")}), "not read inside .zip. Unpack it"),
        ("g.zip", zipped({"e.xlsx": "PK"}), "Save the sheet as CSV"),
        ("e.npy.gz", gzip.compress(b"\x93NUMPY"), "not read inside .gz. Unpack it"),
        ("g.tar.gz", gzip.compress(b"e.csv\0"), "Unpack it, and give the file or folder"),
        *[(f"e.csv.{suffix}", b"0,1\n1,2\n2,3\n3,4\n", f"not a plain .{suffix} file") for suffix in SUFFIXES],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_archives_are_refused_with_the_remedy(tmp_path, name, contents, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, edges=write(tmp_path / name, contents), random_features=1)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0.5, 0.999])
def test_a_truncated_file_is_refused(tmp_path, suffix, kept):
    path = pack(tmp_path, "e.csv", suffix, "".join(f"{n},{n * n}\n" for n in range(2000)))
    write(path, path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match="truncated"):
        load(tmp_path, edges=path, random_features=1)
