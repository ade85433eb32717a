"""Generated accounts, of which the frauds mostly pay each other. Ids are shuffled, and some have no label."""

import numpy as np
import pandas as pd

QUICK = {"train": {"effort": "quick", "epochs": 2}, "resources": {"threads": 1}, "progress": False}


def accounts(count=400, seed=0):
    """The payments, the accounts by `account`, and which of them are `fraud`."""
    random = np.random.default_rng(seed)
    ids, fraud = (
        pd.Index(random.permutation(count) + 1000, np.int32, name="account"),
        np.arange(count) % 5 == 0,
    )
    payers = np.arange(count).repeat(3)
    payees = np.where(
        fraud[payers], 5 * random.integers(count // 5, size=len(payers)), random.permutation(payers)
    )
    features = {"age": random.normal(400 - 100 * fraud, 150), "plan": random.choice(["basic", "pro"], count)}
    payments = pd.DataFrame({"source": ids[payers], "target": ids[payees]})
    return payments, pd.DataFrame(features, ids), pd.Series(fraud, ids, name="fraud")
