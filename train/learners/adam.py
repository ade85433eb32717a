"""Adam through torch's function. Its class imports torch's compiler, which takes seconds and 140 MiB."""

from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam

from hopstream.training.device import ADAM_RULE

TERMS = ("exp_avg", "exp_avg_sq", "step")


class Adam:
    """As much of `torch.optim.Adam` as `GradScaler` and checkpoints use, under the same names."""

    def __init__(self, model: nn.Module, lr: float, weight_decay: float) -> None:
        penalised = list(getattr(model, "penalised", model.parameters)())
        free = [weight for weight in model.parameters() if not any(weight is other for other in penalised)]
        self.param_groups: list[dict[str, Any]] = [
            {"params": penalised, "weight_decay": weight_decay},
            {"params": free, "weight_decay": 0},
        ]
        self.lr, self.state = lr, {weight: _fresh_state(weight) for weight in penalised + free}

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            first, second, steps = ([self.state[weight][term] for weight in weights] for term in TERMS)
            rule: dict[str, Any] = ADAM_RULE | {"lr": self.lr, "weight_decay": group["weight_decay"]}
            adam(weights, [weight.grad for weight in weights], first, second, [], steps, **rule)

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self.state.values()))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for number, own in enumerate(self.state.values()):
            for term, values in saved["state"].get(number, {}).items():
                own[term].copy_(values)


def _fresh_state(weight: torch.Tensor) -> dict[str, torch.Tensor]:
    zeros = torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros((), device=weight.device)
    return dict(zip(TERMS, zeros, strict=True))
