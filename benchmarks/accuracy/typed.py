"""ACM's papers, authors and subjects, with 20 labelled papers a class."""

from pathlib import Path

from benchmarks.accuracy.graphs import Source, timed_run
from benchmarks.accuracy.table import marked
from benchmarks.harness import print_table

TARGET = 89
MODELS = ("sgc", "sign", "gamlp", "lightgbm", "auto")


def acm(data: Path) -> Source:
    files = data / "heco-acm"
    return {
        "nodes": {"paper": {"features": files / "p_feat.npz"}},
        "relations": {
            "written_by": {"path": files / "pa.txt", "source_type": "paper", "target_type": "author"},
            "about": {"path": files / "ps.txt", "source_type": "paper", "target_type": "subject"},
        },
        "labelled_type": "paper",
        "labels": files / "labels.npy",
        "splits": {
            "train": files / "train_20.npy",
            "valid": files / "val_20.npy",
            "test": files / "test_20.npy",
        },
    }


def run(data: Path, folder: Path, part: str) -> None:
    print(f"## ACM: {part} accuracy\n", flush=True)
    runs = {model: timed_run(folder / f"acm-{model}", acm(data), train={"model": model}) for model in MODELS}
    rows = [
        [
            "Linear, on the papers' features alone",
            f"{100 * runs['auto'].metrics['baselines']['linear'][part]:.1f}",
            "",
        ]
    ]
    for model, each in runs.items():
        shown = marked(f"{each.score(part):.1f}", model != "auto" or each.score(part) >= TARGET)
        rows.append([model, shown, f"{each.seconds:.0f}"])
    print_table(["Model", "Accuracy", "Seconds"], rows)
