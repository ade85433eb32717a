"""How long a loaded model takes to score a stored node and a new one, on Twitch ENGB.

`python -m benchmarks.scoring FOLDER`, where the folder has ENGB_edges.csv, ENGB_target.csv and ENGB.json.
`--baseline PYTHON` also times the new node with the hopstream that this other interpreter imports.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import hopstream

REPEATS = 5
FEATURES = {
    "table": {"path": "ENGB_target.csv", "id": "new_id", "exclude": ["id"]},
    "lists": {"path": "ENGB.json"},
}
# Every release has these calls. Each new node has other files, so that nothing is left from the one before.
BASELINE = """
import json, sys, time, hopstream
trained, *new = json.loads(sys.argv[1])
hopstream.run(workdir="baseline", source=trained, progress=False)
for source in new:
    started = time.perf_counter()
    hopstream.predict("baseline", "baseline.csv", source=source, progress=False)
    print(time.perf_counter() - started)
"""


def seconds(call: Callable[[int], object]) -> float:
    """The median, after one call that loads the libraries."""
    times = []
    for number in range(REPEATS + 1):
        started = time.perf_counter()
        call(number)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def with_new_node(data: Path, features: str, folder: Path, number: int) -> dict[str, str]:
    """The files of the graph with one more node, which is like node `number` and has three edges."""
    edges, nodes = pd.read_csv(data / "ENGB_edges.csv"), pd.read_csv(data / "ENGB_target.csv")
    added = pd.DataFrame({"from": len(nodes), "to": range(number, number + 3)})
    pd.concat([edges, added]).to_csv(folder / f"edges-{number}.csv", index=False)
    path = folder / f"features-{number}{Path(features).suffix}"
    if path.suffix == ".json":
        lists = json.loads((data / features).read_text())
        path.write_text(json.dumps(lists | {str(len(nodes)): lists[str(number)]}))
    else:
        pd.concat([nodes, nodes[number : number + 1].assign(new_id=len(nodes))]).to_csv(path, index=False)
    return {"edges": str(folder / f"edges-{number}.csv"), "features": str(path)}


def measure(data: Path, features: dict[str, Any], folder: Path, baseline: str | None) -> dict[str, float]:
    trained = {
        "edges": str(data / "ENGB_edges.csv"),
        "features": features | {"path": str(data / features["path"])},
        "labels": {"path": str(data / "ENGB_target.csv"), "id": "new_id", "column": "mature"},
    }
    model = hopstream.fit(source=trained, workdir=folder / "run", progress=False)
    sources = [with_new_node(data, features["path"], folder, number) for number in range(REPEATS + 1)]
    new_node = len(model.predict())
    times = {
        "A stored node": seconds(lambda number: model.predict(nodes=[number])),
        "A new node": seconds(lambda number: model.predict(source=sources[number], nodes=[new_node])),
    }
    if baseline:
        command = [baseline, "-c", BASELINE, json.dumps([trained, *sources])]
        printed = subprocess.run(command, check=True, capture_output=True, text=True, cwd=folder).stdout
        times["A new node, baseline"] = statistics.median(map(float, printed.split()[1:]))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--features", choices=FEATURES, default="table")
    parser.add_argument("--baseline", metavar="PYTHON")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        times = measure(given.data.absolute(), FEATURES[given.features], Path(folder), given.baseline)
    for name, each in times.items():
        print(f"{name}: {1000 * each:,.0f} ms")


if __name__ == "__main__":
    main()
