from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hopstream.storage.machine.runtime import Runtime


def test_a_card_without_kernels_leaves_the_text_model_on_the_cpu(monkeypatch):
    """The card and the model are mocks."""
    pytest.importorskip("sentence_transformers")
    from hopstream.stages.sources.encoders import pretrained_model

    def ones(size, device):
        raise RuntimeError("CUDA error: this card has no kernels")

    def encode(texts, device, **_):
        return np.array([device] * len(texts))

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(pretrained_model, "_load", lambda _: SimpleNamespace(max_seq_length=8, encode=encode))
    model = pretrained_model.TextModel(None, 8, 64, Runtime(16 << 30, device="auto"))
    assert model.embed(["a", "b"], workers=1).tolist() == ["cpu", "cpu"]
