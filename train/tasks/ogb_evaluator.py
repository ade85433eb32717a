"""OGB's own Evaluator, which gives the final scores on its data sets."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import hiding

OGB_METRICS = {"acc": "accuracy", "rocauc": "roc_auc"}


def ogb_scorer(dataset: str, metric: str) -> Callable[[np.ndarray, np.ndarray], float] | None:
    """A function of labels and reduced outputs, if `metric` is the one that it computes for `dataset`."""
    # Importing the ogb package would start threads that call PyPI, and load every graph library present.
    package: Any = importlib.util.find_spec("ogb")
    spec: Any = importlib.util.spec_from_file_location(
        "ogb_evaluate", Path(package.origin).parent / "nodeproppred" / "evaluate.py"
    )
    module = importlib.util.module_from_spec(spec)
    with hiding("torch"):  # which it needs only to accept tensors
        spec.loader.exec_module(module)
    evaluator = module.Evaluator(dataset)
    if OGB_METRICS[evaluator.eval_metric] != metric:
        return None

    def scorer(labels: np.ndarray, outputs: np.ndarray) -> float:
        truth = np.where(labels < 0, np.nan, labels.astype(np.float32)).reshape(len(labels), -1)
        if truth.shape[1] != evaluator.num_tasks:
            raise InputError(
                f"{dataset} has {evaluator.num_tasks} tasks, but these labels have {truth.shape[1]}. "
                "Use the data set's own labels, or choose another train.metric."
            )
        result = evaluator.eval({"y_true": truth, "y_pred": outputs.reshape(truth.shape)})
        return float(result[evaluator.eval_metric])

    return scorer
