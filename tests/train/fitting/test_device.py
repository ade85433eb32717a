"""A card that torch lists but cannot use. The card is a mock."""

import pytest
import torch

from hopstream.storage.errors import InputError
from hopstream.storage.machine.torch_device import choose_device


@pytest.fixture
def card(monkeypatch):
    def card(failure):
        def ones(size, device):
            if failure:
                raise failure
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch, "ones", ones)

    return card


@pytest.mark.parametrize(
    "cause", ["CUDA error: no kernel image is available", "The NVIDIA driver on your system is too old"]
)
def test_auto_falls_back_and_cuda_stops(card, caplog, cause):
    card(RuntimeError(f"{cause}\nAdvice on debugging."))
    assert choose_device("auto").type == "cpu"
    assert cause in caplog.text and "Using the CPU" in caplog.text
    with pytest.raises(InputError, match=rf"cannot use cuda:0: {cause}\. .*12\.6.*resources\.device=cpu"):
        choose_device("cuda")


def test_a_card_that_works_is_used(card, caplog):
    card(None)
    assert choose_device("auto") == choose_device("cuda") == torch.device("cuda", 0)
    assert not caplog.text
