"""A forecast from a tenth of the generated orders and from all, in 2 GiB; and again, with kills."""

import argparse
import json
import shutil
import time
from pathlib import Path
from typing import Any

from benchmarks.forecasts.orders import generate
from benchmarks.harness import checksums, launch, print_machine, print_table, scratch, state

# The shares of the whole run's time after which it is killed, each counted from the last start.
KILLS = (0.1, 0.25, 0.3)


def result_of(workdir: Path) -> tuple[dict[str, str], Any]:
    return checksums(workdir), json.loads((workdir / "metrics.json").read_text())["test"]


def run(events: int, folder: Path, settings: list[str]) -> None:
    rows, seconds, workdir = [], [], folder / "run"
    for count in (events // 10, events):
        shutil.rmtree(workdir, ignore_errors=True)
        words = ["run", *generate(folder / "orders.parquet", count), f"workdir={workdir}", *settings]
        outcome = launch(words)
        stages = ", ".join(
            f"{name} {each['seconds']:.0f}" for name, each in state(workdir)["measured"].items()
        )
        seconds.append(outcome.seconds)
        rows.append([f"{count:,}", f"{outcome.seconds:.0f}", f"{outcome.peak_memory / 2**30:.2f}", stages])
        print(outcome.messages, flush=True)
    print_table(["Orders", "Seconds", "Peak GiB", "Seconds by stage"], rows)
    print(f"Ten times the orders take {seconds[1] / seconds[0]:.1f} times as long.", flush=True)

    expected, peaks = result_of(workdir), []
    shutil.rmtree(workdir)
    for share in KILLS:
        deadline = time.perf_counter() + share * seconds[1]
        peaks.append(launch(words, kill_when=lambda at=deadline: time.perf_counter() > at).peak_memory)
        print(f"Killed after {share * seconds[1]:.0f} s, in: {state(workdir).get('running')}", flush=True)
    last = launch(words)
    print(f"The rest took {last.seconds:.0f} s. Peak memory {max(*peaks, last.peak_memory) / 2**30:.2f} GiB.")
    if result_of(workdir) != expected:
        raise SystemExit("The resumed run's store or score differs.")
    print("The store's checksums and the test score are the same.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="more settings, as key=value")
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options = parser.parse_args()
    print_machine()
    with scratch(options.folder) as place:
        run(options.events, place, ["resources.memory=2GiB", "resources.device=cpu", *options.settings])
