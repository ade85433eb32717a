"""Generated orders of customers at shops, over eleven periods of 28 days: ten cuts with `ahead=28d`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DAY, PERIOD_DAYS, PERIODS = 86_400, 28, 11
START = np.datetime64("2024-01-01", "s")
CHANNELS = pa.array(["web", "app", "store", "phone"])
# What the future depends on, and the orders of a customer in all.
MODES = {"habits": 100, "neighbours": 12, "chance": 12}
CUSTOMERS_PER_SHOP = 100
BAD_SHOPS, REFUNDS_AT_BAD_SHOPS, DEMAND_AFTERWARDS = 0.4, 0.15, 0.15


def daily_orders(events: int, mode: str, seed: int) -> Iterator[Any]:
    """An Arrow table for each day.

    habits: each customer has a rate and a lifetime, and a few shops get most orders.
    neighbours: customers keep to one shop, and order less after a period in which it refunded others.
    chance: every customer is as likely to order as any other.
    """
    random, days = np.random.default_rng(seed), PERIOD_DAYS * PERIODS
    customers = max(2, events // MODES[mode])
    shops = max(2, customers // CUSTOMERS_PER_SHOP)
    home, rate = random.integers(shops, size=customers), random.lognormal(0, 1.5, customers)
    joined = random.integers(-days, days, customers)
    left = np.maximum(joined, 0) + random.exponential(days, customers)
    is_bad = was_bad = np.zeros(shops, bool)
    for day, count in enumerate(np.diff(np.linspace(0, events, days + 1).astype(int))):
        if mode == "neighbours" and day % PERIOD_DAYS == 0:
            was_bad, is_bad = is_bad, random.random(shops) < BAD_SHOPS
        demand = np.where(was_bad[home], DEMAND_AFTERWARDS, 1.0)
        if mode == "habits":
            demand = rate * ((joined <= day) & (day < left)) + 1e-9
        customer = random.permutation(
            np.arange(customers).repeat(random.multinomial(count, demand / demand.sum()))
        )
        shop = home[customer]
        if mode == "habits":
            shop = np.where(random.random(count) < 0.5, shop, (shops * random.random(count) ** 4).astype(int))
        refunded = is_bad[shop] & (random.random(count) < REFUNDS_AT_BAD_SHOPS)
        # The last day ends at midnight, so that the last period is complete.
        seconds = np.sort(random.integers(1, DAY, count))
        seconds[-1:] = DAY if day == days - 1 else seconds[-1:]
        yield pa.table(
            {
                "customer": customer,
                "shop": shop,
                "ordered_at": START + day * DAY + seconds,
                "amount": np.round(random.lognormal(3, 1, count), 2) * np.where(refunded, -1, 1),
                "channel": CHANNELS.take(np.where(refunded, 3, random.integers(3, size=count))),
            }
        )


def generate(path: Path, events: int, mode: str = "habits", seed: int = 0) -> list[str]:
    """Writes a Parquet file, and gives the settings of a forecast from it."""
    tables = daily_orders(events, mode, seed)
    with pq.ParquetWriter(path, (first := next(tables)).schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    types = ["source.edges.source_type=customer", "source.edges.target_type=shop"]
    return [f"source.edges={path}", *types, f"source.labels.ahead={PERIOD_DAYS}d"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--mode", choices=MODES, default="habits")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("hopstream run", *generate(options.path, options.events, options.mode, options.seed))
