import gzip
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets import download, ogb_npz, zipstream
from hopstream.stages.sources.datasets.catalogue import named_source
from hopstream.stages.sources.datasets.ogb_sets import PUBLISHED
from hopstream.stages.sources.formats.arrays.views import MemoryRows
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from support.http_server import serving
from support.ogb_archive import (
    csv,
    flipped,
    generated_graph,
    members,
    npz,
    write_archive,
    write_folder,
    zipped,
)

PAPERS = "ogbn-papers100M"
RUNTIME = Runtime(1 << 30)
GRAPH = generated_graph()


@pytest.fixture(autouse=True)
def small_pieces_and_no_default_address(monkeypatch):
    monkeypatch.setattr(zipstream, "PIECE_BYTES", 4096)
    request = download._request

    def on_loopback(url, *arguments):
        assert url.startswith("http://127.0.0.1:")
        return request(url, *arguments)

    monkeypatch.setattr(download, "_request", on_loopback)


@pytest.fixture
def workdir(tmp_path):
    workdir = Workdir(tmp_path / "run")
    with Workdir.locked(workdir.path):
        yield workdir


def source(root, name=PAPERS, features=None, **settings):
    return named_source(SourceSettings(dataset=name, root=root, **settings), features)


def joined(batches, size):
    batches = list(batches)
    assert all(len(batch) == size for batch in batches[:-1])
    return np.concatenate(batches)


def read(rows, start=0, size=97):
    return joined(rows.batches(start, size), size)


def read_pairs(edges, start=0, size=333):
    return joined((np.column_stack(batch[:2]) for batch in edges.batches(start, size)), size)


def read_all(dataset):
    return read(dataset.labels), read_pairs(dataset.edges), read(dataset.features)


@pytest.mark.parametrize("write", [write_archive, write_folder])
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((name, {}) for name in PUBLISHED),
        (PAPERS, {"edge_order": "F"}),
        (PAPERS, {"feature_order": "F"}),
        (PAPERS, {"features_first": True}),
    ],
)
def test_every_layout_gives_the_graph_from_any_start(tmp_path, workdir, write, name, layout):
    graph = generated_graph(name)
    write(tmp_path, members(graph, name, **layout), name)
    given = MemoryRows("mine", graph.features) if name == "ogbn-proteins" else None
    pairs = graph.pairs
    if name in ("ogbn-products", "ogbn-proteins"):
        pairs = np.array([edge for a, b in pairs for edge in ((a, b), (b, a))])
    opened = source(tmp_path, name.upper(), given)
    sizes, dataset = opened.sizes(), opened.open(workdir, RUNTIME)
    assert (sizes.nodes, sizes.edges, sizes.width, sizes.exact) == (600, len(pairs), 16, True)
    assert (sizes.split_rows, sizes.tasks, dataset.edges.count) == (300, graph.labels.shape[1], len(pairs))
    for start in (0, 1, 598):
        np.testing.assert_array_equal(read(dataset.labels, start), graph.labels[start:])
        np.testing.assert_array_equal(read_pairs(dataset.edges, start), pairs[start:])
        np.testing.assert_array_equal(read(dataset.features, start), graph.features[start:])
    assert not list(dataset.edges.batches(len(pairs), 10)) and not list(dataset.features.batches(600, 10))
    assert {key: read(ids).tolist() for key, ids in dataset.splits.items()} == {
        key: ids.tolist() for key, ids in graph.splits.items()
    }
    assert dataset.description["evaluator"] == name
    assert not list(workdir.scratch.glob("*"))


def test_edges_then_features_take_one_pass(tmp_path, workdir, monkeypatch):
    write_archive(tmp_path, members(GRAPH))
    opened = source(tmp_path)
    dataset = opened.open(workdir, RUNTIME)
    passes, pieces = [], zipstream.member_pieces
    monkeypatch.setattr(zipstream, "member_pieces", lambda *given: passes.append(given[1]) or pieces(*given))
    read_pairs(dataset.edges), read(dataset.features)
    assert passes == ["papers100M-bin/raw/data.npz"]
    assert opened.sizes().edge_scratch_bytes == 4 * len(GRAPH.pairs)


def test_reading_ahead_is_bounded():
    made = []
    ahead = zipstream.read_ahead((made.append(number) or number for number in range(1000)), depth=5)
    for number in ahead:
        assert len(made) <= number + 6
    assert number == 999


def test_published_sizes_need_no_network_and_write_nothing(tmp_path, workdir):
    absent = source(tmp_path / "data")
    sizes = absent.sizes()
    assert (sizes.nodes, sizes.edges, sizes.width, sizes.exact) == (111_059_956, 1_615_685_872, 128, False)
    assert 60e9 < sizes.download_bytes < 61e9
    assert absent.peek(workdir) is None
    assert not (tmp_path / "data").exists()


