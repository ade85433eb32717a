"""The customers' history at ten cuts, from a Parquet file of orders: hopstream against DuckDB."""

import argparse
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from benchmarks.forecasts.orders import generate
from benchmarks.harness import print_machine, print_table, scratch, timed
from hopstream.config.loading import load_settings, split_arguments
from hopstream.stages.events.columns import COUNTED, EVER, HistoryColumn, history_columns
from hopstream.stages.events.history import History
from hopstream.stages.sources.source import FileSource
from hopstream.stages.timeline import DAY, TimeSchema
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir

# The windows over all orders are computed once. They spare each cut a ranking and twelve distinct counts.
PREPARED = """
create temp table orders as
with timed as (select customer, shop, epoch(ordered_at) as t, amount, channel from '{path}'),
ordered as (
    select *, {leads}, lag(t) over own as t_before,
        lead(t) over (partition by customer, shop order by t) as next_visit
    from timed window own as (partition by customer order by t))
select customer, t, amount, channel, t_before, coalesce(next_visit, 'inf') as next_visit, {ties}
from ordered window tied as (partition by customer, t)
"""


def aggregate(column: HistoryColumn, schema: TimeSchema, cut: float) -> str:
    window = column.window
    inside = "true" if window == EVER else f"t >= {cut - window.periods * schema.period}"
    inside = f"later_{window.last} >= {cut}" if window.last else inside
    slots = {each.name: each.slots for each in schema.relations["edges"].columns}.get(column.column or "")
    has_value = f"{column.column} = '{slots and slots[column.slot]}'"

    def total(function: str, condition: str = "true") -> str:
        return f"{function} filter ({inside} and {condition})"

    count, times = total("count(*)"), total("count(*)", "t_before is distinct from t")
    age = f"({cut} - {total('min(t)')}) / {DAY}"
    return {
        "count": count,
        "times": times,
        "partners": total("count(*)", f"next_visit >= {cut}"),
        "age": age,
        "gap": f"{age} / {times}",
        "mean": total(f"avg({column.column})"),
        "sum": f"coalesce({total(f'sum({column.column})')}, 0)",
        "filled": f"{total(f'count({column.column})')} / nullif({count}, 0)",
        "share": f"{total('count(*)', has_value)} / nullif({count}, 0)",
    }[column.measure]


def with_duckdb(
    path: Path, schema: TimeSchema, cuts: np.ndarray, threads: int, memory: int
) -> list[np.ndarray]:
    database = duckdb.connect(
        config={"threads": threads, "memory_limit": f"{memory}B", "temp_directory": str(path.parent)}
    )
    lasts = [window.last for window in COUNTED]
    leads = ", ".join(f"coalesce(lead(t, {last}) over own, 'inf') as lead_{last}" for last in lasts)
    ties = ", ".join(f"max(lead_{last}) over tied as later_{last}" for last in lasts)
    database.execute(PREPARED.format(path=path, leads=leads, ties=ties))
    tables = []
    for cut in cuts.tolist():
        columns = (f"({aggregate(each, schema, cut)})::float" for each in history_columns(schema, "customer"))
        query = f"select {', '.join(columns)} from orders where t < {cut} group by customer order by customer"
        tables.append(
            np.column_stack(
                [np.ma.filled(each, np.nan) for each in database.execute(query).fetchnumpy().values()]
            )
        )
    return tables


def with_hopstream(words: list[str], folder: Path, runtime: Runtime) -> tuple[list[float], Any]:
    """The seconds of each part, and the schema, the examples' dates and their history."""
    source = FileSource(load_settings(*split_arguments([*words, "source.random_features=0"])).source)
    with Workdir.locked(folder) as workdir:
        reading, timeline = timed(lambda: source.open(workdir, runtime).timeline)
        columns = history_columns(timeline.schema, "customer")
        sorting, history = timed(lambda: History(timeline, "customer", columns, workdir, runtime))
        nodes, dates = (next(rows.batches(0, rows.shape[0])) for rows in timeline.examples[:2])
        computing, rows = timed(lambda: history.at(nodes, dates))
    return [reading, sorting, computing], (timeline.schema, dates, rows)


def run(events: int, folder: Path, runtime: Runtime) -> None:
    with_hopstream(generate(folder / "small.parquet", 10_000), folder / "compiling", runtime)
    path = folder / "orders.parquet"
    parts, (schema, dates, ours) = with_hopstream(generate(path, events), folder / "run", runtime)
    cuts = np.unique(dates)
    seconds, theirs = timed(lambda: with_duckdb(path, schema, cuts, runtime.threads, runtime.memory))
    for cut, rows in zip(cuts, theirs, strict=True):
        np.testing.assert_allclose(ours[dates == cut], rows, rtol=1e-5, atol=1e-3)
    print(
        f"{events:,} orders, {len(cuts)} cuts: both give the same {len(ours):,} rows of {ours.shape[1]} "
        "columns.\n"
    )
    shown = [f"{each:.1f}" for each in (*parts, sum(parts))]
    print_table(
        ["Seconds", "Reading and labels", "Sorting", "History", "In all"],
        [["hopstream", *shown], [f"DuckDB {duckdb.__version__}", "", "", "", f"{seconds:.1f}"]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("runs"), help="for temporary files")
    options = parser.parse_args()
    print_machine()
    with scratch(options.folder) as place:
        run(options.events, place, Runtime(8 << 30, options.threads))
