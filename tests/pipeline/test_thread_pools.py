import threadpoolctl
import torch

import hopstream
from hopstream.execution import runner
from hopstream.training.candidates.boosting_library import lightgbm
from hopstream.training.fitting import candidate_fitter
from support.command_line import cli
from support.jobs import arguments, write_graph


def test_a_run_from_python_or_the_command_line_keeps_blas_serial(tmp_path, monkeypatch):
    blas, seen = threadpoolctl.ThreadpoolController().select(user_api="blas"), []
    monkeypatch.setattr(runner, "run_source", lambda *_: seen.append({p["num_threads"] for p in blas.info()}))
    source = write_graph(tmp_path)
    with blas.limit(limits=3):
        hopstream.run(source=source, workdir=tmp_path / "run", until="propagate")
        cli("run", *arguments(source, workdir=tmp_path / "run"), "--until", "propagate")
        assert seen == [{1}, {1}] and {pool["num_threads"] for pool in blas.info()} == {3}


def test_torch_and_lightgbm_get_the_threads_of_the_setting(tmp_path, monkeypatch):
    seen, backward, update = set(), torch.Tensor.backward, lightgbm.Booster.update

    def note_torch(*arguments, **named):
        seen.add(("torch", torch.get_num_threads()))
        return backward(*arguments, **named)

    def note_trees(booster, **named):
        seen.add(("trees", booster.params["num_threads"]))
        return update(booster, **named)

    monkeypatch.setattr(torch.Tensor, "backward", note_torch)
    monkeypatch.setattr(lightgbm.Booster, "update", note_trees)
    monkeypatch.setattr(candidate_fitter, "THREADED_VALUES", 0)  # or so small a table gets one thread
    threads = 3 if torch.get_num_threads() == 1 else 1
    job = {"source": write_graph(tmp_path), "workdir": tmp_path / "run", "resources": {"threads": threads}}
    for model in ("mlp", "lightgbm"):
        hopstream.run(**job, train={"model": model, "epochs": 1})
    assert seen == {("torch", threads), ("trees", threads)}
