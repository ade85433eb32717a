"""The automatic model: its scores on public graphs, its time beside a GCN's, and its cost at scale."""

import argparse
from pathlib import Path

from benchmarks.accuracy import amounts, explanations, forecasts, links, scale, table, typed
from benchmarks.accuracy.graphs import GRAPHS, warm_up
from benchmarks.harness import scratch

SECTIONS = ("table", "fraud", "amounts", "typed", "forecasts", "gcn", "scale", "causes", "reasons", "reads")
LINK_SECTIONS = ("links", "gowalla", "gowalla-peers", "uci")
GENERATED = {"scale", "causes", "reads"}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS + LINK_SECTIONS, default=SECTIONS + LINK_SECTIONS)
    add("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS), help="the table's rows")
    variants = list(table.VARIANTS)
    add("--variants", nargs="*", choices=variants, default=variants, help="the table's further columns")
    add("--tasks", nargs="+", choices=forecasts.TASKS, default=list(forecasts.TASKS), help="the forecasts")
    add("--data", type=Path, default=Path("../shared/data"), help="where the public graphs are")
    add("--folder", type=Path, default=Path("runs"), help="for temporary files")
    add("--validation", action="store_true", help="show validation scores, and no test score")
    add("--gcn-seconds", type=float, default=float("inf"), help="stop the GCN after this long")
    linked = [*links.MPLP, *links.BUDDY]
    add("--link-graphs", nargs="+", choices=linked, default=linked, help="the rows of the table of links")
    add("--link-splits", type=int, default=10, help="of each of those graphs")
    large = list(scale.LARGE_GRAPHS)
    add("--large", nargs="+", choices=large, default=large, help="the generated graphs")
    add("--no-kills", action="store_true", help="only time them")
    add(
        "--nodes",
        type=int,
        default=10_000_000,
        help="of the graph on which an explanation's reads are counted",
    )
    options = parser.parse_args()
    if {*options.only} - GENERATED and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder. Give --data the folder of the public graphs.")
    return options


def main() -> None:
    options = parse_options()
    data, part = options.data.absolute(), "valid" if options.validation else "test"
    with scratch(options.folder) as folder:
        if {*options.only} - {"scale"}:
            warm_up(folder)
        if "table" in options.only:
            table.run(options.graphs, options.variants, data, folder, part)
        if "fraud" in options.only:
            from benchmarks.accuracy import fraud  # only this section needs scikit-learn

            fraud.run(data, folder, part)
        if "amounts" in options.only:
            amounts.run(data, folder, part)
        if "typed" in options.only:
            typed.run(data, folder, part)
        if "forecasts" in options.only:
            forecasts.run(options.tasks, data, folder, part)
        if "gcn" in options.only:
            from benchmarks.accuracy import gcn  # only this section needs PyG

            gcn.run(data, folder, part, options.gcn_seconds)
        if "causes" in options.only:
            explanations.planted_causes(folder)
        if "reasons" in options.only:
            explanations.fraud(data, folder)
            explanations.speed(data, folder)
        if "reads" in options.only:
            explanations.reads(folder, options.nodes)
        if "links" in options.only:
            links.run_small(data, folder, part, options.link_splits, options.link_graphs)
        if "gowalla" in options.only:
            links.run_gowalla(data, folder, part)
        if "gowalla-peers" in options.only:
            links.run_peers(data, part)
        if "uci" in options.only:
            links.run_uci(data, folder, part)
        if "scale" in options.only:
            for name in options.large:
                scale.run(folder, scale.LARGE_GRAPHS[name], part, kills=not options.no_kills)


if __name__ == "__main__":
    main()