def test_a_mirror_is_sized_by_its_own_length(tmp_path, workdir, caplog):
    archive = zipped(members(GRAPH))
    with serving({"copy.zip": archive}, faults=["drop"]) as site:
        mirrored = source(tmp_path / "data", url=f"{site.url}/copy.zip")
        before = mirrored.sizes()
        assert before.download_bytes == len(archive) and before.nodes < 10_000 and not before.exact
        np.testing.assert_array_equal(read(mirrored.open(workdir, RUNTIME).features), GRAPH.features)
    assert (mirrored.sizes().nodes, mirrored.sizes().download_bytes, mirrored.sizes().exact) == (600, 0, True)
    assert "not be comparable" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "finding"),
    [(lambda data: data[:-500], "truncated"), (lambda data: flipped(data, 0.7), "corrupt")],
)
def test_a_damaged_download_is_named_and_not_kept(tmp_path, workdir, spoil, finding):
    with serving({"a.zip": spoil(zipped(members(GRAPH)))}) as site, pytest.raises(InputError, match=finding):
        source(tmp_path / "data", url=f"{site.url}/a.zip").open(workdir, RUNTIME)
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize("name", [PAPERS, "ogbn-arxiv"])
def test_no_flipped_bit_is_misread(tmp_path, workdir, name):
    graph = generated_graph(name)
    path = write_archive(tmp_path, members(graph, name), name)
    sound, refused = path.read_bytes(), 0
    for share in [*np.linspace(0, 0.98, 25), *np.linspace(0.985, 0.9999, 25)]:
        path.write_bytes(flipped(sound, share))
        try:
            dataset = source(tmp_path, name).open(workdir, RUNTIME)
            # A stage would blame a wild id or value on the graph, so none may get through.
            assert all(
                0 <= batch.targets.min() <= batch.targets.max() < 600
                for batch in dataset.edges.batches(0, 99)
            )
            assert all(np.abs(batch).max() < 65505 for batch in dataset.features.batches(0, 9))
            found = read_all(dataset)
        except InputError as error:
            assert path.name in str(error)
            assert any(word in str(error) for word in ("is corrupt", "is truncated", "is incomplete"))
            refused += 1
        else:
            for values, expected in zip(found, (graph.labels, graph.pairs, graph.features), strict=True):
                np.testing.assert_array_equal(values, expected)
        assert path.read_bytes() == flipped(sound, share)
    assert refused >= 25


@pytest.mark.parametrize("write", [write_archive, write_folder])
@pytest.mark.parametrize(
    ("name", "member"), [(PAPERS, "raw/data.npz"), ("ogbn-arxiv", "raw/node-feat.csv.gz")]
)
def test_a_member_damaged_before_packing_is_named(tmp_path, workdir, write, name, member):
    files = members(generated_graph(name), name)
    for spoiled, finding in ((files[member][:30_000], "truncated"), (flipped(files[member], 0.8), "corrupt")):
        write(tmp_path, files | {member: spoiled}, name)
        with pytest.raises(InputError, match=finding):
            read_all(source(tmp_path, name).open(workdir, RUNTIME))


def identities(root, workdir):
    dataset = source(root).peek(workdir)
    return dataset.edges.identity, dataset.features.identity


def test_a_finished_read_survives_copying_the_archive(tmp_path, workdir):
    path = write_archive(tmp_path / "here", members(GRAPH))
    read_all(source(path.parent).open(workdir, RUNTIME))
    before = identities(path.parent, workdir)
    assert identities(shutil.copy(path, tmp_path / "renamed.zip"), workdir) == before


def test_an_unfinished_read_survives_a_move_but_not_a_new_copy(tmp_path, workdir):
    path = write_archive(tmp_path, members(GRAPH))
    dataset = source(tmp_path).open(workdir, RUNTIME)
    read_pairs(dataset.edges)
    next(dataset.features.batches(0, 10))
    edges, features = identities(tmp_path, workdir)
    assert features == dataset.features.identity
    moved = path.rename(tmp_path / "moved.zip")
    assert identities(moved, workdir) == (edges, features)
    shutil.copy2(moved, path)
    assert identities(tmp_path, workdir)[0] == edges
    assert identities(tmp_path, workdir)[1] != features


def test_a_repair_in_place_disowns_what_was_read_before(tmp_path, workdir):
    path = write_archive(tmp_path, members(GRAPH), compression=zipfile.ZIP_STORED)
    sound = path.read_bytes()
    path.write_bytes(flipped(sound, 0.8))
    status = path.stat()
    damaged = source(tmp_path).open(workdir, RUNTIME)
    with pytest.raises(InputError, match="corrupt"):
        read(damaged.features)
    path.write_bytes(sound)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    repaired = source(tmp_path).open(workdir, RUNTIME)
    assert repaired.features.identity != damaged.features.identity
    np.testing.assert_array_equal(read(repaired.features), GRAPH.features)
    assert identities(tmp_path, workdir)[1] == repaired.features.identity


def test_an_archive_that_changes_during_a_read_is_noticed(tmp_path, workdir):
    path = write_archive(tmp_path, members(GRAPH))
    batches = source(tmp_path).open(workdir, RUNTIME).features.batches(0, 10)
    next(batches)
    os.utime(path, (1, 1))
    with pytest.raises(InputError, match="changed while"):
        list(batches)


