"""Generated orders of customers at shops, over eleven periods of 28 days: ten cuts with `ahead=28d`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DAY, PERIOD_DAYS, PERIODS = 86_400, 28, 11
START = np.datetime64("2024-01-01", "s")
CHANNELS = pa.array(["web", "app", "store"])
ORDERS_PER_CUSTOMER, CUSTOMERS_PER_SHOP = 100, 100


def daily_orders(events: int) -> Iterator[Any]:
    """A table for each day. Each customer has a rate and a lifetime, and a few shops get most orders."""
    random, days = np.random.default_rng(0), PERIOD_DAYS * PERIODS
    customers = max(2, events // ORDERS_PER_CUSTOMER)
    shops = max(2, customers // CUSTOMERS_PER_SHOP)
    home, rate = random.integers(shops, size=customers), random.lognormal(0, 1.5, customers)
    joined = random.integers(-days, days, customers)
    left = np.maximum(joined, 0) + random.exponential(days, customers)
    for day, count in enumerate(np.diff(np.linspace(0, events, days + 1).astype(int))):
        demand = rate * ((joined <= day) & (day < left)) + 1e-9
        counts = random.multinomial(count, demand / demand.sum())
        customer = random.permutation(np.arange(customers).repeat(counts))
        is_home, popular = random.random(count) < 0.5, (shops * random.random(count) ** 4).astype(int)
        # The last day ends at midnight, so that the last period is complete.
        seconds = np.sort(random.integers(1, DAY, count))
        seconds[-1:] = DAY if day == days - 1 else seconds[-1:]
        yield pa.table(
            {
                "customer": customer,
                "shop": np.where(is_home, home[customer], popular),
                "ordered_at": START + day * DAY + seconds,
                "amount": np.round(random.lognormal(3, 1, count), 2),
                "channel": CHANNELS.take(random.integers(len(CHANNELS), size=count)),
            }
        )


def generate(path: Path, events: int) -> list[str]:
    """Writes a Parquet file, and gives the settings of a forecast from it."""
    tables = daily_orders(events)
    with pq.ParquetWriter(path, (first := next(tables)).schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    types = ["source.edges.source_type=customer", "source.edges.target_type=shop"]
    return [f"source.edges={path}", *types, f"source.labels.ahead={PERIOD_DAYS}d"]
