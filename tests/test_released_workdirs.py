"""Each release's workdirs stay current and give the same answers. fixtures/pin_workdirs.py made them."""

from pathlib import Path

import numpy as np
import pytest

import hopstream
from hopstream.storage.artefact import Artefact
from support.releases import RELEASES, hop_members, name_of, pinned, read_json, stored_names, unpack

MODELS = ("sgc", "s2gc", "sign", "gbp", "nafs", "gamlp", "appnp", "ppnp", "mlp", "mlp_ppr")
AUTO = ("auto", "auto-tasks", "auto-amounts", "auto-typed")
OTHERS = ("lightgbm", "typed", "label-hops", "amounts", "encoded", "reduced")
HALF_FINISHED = {"half-named": "named, keep splits", "half-slabs": "slabs", "half-paths": "paths"}
CPU = {"device": "cpu", "threads": 1}
HERE = Path("/proc/self/cwd")  # where the workdirs were made
# Stands in the checkpoint's first loss and in the second trial's score, where redone work would replace it.
MARK = 0.123456


since_second_release = pytest.mark.parametrize("release", RELEASES[1:], ids=name_of)


@pytest.fixture(params=RELEASES, ids=name_of)
def release(request):
    return request.param


@pytest.fixture
def restore(release, tmp_path, monkeypatch):
    def restore(*names):
        entries = [name + suffix for name in names for suffix in ("", ".yaml", ".zarr", ".npz", ".new.json")]
        unpack(release / "workdirs.tar.xz", tmp_path, "tables", "predicted", *entries)

    monkeypatch.chdir(tmp_path)
    return restore


def results(workdir):
    """Each file of the hops, graph and weights, with what shows whether it was written again."""
    patterns = ("hops.zarr/**/c/**/*", "graph/**/*", "models/*/*.npz")
    paths = [path for pattern in patterns for path in Path(workdir).glob(pattern) if path.is_file()]
    found = {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths if path.suffix != ".json"}
    assert found
    return found


def assert_untouched(workdir, before):
    assert before.items() <= results(workdir).items()


def assert_predicts(name, workdir, **options):
    hopstream.predict(workdir, "now.csv", resources=CPU, progress=False, **options)
    now, then = (
        np.loadtxt(path, str, delimiter=",", encoding="utf-8-sig", quotechar='"')
        for path in ("now.csv", f"predicted/{name}.csv")
    )
    columns = dict(zip(now[0], now[1:].T, strict=True))
    for column, values in zip(then[0], then[1:].T, strict=True):
        if "." in "".join(values):
            assert columns[column].astype(float) == pytest.approx(values.astype(float), abs=1e-4)
        else:
            assert columns[column].tolist() == values.tolist()


@pytest.mark.parametrize("model", MODELS)
def test_each_model_predicts_the_same_and_is_still_current(restore, model):
    restore("models")
    before, scores = results("models"), read_json(f"models/models/{model}/metrics.json")
    assert_predicts(model, "models", model=model)
    result = hopstream.run("models.yaml", train={"model": model}, progress=False)
    assert_untouched("models", before)
    assert (result.metrics["valid"], result.metrics["test"]) == (scores["valid"], scores["test"])


@pytest.mark.parametrize("name", ["rlu", "multilabel", "kept", "standardized"])
def test_a_finished_workdir_is_finished_and_a_rerun_redoes_nothing(restore, name):
    restore(name)
    before = results(name)
    assert {stage["state"] for stage in hopstream.status(HERE / name)["stages"]} == {"finished"}
    assert hopstream.verify(name) == []
    assert_predicts(name, name)
    hopstream.run(f"{name}.yaml", progress=False)
    assert_untouched(name, before)
    assert_predicts(name, name)


@since_second_release
@pytest.mark.parametrize("name", AUTO + OTHERS)
def test_a_saved_model_predicts_the_same_on_its_store_and_on_new_data(restore, name):
    restore(name)
    before = results(name)
    assert hopstream.verify(name) == []
    assert_predicts(name, name)
    assert_predicts(f"{name}.new", name, source=read_json(f"{name}.new.json"))
    assert_untouched(name, before)


@since_second_release
@pytest.mark.parametrize("name", OTHERS)
def test_a_rerun_redoes_no_series_and_no_model(restore, name):
    restore(name)
    before = results(name)
    assert {stage["state"] for stage in hopstream.status(HERE / name)["stages"]} == {"finished"}
    hopstream.run(f"{name}.yaml", progress=False)
    assert_untouched(name, before)
    assert_predicts(name, name)


