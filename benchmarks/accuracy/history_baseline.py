"""What a practitioner would write: each node's history in pandas, and LightGBM."""

import lightgbm
import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
LAST_EVENTS, WINDOW_SPANS = (1, 10), (1, 4, 12)


def history(examples: pd.DataFrame, events: pd.DataFrame, span: pd.Timedelta) -> pd.DataFrame:
    """`examples` have `node` and `date`; `events` have `node`, `time`, perhaps `partner`, and numbers."""
    past = examples[["node", "date"]].reset_index(names="example").merge(events, on="node")
    past = past[past.time < past.date].sort_values("time", kind="stable")
    past["age"] = (past.date - past.time) / DAY
    numbers = [name for name in events if name not in ("node", "time", "partner")]
    from_end = past.groupby("example").cumcount(ascending=False)
    windows = {"ever": past} | {f"last_{count}": past[from_end < count] for count in LAST_EVENTS}
    windows |= {f"spans_{count}": past[past.age <= count * span / DAY] for count in WINDOW_SPANS}
    columns = [past.groupby("example").age.agg(["min", "max"])]
    for name, rows in windows.items():
        groups = rows.groupby("example")
        columns.append(groups.size().reindex(examples.index, fill_value=0).rename(f"count_{name}"))
        columns += [groups.partner.nunique().rename(f"partners_{name}")] if "partner" in events else []
        columns += [groups[numbers].sum().add_suffix(f"_sum_{name}")]
        columns += [groups[numbers].mean().add_suffix(f"_mean_{name}")]
    return pd.concat(columns, axis=1).reindex(examples.index)


def labels_ahead(events: pd.DataFrame, span: pd.Timedelta) -> pd.DataFrame:
    """Whether each node seen so far has an event in the span from each cut. The last cut is the test."""
    first, tables = events.groupby("node").time.min(), []
    cut = events.time.max().normalize() + DAY - span
    while cut > first.min():
        nodes = first.index[first < cut]
        active = events.node[(events.time >= cut) & (events.time < cut + span)]
        split = ("test", "valid", "train")[min(2, len(tables))]
        tables.append(
            pd.DataFrame({"node": nodes, "date": cut, "target": nodes.isin(active), "split": split})
        )
        cut -= span
    return pd.concat(tables, ignore_index=True)


def predictions(inputs: pd.DataFrame, examples: pd.DataFrame, objective: str, seed: int) -> np.ndarray:
    """For every example, of trees that are fitted to the training split and stopped by validation."""
    values, targets = inputs.to_numpy(float), examples.target.to_numpy(float)
    train, valid = (
        lightgbm.Dataset(values[rows], targets[rows])
        for rows in ((examples.split == name).to_numpy() for name in ("train", "valid"))
    )
    settings = {"objective": objective, "learning_rate": 0.03, "feature_fraction": 0.5, "seed": seed}
    stopping = lightgbm.early_stopping(100, verbose=False)
    trees = lightgbm.train(
        settings | {"verbosity": -1, "num_threads": 1}, train, 2000, [valid], callbacks=[stopping]
    )
    return np.asarray(trees.predict(values, num_threads=1))
