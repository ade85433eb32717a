"""Regression on Wikipedia Chameleon: the logarithm of a page's traffic, and the traffic itself."""

import shutil
from pathlib import Path
from statistics import fmean

from benchmarks.accuracy.graphs import chameleon, timed_run
from benchmarks.accuracy.table import marked
from benchmarks.harness import print_table

TARGET_R2 = 0.78
MODELS = ("sgc", "lightgbm", "auto")


def run(data: Path, folder: Path, part: str) -> None:
    print(f"## Wikipedia Chameleon: mean {part} scores on three seeded 60/20/20 splits\n", flush=True)
    rows = []
    for logarithm, title in ((True, "ln(traffic)"), (False, "traffic")):
        sources = chameleon(logarithm, data, folder / title)
        for model in MODELS:
            runs = [timed_run(folder / "run", source, train={"model": model}) for source in sources]
            r2, mae = (fmean(run.metrics["metrics"][part][name] for run in runs) for name in ("r2", "mae"))
            linear = fmean(run.metrics["baselines"]["linear"][part] for run in runs)
            shown = marked(f"{r2:.3f}", r2 >= TARGET_R2 or (logarithm, model) != (True, "auto"))
            rows.append([title, model, shown, f"{mae:.5g}", f"{linear:.3f}", f"{runs[0].seconds:.0f}"])
            print(" | ".join(rows[-1]), flush=True)
        shutil.rmtree(folder / "run")
    print()
    print_table(["Target", "Model", "R²", "MAE", "R² of the linear baseline", "Seconds, first split"], rows)
