import numpy as np
import pytest
import scipy.sparse
import sklearn.metrics
import torch
from scipy.special import softmax

from hopstream.training.data.opening import open_store
from hopstream.training.fitting.epochs import Stopping
from hopstream.training.models import build_model, needs
from hopstream.training.models import hyperparameters as defaults
from hopstream.training.models.inputs import Inputs
from hopstream.training.models.layers.ppnp import Sparse, WholeGraph
from hopstream.training.settings import TrainSettings
from hopstream.training.tasks import metrics


def built(shape, **given):
    settings = TrainSettings(**given)
    tuning = defaults.tuning(settings, train_rows=100, columns=shape.columns)
    return build_model(settings, tuning, shape).eval(), needs.parameter_count(settings, tuning, shape)


def test_papers100m_gamlp_has_the_published_parameter_count():
    model, bound = built(needs.Shape(7, 128, 172, 172), model="gamlp", hidden=1024, layers=6, residual=False)
    assert sum(weight.numel() for weight in model.parameters()) == 16_308_751 <= bound


@pytest.mark.parametrize("attention", ["recursive", "jk"])
def test_gamlp_attention_follows_its_definition(attention):
    model, _ = built(needs.Shape(4, 5, 3), model="gamlp", hidden=8, attention=attention)
    hops, scores = [torch.randn(6, 8) for _ in range(4)], []
    for hop in hops:
        if attention == "jk":
            reference = model.between(model.reference(torch.cat(hops, 1)))
        elif scores:
            reference = sum(
                w[:, None] * h for w, h in zip(torch.cat(scores, 1).softmax(1).T, hops, strict=False)
            )
        else:
            reference = hop
        scores.append(model.gate(model.attention(torch.cat([reference, hop], 1))))
    torch.testing.assert_close(model.hop_weights(hops), torch.cat(scores, 1).softmax(1))


def test_fixed_combinations_follow_their_definitions(data, tmp_path):
    store, x = open_store(data.write(tmp_path / "s")), np.array(data.hops, np.float64)
    unit = x / np.linalg.norm(x, axis=2, keepdims=True)
    expected = {
        "mlp": x[0],
        "sgc": x[2],
        "s2gc": 0.2 * x[0] + 0.4 * (x[1] + x[2]),
        "gbp": 0.2 * x[0] + 0.16 * x[1] + 0.128 * x[2],
        "nafs": (softmax((unit * unit[0]).sum(2), axis=0)[..., None] * x).sum(0),
        "sign": np.hstack(x),
    }
    for rows in (np.arange(400), np.array([0, 399])):
        for model, values in expected.items():
            found = Inputs([store], TrainSettings(model=model, alpha=0.2)).take(rows)
            np.testing.assert_allclose(found, values[rows], atol=1e-5)


def test_sparse_appnp_converges_to_dense_ppnp_with_the_same_gradients(data):
    model, _ = built(needs.Shape(1, 12, 3), model="appnp", steps=150)
    cpu, links, features = torch.device("cpu"), data.graph.adjacency(), np.maximum(data.hops[0], 0)
    exact = torch.tensor(0.1 * np.linalg.inv(np.eye(400) - 0.9 * links.toarray()), dtype=torch.float32)
    results = []
    for whole in (
        WholeGraph(Sparse(scipy.sparse.csr_array(features), cpu), Sparse(links, cpu)),
        WholeGraph(torch.tensor(features), exact),
    ):
        logits = model(whole, torch.arange(50))
        results.append((logits, torch.autograd.grad(logits.square().mean(), model.weights[0])))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_sparse_dropout_keeps_the_mean_and_its_gradient_has_the_same_entries():
    torch.manual_seed(0)
    matrix = scipy.sparse.random_array((90, 60), density=0.4, format="csr", rng=0)
    identity, upstream = torch.eye(60, requires_grad=True), torch.rand(90, 60)
    dropped = Sparse(matrix, torch.device("cpu")).times(identity, 0.25)
    kept = dropped.detach().numpy() != 0
    assert kept.sum() == pytest.approx(0.75 * matrix.nnz, rel=0.05)
    np.testing.assert_allclose(dropped.detach(), kept * matrix.toarray() / 0.75, rtol=1e-6)
    torch.testing.assert_close(torch.autograd.grad(dropped, identity, upstream)[0], dropped.T @ upstream)


@pytest.mark.parametrize(("lenient", "waited"), [(True, 0), (False, 1)])
def test_only_the_ppnp_rule_takes_a_lower_loss_as_progress(lenient, waited):
    stopping = Stopping(5, lenient)
    assert stopping.observe(1, 0.8, 1.0) and not stopping.observe(2, 0.7, 0.9)
    assert (stopping.waited, stopping.best_epoch) == (waited, 1)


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
    for name, value in expected.items():
        assert metrics.score(name, labels, metrics.reduce_logits(name, logits, multilabel)) == pytest.approx(
            value
        )


def test_gbp_normalises_its_hidden_layers_and_not_its_logits():
    model, _ = built(needs.Shape(1, 12, 3), model="gbp", hidden=8, layers=3, batch_norm=True)
    assert [m.num_features for m in model.modules() if isinstance(m, torch.nn.BatchNorm1d)] == [8, 8]
