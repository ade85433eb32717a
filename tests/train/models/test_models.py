from pkgutil import resolve_name

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.special import softmax

from hopstream.training.data.opening import open_store
from hopstream.training.learners.epochs import Stopping
from hopstream.training.models import spec_of
from hopstream.training.models.hyperparameters import Hyperparameters
from hopstream.training.models.inputs import ModelInputs
from hopstream.training.models.layers.dropout import Dropout
from hopstream.training.models.layers.ppnp import Sparse, WholeGraph
from hopstream.training.models.spec import Shape
from hopstream.training.settings import TrainSettings


def built(shape, **given):
    spec = spec_of(TrainSettings(**given))
    sizes = Hyperparameters(**spec.hyperparameters(100, shape.columns))
    return resolve_name(spec.network)(spec.settings, sizes, shape).eval(), spec.parameter_count(sizes, shape)


def test_papers100m_gamlp_has_the_published_parameter_count():
    model, bound = built(Shape(7, 128, 172, 172), model="gamlp", hidden=1024, layers=6, residual=False)
    assert sum(weight.numel() for weight in model.parameters()) == 16_308_751 <= bound


@pytest.mark.parametrize("attention", ["recursive", "jk"])
def test_gamlp_attention_follows_its_definition(attention):
    model, _ = built(Shape(4, 5, 3), model="gamlp", hidden=8, attention=attention)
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
            found = ModelInputs([store], spec_of(TrainSettings(model=model, alpha=0.2))).take(rows)
            np.testing.assert_allclose(found, values[rows], atol=1e-5)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    ("name", "alpha"), [("appnp", 0.1), ("ppnp", 0.1), ("ppnp", 0.02), ("ppnp", 0.9), ("ppnp", 1)]
)
def test_iterating_gives_the_logits_and_gradients_of_the_dense_inverse(name, alpha, directed, data):
    model, _ = built(Shape(1, 12, 3), model=name, alpha=alpha, steps=150)
    cpu, links, features = torch.device("cpu"), data.graph.adjacency(), np.maximum(data.hops[0], 0)
    if directed:  # a cycle, whose eigenvalues are complex
        links = scipy.sparse.csr_array(np.roll(np.eye(400), 1, axis=1))
    assert Sparse(links, cpu).is_symmetric != directed
    inverse = np.linalg.inv(np.eye(400) - (1 - alpha) * links.toarray())
    exact = torch.tensor(alpha * inverse, dtype=torch.float32)
    results = []
    for whole in (
        WholeGraph(Sparse(scipy.sparse.csr_array(features), cpu), Sparse(links, cpu)),
        WholeGraph(torch.tensor(features), exact),
    ):
        logits = model(whole.for_rows(rows := torch.arange(50)), rows)
        results.append((logits, torch.autograd.grad(logits.square().mean(), model.weights[0])))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("rate", [0.5, 0.1])
def test_dropout_keeps_the_mean_and_follows_the_seed(rate):
    layer, values = Dropout(rate), torch.ones(1001, 333)
    torch.manual_seed(0)
    first, second = layer(values), layer(values)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.004)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.004)
    torch.manual_seed(0)
    assert torch.equal(layer(values), first) and torch.equal(layer.eval()(values), values)


def test_sparse_dropout_keeps_the_mean_and_its_gradient_has_the_same_entries():
    torch.manual_seed(0)
    matrix = scipy.sparse.random_array((90, 60), density=0.4, format="csr", random_state=0)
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


def test_gbp_normalises_its_hidden_layers_and_not_its_logits():
    model, _ = built(Shape(1, 12, 3), model="gbp", hidden=8, layers=3, batch_norm=True)
    assert [m.num_features for m in model.modules() if isinstance(m, torch.nn.BatchNorm1d)] == [8, 8]
