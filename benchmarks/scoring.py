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

import pandas as pd

import hopstream

REPEATS = 7
# Every release has this call. Each new node has other files, so that nothing is left from the one before.
BASELINE = """
import json, sys, time, hopstream
for source in json.loads(sys.argv[2]):
    started = time.perf_counter()
    hopstream.predict(sys.argv[1], sys.argv[1] + ".csv", source=source, progress=False)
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


def measure(data: Path, features: dict[str, object], folder: Path, baseline: str | None) -> list[str]:
    labels = {"path": data / "ENGB_target.csv", "id": "new_id", "column": "mature"}
    given = features | {"path": data / str(features["path"])}
    model = hopstream.fit(data / "ENGB_edges.csv", given, labels, workdir=folder / "run", progress=False)
    sources = [with_new_node(data, str(features["path"]), folder, number) for number in range(REPEATS + 1)]
    new_node = len(model.predict())
    times = [
        seconds(lambda number: model.predict(nodes=[number])),
        seconds(lambda number: model.predict(source=sources[number], nodes=[new_node])),
    ]
    if baseline:
        command = [baseline, "-c", BASELINE, folder / "run", json.dumps(sources)]
        printed = subprocess.run(command, check=True, capture_output=True, text=True, cwd=folder).stdout
        times.append(statistics.median(map(float, printed.split()[1:])))
    return [str(features["path"]), *(f"{1000 * each:,.0f} ms" for each in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--baseline", metavar="PYTHON")
    arguments = parser.parse_args()
    print("Features | Stored node | New node" + " | New node, baseline" * bool(arguments.baseline))
    for features in ({"path": "ENGB_target.csv", "id": "new_id", "exclude": ["id"]}, {"path": "ENGB.json"}):
        with tempfile.TemporaryDirectory() as folder:
            print(" | ".join(measure(arguments.data.absolute(), features, Path(folder), arguments.baseline)))


if __name__ == "__main__":
    main()
