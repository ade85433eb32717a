"""What a session does to CUDA's state. The two cards are mocks."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import hopstream
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.machine.torch_device import device_for
from hopstream.training.device import Uploader, seed_torch, torch_session
from hopstream.training.learners import torch_learner
from support.command_line import predictions
from support.jobs import write_graph

SECOND = Runtime(16 << 30, device="cuda:1", device_memory=1768 * MIB)


@pytest.fixture
def cards(monkeypatch):
    cards = SimpleNamespace(current=0, share=1.0, touched=set(), seeds=[torch.Generator(), torch.Generator()])

    @contextmanager
    def device(card):
        before, cards.current = cards.current, card.index
        yield
        cards.current = before

    @contextmanager
    def stream(_):
        yield
        cards.touched.add(cards.current)

    mocks = {
        "device_count": lambda: 2,
        "device": device,
        "stream": stream,
        "Stream": lambda _: SimpleNamespace(synchronize=lambda: None),
        "get_device_properties": lambda _: SimpleNamespace(total_memory=4000 * MIB),
        "get_per_process_memory_fraction": lambda _: cards.share,
        "set_per_process_memory_fraction": lambda share, _: setattr(cards, "share", share),
        "default_generators": cards.seeds,
        "get_rng_state": lambda index: cards.seeds[index].get_state(),
        "set_rng_state": lambda state, index: cards.seeds[index].set_state(state),
        "manual_seed_all": lambda seed: [each.manual_seed(seed) for each in cards.seeds],
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    return cards


@pytest.mark.parametrize(("callers", "within"), [(0.9, 0.25), (0.1, 0.1)])
def test_the_budget_counts_the_context_and_the_callers_limit_stays(cards, callers, within):
    cards.share = callers
    with torch_session(SECOND):
        assert (cards.share, cards.current) == (within, 1)
    assert (cards.share, cards.current) == (callers, 0)


def test_a_budget_below_the_context_is_refused(cards):
    with pytest.raises(InputError, match="CUDA itself takes 768 MiB"):
        device_for(Runtime(16 << 30, device="cuda", device_memory=500 * MIB))


def test_a_loading_thread_leaves_the_first_card_alone(cards):
    Uploader(torch.device("cuda", 1)).copy(SimpleNamespace(to=lambda *_, **__: None))
    assert cards.touched == {1}


@pytest.mark.parametrize("runtime", [SECOND, Runtime(0)])
def test_the_callers_seeds_stay(cards, runtime):
    generators = [torch.default_generator, *cards.seeds]
    before = [each.initial_seed() for each in generators]
    with torch_session(runtime) as device:
        seed_torch(device, 1, 2)
        seeded = [each.initial_seed() != seed for each, seed in zip(generators, before, strict=True)]
    assert seeded == [True, False, runtime is SECOND]
    assert [each.initial_seed() for each in generators] == before


def test_under_mixed_precision_the_score_is_that_of_the_predictions(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_learner, "half_type", lambda *_: torch.bfloat16)
    source = write_graph(tmp_path)
    amounts = np.load(source["features"])[:, 0].astype(np.float64)
    source |= {"labels": {"path": amounts, "kind": "number"}}
    source |= {"splits": {"train": np.arange(60), "valid": np.arange(60, 120)}}
    train = {"model": "mlp", "epochs": 5, "metric": "mae"}
    result = hopstream.run(workdir=tmp_path / "run", source=source, train=train, progress=False)
    found = np.array([float(row["prediction"]) for row in predictions(result.workdir)])
    assert result.metrics["valid"]["mean"] == pytest.approx(np.abs(found - amounts)[60:].mean(), rel=1e-5)
