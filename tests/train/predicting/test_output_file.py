import csv

import numpy as np
import pandas as pd
import pytest
import zarr

from hopstream.storage.errors import InputError
from hopstream.training.predicting.exports import Predictions, check_output, export
from hopstream.training.tasks import TASKS


def written(path, names, ids=(5, 6), task="multiclass", **options):
    chosen = np.arange(len(ids)) % 2
    batch = {"node_id": np.array(ids, "T" if isinstance(ids[0], str) else int)}
    batch |= {"prediction": chosen if task == "multiclass" else np.eye(2, dtype=int)[chosen]}
    batch |= {"probability": np.eye(2)[chosen], "embedding": np.ones((len(ids), 2))}
    export(Predictions([batch], TASKS[task], names, **options), path)
    return path


@pytest.mark.parametrize("labels", [[False, True], [-1, 1], [2019, 2020], ["01", "02"], ["1", "a"]])
def test_classes_come_back_in_their_own_type(tmp_path, labels):
    names = list(map(str, labels))
    group = zarr.open_group(written(tmp_path / "p.zarr", names))
    in_parquet = pd.read_parquet(written(tmp_path / "p.parquet", names))["prediction"].tolist()
    assert repr(in_parquet) == repr([group.attrs["class_names"][i] for i in group["prediction"][:]])
    assert repr(in_parquet) == repr(labels)
    assert pd.read_csv(written(tmp_path / "p.csv", names), dtype=str)["prediction"].tolist() == names


@pytest.mark.parametrize(("names", "labels"), [(["1", "2"], ["1", "2"]), (None, ["0", "1"])])
def test_digits_that_were_text_come_back_as_text(tmp_path, names, labels):
    path = written(tmp_path / "p.parquet", names, text_classes=True)
    assert pd.read_parquet(path)["prediction"].tolist() == labels


def test_no_formula_begins_after_a_semicolon(tmp_path):
    ids = ["n1;=1+1", "n1;'=1+1", "n2; @a;-1", 'n3;"=1', "n4;b"]
    text = written(tmp_path / "p.csv", ["a;=2", "b"], ids).read_text()
    assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in text.split(";"))
    found = [row[0] for row in csv.reader(text.splitlines()[1:])]
    assert found == ["n1;'=1+1", "n1;''=1+1", "n2;' @a;'-1", "n3;'\"=1", "n4;b"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "header",
    ["prediction_2023", "prediction_2023,prediction_2024", "prediction,age", "prediction,probability_a,note"],
)
def test_a_file_is_replaced_only_if_its_whole_header_is_ours(tmp_path, suffix, header):
    path = tmp_path / f"p.{suffix}"
    for task in ("multiclass", "multilabel"):
        check_output(written(path, ["a,b", "c"], task=task))
    getattr(pd.DataFrame(columns=["node_id", *header.split(",")]), f"to_{suffix}")(path, index=False)
    with pytest.raises(InputError, match="does not hold predictions"):
        check_output(path)
    if "2024" in header:
        check_output(path, targets=["2023", "2024"])


@pytest.mark.parametrize("given", ["parts/p.csv", "parts", "parts/*.csv", "link.csv"])
def test_an_input_is_never_the_output(tmp_path, given):
    (tmp_path / "parts").mkdir()
    (tmp_path / "link.csv").symlink_to(output := written(tmp_path / "parts/p.csv", None))
    settings = [{"source": {"nodes": {"shop": {"features": {"path": str(tmp_path / given)}}}}}]
    with pytest.raises(InputError, match="among the inputs"):
        check_output(output, settings)
    check_output(tmp_path / "p.csv", settings)