def test_a_header_out_of_quick_reach_is_found_once(tmp_path, workdir, monkeypatch):
    monkeypatch.setattr(ogb_npz, "HEADER_SEARCH_BYTES", 1000)
    write_archive(tmp_path, members(GRAPH))
    opened = source(tmp_path)
    assert not opened.sizes().exact and opened.peek(workdir) is None
    opened.open(workdir, RUNTIME)
    assert (opened.sizes().width, opened.sizes().exact) == (16, True)
    assert source(tmp_path).peek(workdir).features.shape == (600, 16)


def test_a_width_assumed_from_the_published_size_is_checked(tmp_path, workdir, monkeypatch):
    files, published = members(GRAPH), PUBLISHED[PAPERS]
    alike = replace(
        published, archive_bytes=len(files["raw/data.npz"]), sizes=replace(published.sizes, nodes=600)
    )
    monkeypatch.setitem(PUBLISHED, PAPERS, alike)
    monkeypatch.setattr(ogb_npz, "HEADER_SEARCH_BYTES", 1000)
    write_archive(tmp_path, files)
    with pytest.raises(InputError, match=r"\(600, 16\).*planned for \(600, 128\).*Run again"):
        read(source(tmp_path).open(workdir, RUNTIME).features)
    np.testing.assert_array_equal(read(source(tmp_path).open(workdir, RUNTIME).features), GRAPH.features)


def test_replacement_features_leave_the_edges_alone(tmp_path, workdir):
    write_archive(tmp_path, members(GRAPH))
    wide = MemoryRows("wide.npy", np.ones((600, 40), "f2"))
    replaced = source(tmp_path, features=wide)
    assert replaced.sizes().width == 40
    assert replaced.open(workdir, RUNTIME).features is wide
    assert replaced.peek(workdir).edges.identity == identities(tmp_path, workdir)[0]
    for root in (tmp_path, tmp_path / "nothing"):
        with pytest.raises(InputError, match=r"short\.npy has shape \(599, 4\)"):
            source(root, features=MemoryRows("short.npy", np.ones((599, 4)))).sizes()


@pytest.mark.parametrize(
    ("name", "member", "contents", "message"),
    [
        ("ogbn-arxiv", "raw/num-edge-list.csv.gz", csv([4001]), "4,000 rows, but 4,001"),
        ("ogbn-arxiv", "raw/num-edge-list.csv.gz", csv([3999]), "4,000 rows, but 3,999"),
        ("ogbn-arxiv", "raw/num-node-list.csv.gz", csv([1, 2]), "one count"),
        ("ogbn-arxiv", "raw/edge.csv.gz", gzip.compress(b"0,1\n" * 3000 + b"1,x\n"), "line 3,001"),
        (PAPERS, "raw/node-label.npz", npz(node_label=np.zeros((5, 1))), "there are 5 labels"),
        (PAPERS, "raw/data.npz", npz(edge_index=GRAPH.pairs.T), "no node_feat"),
        (PAPERS, "raw/data.npz", npz(edge_index=GRAPH.pairs, node_feat=GRAPH.features), "two rows"),
        (
            PAPERS,
            "raw/data.npz",
            npz(edge_index=np.array([[2**32, 1], [0, 1]]), node_feat=GRAPH.features),
            "node 4294967296",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_contents_that_disagree_are_refused(tmp_path, workdir, name, member, contents, message):
    write_archive(tmp_path, members(generated_graph(name), name) | {member: contents}, name)
    with pytest.raises(InputError, match=message):
        read_all(source(tmp_path, name).open(workdir, RUNTIME))


def test_proteins_asks_for_features(tmp_path):
    with pytest.raises(InputError, match=r"source\.features"):
        source(tmp_path, "ogbn-proteins")


def test_the_real_arxiv_labels_and_splits(real_data, tmp_path, workdir):
    with pytest.raises(InputError, match=r"lacks raw/edge\.csv\.gz, raw/node-feat\.csv\.gz"):
        source(real_data, "ogbn-arxiv").sizes()
    folder = shutil.copytree(real_data / "ogb/ogbn_arxiv", tmp_path / "copy", copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    (folder / "raw/edge.csv.gz").write_bytes(csv([[0, 1]]))
    dataset = source(folder, "ogbn-arxiv", MemoryRows("mine", np.ones((169_343, 1)))).open(workdir, RUNTIME)
    assert [ids.shape[0] for ids in dataset.splits.values()] == [90_941, 29_799, 48_603]
    assert np.unique(read(dataset.labels, size=50_000)).tolist() == list(range(40))
    assert dataset.edges.count == 1_166_243


def test_reading_imports_no_heavy_library():
    check = (
        "import sys, hopstream.stages.sources.datasets.catalogue;"
        "print(sorted({'ogb', 'pandas', 'torch', 'requests'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"
