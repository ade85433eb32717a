import threadpoolctl

import hopstream
from hopstream.execution import runner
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
