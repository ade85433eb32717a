"""Integrated gradients (Sundararajan et al. 2017), from each reference row to the explained one."""

from collections.abc import Callable

import numpy as np
import torch

STEPS = 4


def integrated_gradients(
    network: Callable[[torch.Tensor], torch.Tensor],
    device: torch.device,
    row: np.ndarray,
    references: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """As `Effects.between`. Few steps are enough, because the references' paths are averaged afterwards."""
    differences, gradients = row - references, np.zeros_like(references)
    for share in (np.arange(STEPS, dtype=np.float32) + 0.5) / STEPS:
        inputs = torch.tensor(references + share * differences, device=device, requires_grad=True)
        # Given the weights themselves, `grad` would import SymPy, which takes a second.
        weighted = (network(inputs) * torch.tensor(weights, device=device)).sum()
        (gradient,) = torch.autograd.grad(weighted, inputs)
        gradients += gradient.cpu().numpy()
    return differences * gradients / STEPS
