import csv
import re
from itertools import product

import numpy as np

from hopstream.training.predicting.exports import Predictions, export
from hopstream.training.tasks import TASKS


def unescaped(cell):
    """As docs/predicting.md says."""
    return re.sub(r"^'(?='*(\s*[=+\-@]|[\t\r\n]))", "", cell)


def test_a_csv_keeps_ids_and_classes_apart_and_runs_no_formula(tmp_path):
    ids = ["".join(letters) for size in range(1, 5) for letters in product("'=-a \t", repeat=size)]
    classes = ["=1+1", "'=1+1", "''=1+1", "'tis"]
    chosen = np.arange(len(ids)) % 4
    batch = {"node_id": np.array(ids, "T"), "prediction": chosen, "probability": np.eye(4)[chosen]}
    export(Predictions([batch], TASKS["multiclass"], classes), tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [unescaped(row["node_id"]) for row in rows] == ids
    assert [row["prediction"] for row in rows[:4]] == ["'=1+1", "''=1+1", "'''=1+1", "'tis"]
    assert all(row[f"probability_{unescaped(row['prediction'])}"] == "1" for row in rows)
    assert not any(re.match(r"\s*[=-]|\t", cell) for row in rows for cell in (*row, *row.values()))
    assert {"a", "'a", "a=", "a'=", "''"} <= {row["node_id"] for row in rows}
