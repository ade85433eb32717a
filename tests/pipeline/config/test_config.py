import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.config.in_memory import GivenArrays, as_parquet
from hopstream.config.loading import as_overrides, load_settings, preset_names, split_arguments
from hopstream.storage.errors import InputError


def parse(*words):
    return load_settings(*split_arguments(words))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("preset", preset_names())
def test_presets_load_and_survive_being_stored(preset):
    settings = parse(preset)
    assert settings.workdir == Path.cwd() / "runs" / preset and settings.source.root == Path.cwd() / "data"
    assert load_settings(overrides=[as_overrides(settings)]) == settings


def test_overrides_are_parsed_by_their_settings_type():
    settings = parse(
        "cora",
        "workdir=2024",
        "train.weight_decay=2e-5",
        "train.rlu_epochs=[3, 4]",
        "train.lr=null",
        "resources.memory=1.5GiB",
        "propagate.local_attention=off",
        "source.labels=a=b.csv",
        "source.labels.column=no",
        "source.labels.id=0",
        "source.features={path: f.csv, columns: [1, '2', 007]}",
    )
    assert settings.workdir == Path.cwd() / "2024" and settings.resources.memory == 3 << 29
    assert (settings.train.weight_decay, settings.train.rlu_epochs, settings.train.lr) == (2e-5, (3, 4), None)
    assert settings.propagate.local_attention is False and settings.propagate.hops == 10
    labels = settings.source.labels
    assert (labels.path.name, labels.column, labels.id) == ("a=b.csv", "no", 0)
    assert settings.source.features.columns == (1, "2", "007")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_resolve_against_the_file_or_the_current_folder(tmp_path, encoding):
    (tmp_path / "configs").mkdir()
    text = "source:\r\n  edges: ../é.npy\r\n  features: {path: x.npy}\r\n"
    text += "train:\r\npropagate: {keep: ids.npy}\r\n"
    (tmp_path / "configs/job.yaml").write_bytes(text.encode(encoding))
    settings = parse("configs/job.yaml", "source.features=y.npy")
    assert (settings.source.edges.path, settings.source.features.path) == (
        tmp_path / "é.npy",
        tmp_path / "y.npy",
    )
    assert (settings.propagate.keep, settings.workdir) == (
        tmp_path / "configs/ids.npy",
        tmp_path / "runs/job",
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["hops=3"], "Did you mean propagate.hops?"),
        (["propagate.hops=-1"], "propagate.hops cannot be '-1'"),
        (["propagate.method=nap"], "'npa' or 'plain'"),
        (["propagate.sigma=nan"], "propagate.sigma cannot be"),
        (["resources.memory=lots"], "resources.memory cannot be 'lots'. Expected: 'auto', or a size"),
        (["propagate.paths=[a,b]"], "Expected: a list, such as"),
        (["resources.device=gpu"], "Expected: 'auto', 'cpu', 'cuda' or 'cuda:N'."),
        (["source.labels.id=x"], "source.labels: give a `path`, or a span `ahead`"),
        (["corra"], "Did you mean cora?"),
        (["cora", "citeseer"], "key=value"),
    ],
)
def test_bad_settings_are_explained(words, message):
    with pytest.raises(InputError) as caught:
        parse(*words)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", "job.yaml: train.epoch is not a setting. Did you mean train.epochs?"),
        ("train: {}\ntrain: {}", "line 2: train is given twice"),
        ("a: " + "[" * 100_000, "nested more than"),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        ("#" * (2 << 20), "larger than 1 MiB"),
        ("train:\n\tlr: 1", "line 2"),
        ("workdir: !!python/object/apply:os.getcwd []", "workdir cannot be"),
        ("- cora", "must be a mapping"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_explained(text, message):
    Path("job.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        parse("job.yaml")
    assert message in str(caught.value)


def test_an_array_is_a_file_only_where_the_setting_takes_one():
    source = {"relations": {"has_shape": np.array([[0, 1], [1, 2]])}}
    arrays = GivenArrays({"workdir": "run", "source": source, "train": {"class_weight": np.array([1, 5])}})
    settings = load_settings(overrides=[arrays.overrides])
    assert settings.train.class_weight == (1, 5)
    assert settings.source.relations["has_shape"].path.suffix == ".npy"


def test_one_item_stands_for_a_list_of_it():
    words = ["tune.search=head", "source.features=f.csv", "source.features.exclude=0", "train.rlu_epochs=3"]
    settings = parse(*words, "train.class_weight=balanced", "train.extra_stores=a.zarr")
    assert (settings.tune.search, settings.source.features.exclude) == (("head",), (0,))
    assert (settings.train.rlu_epochs, settings.train.class_weight) == ((3,), "balanced")
    assert settings.train.extra_stores == (str(Path.cwd() / "a.zarr"),)


def test_a_name_may_begin_with_a_tilde():
    assert parse("source.edges=~old.csv").source.edges.path == Path.cwd() / "~old.csv"


def test_a_workdir_is_no_config(tmp_path):
    (tmp_path / "workdir.json").write_text("{}")
    with pytest.raises(InputError, match="is a workdir"):
        parse(str(tmp_path))


def test_sparse_and_cut_columns_are_saved_as_plain_ones():
    frame = pd.DataFrame({"seen": pd.arrays.SparseArray([0, 1, 0]), "band": pd.cut([1, 2, 7], [0, 5, 10])})
    saved = pd.read_parquet(io.BytesIO(as_parquet(frame, "source.features").tobytes()))
    assert saved.to_dict("list") == {"seen": [0, 1, 0], "band": ["(0, 5]", "(0, 5]", "(5, 10]"]}
    assert isinstance(frame.dtypes["seen"], pd.SparseDtype)


def test_the_missing_one_of_several_files_is_named(tmp_path):
    (tmp_path / "week1.csv").write_text("source,target\n0,1\n")
    with pytest.raises(InputError, match=r"week2\.csv does not exist") as refusal:
        hopstream.plan(source={"edges": "week1.csv,week2.csv", "random_features": 4})
    assert "week1" not in str(refusal.value)