@since_second_release
def test_a_large_graph_goes_on_with_the_series_that_the_release_made(restore, monkeypatch):
    monkeypatch.setattr("hopstream.jobs.extent.LARGE_GRAPH", 0)
    restore("auto")
    stages = {stage["name"] for stage in hopstream.plan("auto.yaml")["stages"]}
    assert "series auto-spread" in stages and "series auto-near" not in stages


@since_second_release
@pytest.mark.parametrize("name", ["auto", "auto-typed"])
def test_a_saved_automatic_model_outlives_the_run_of_another_model(restore, name):
    """Its own rerun may train again, since its series and candidates are free to change."""
    restore(name)
    hopstream.run(f"{name}.yaml", train={"model": "sgc"}, progress=False)
    assert_predicts(name, name, model="auto")
    hopstream.run(f"{name}.yaml", progress=False)
    assert sorted(path.name for path in Path(name, "models").iterdir()) == ["auto", "sgc"]
    assert hopstream.verify(name) == []


@since_second_release
@pytest.mark.parametrize("name", HALF_FINISHED)
def test_half_finished_series_resume_and_redo_no_block(restore, release, name, monkeypatch):
    restore(name)
    blocks = {path.absolute() for path in Path(name).glob("*/*/**/*") if path.is_file()}
    written, begin_write = [], Artefact.begin_write

    def noting(self, block, *values, **options):
        written.append(self.path / block)
        return begin_write(self, block, *values, **options)

    monkeypatch.setattr(Artefact, "begin_write", noting)
    hopstream.run(f"{name}.yaml", until="propagate", progress=False)
    assert written and not blocks & set(written)
    case = HALF_FINISHED[name]
    assert stored_names(Path(name))["members"] == pinned("series.json")[release, case]["members"]
    unpack(release / "inputs.tar.xz", ".", "series_rows.npz")
    with np.load("series_rows.npz") as rows:
        for member, values in hop_members(Path(name)).items():
            then = rows[f"{case}:{member}"]
            np.testing.assert_allclose(values[-len(then) :], then, 2e-3, 1e-5)


def test_a_cleaned_workdir_redoes_no_result(restore):
    restore("cleaned")
    before = results("cleaned")
    assert_predicts("cleaned", "cleaned")
    hopstream.run("cleaned.yaml", progress=False)
    assert_untouched("cleaned", before)


def test_a_workdir_made_from_arrays_is_current_for_equal_arrays(restore):
    restore("api")
    before = results("api")
    with np.load("api.npz") as arrays:
        hopstream.run("api.yaml", source=dict(arrays), progress=False)
    assert_untouched("api", before)
    assert_predicts("api", "api")


def test_a_model_of_a_foreign_store_is_still_current(restore):
    restore("foreign")
    before = results("foreign")
    assert_predicts("foreign", "foreign")
    hopstream.train("foreign.zarr", "foreign.yaml", progress=False)
    assert_untouched("foreign", before)


def test_a_model_scores_old_and_new_stores_made_like_its_own(restore):
    restore("standardized", "like")
    before = results("like")
    assert_predicts("like", "standardized", store="like/hops.zarr")
    hopstream.run("like.yaml", progress=False)
    assert_untouched("like", before)
    new = hopstream.run("like.yaml", workdir="new", progress=False)
    assert_predicts("like", "standardized", store=new.store)


def test_an_interrupted_training_resumes_from_its_checkpoint(restore):
    restore("checkpoint")
    before = results("checkpoint")
    hopstream.run("checkpoint.yaml", progress=False)
    [run] = read_json("checkpoint/models/mlp/history.json")["runs"]
    assert run["train_loss"][0] == MARK and len(run["train_loss"]) == 8
    assert_untouched("checkpoint", before)


def test_a_search_goes_on_from_its_record(restore):
    restore("tuning")
    [record] = Path("tuning/tune").glob("*.json")
    before = read_json(record)["trials"]
    hopstream.tune("tuning.yaml", tune={"trials": 3}, progress=False)
    assert list(Path("tuning/tune").glob("*.json")) == [record]
    *earlier, added = read_json(record)["trials"]
    assert [trial["settings"] for trial in earlier] == [trial["settings"] for trial in before]
    assert earlier[1]["valid"] == MARK and added["valid"] is not None
