"""A generated table of customers, whose churn follows from a category, a date, an amount and a text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PLANS = {"basic": 0.9, "plus": 0.1, "pro": -0.6, "team": -1.1, "trial": 1.6}
WORDS = "box call card desk form help list mail note page plan rate shop site team time tool user week work"
SIGNALS = {"refund": 1.8, "slow": 1.0, "happy": -1.6}
LAST_DAY = np.datetime64("2025-01-01")


def customers(rows: int, seed: int = 0, first: int = 0, shops: int = 0) -> Any:
    """An Arrow table with the ids from `first`. With `shops`, it has a category of that many values."""
    random = np.random.default_rng([seed, first])
    plan, age = random.integers(len(PLANS), size=rows), random.integers(1500, size=rows)
    size, lacking = random.normal(size=rows), random.random(rows) < 0.15
    vocabulary = [*WORDS.split(), *SIGNALS]
    words = random.integers(len(vocabulary), size=(5, rows))
    tone = sum(effect * (words == vocabulary.index(word)).any(axis=0) for word, effect in SIGNALS.items())
    risk = np.array([*PLANS.values()])[plan] - (age - 750) / 400 + np.where(lacking, 1.5, -1.2 * size) + tone
    table = {
        "id": first + np.arange(rows),
        "plan": pa.array([*PLANS]).take(plan),
        "opened": LAST_DAY - age,
        "spend": pa.array(np.round(200 * np.exp(1.8 * size), 2), mask=lacking),
        "about": pc.binary_join_element_wise(*map(pa.array(vocabulary).take, words), " "),
        "churn": (risk + random.logistic(scale=0.5, size=rows) > 0.4).astype(np.int8),
    }
    if shops:
        numbers = pa.array(random.integers(shops, size=rows)).cast(pa.string())
        table["shop"] = pc.binary_join_element_wise("shop", numbers, "-")
    return pa.table(table)
