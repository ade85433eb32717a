import numpy as np
import pytest
import sklearn.metrics
from scipy.special import softmax

from hopstream.training.tasks import TASKS
from hopstream.training.tasks.metrics import METRICS


@pytest.mark.parametrize(("classes", "multilabel"), [(2, False), (4, False), (3, True)])
def test_metrics_agree_with_scikit_learn(classes, multilabel):
    rng = np.random.default_rng(0)
    logits = rng.integers(-2, 3, (200, classes)).astype(float) if classes != 4 else rng.normal(size=(200, 4))
    labels = rng.integers(2, size=logits.shape) if multilabel else rng.integers(classes, size=200)
    labels[:9] = -1
    truth, scores = labels[9:], logits[9:] if multilabel else softmax(logits[9:], axis=1)
    chosen = scores > 0 if multilabel else scores.argmax(1)
    ranked = (truth, scores) if multilabel else (np.eye(classes)[truth], scores)
    ranked = (truth, scores[:, 1]) if classes == 2 else ranked
    expected = {
        "accuracy": (truth == chosen).mean(),
        "f1": sklearn.metrics.f1_score(truth, chosen, average="macro"),
        "f1_micro": sklearn.metrics.f1_score(truth, chosen, average="micro"),
        "roc_auc": sklearn.metrics.roc_auc_score(*ranked),
        "average_precision": sklearn.metrics.average_precision_score(*ranked),
    }
    task = TASKS["multilabel" if multilabel else "multiclass"]
    for name, value in expected.items():
        assert METRICS[name].score(task, labels, METRICS[name].reduce(task, logits)) == pytest.approx(value)
