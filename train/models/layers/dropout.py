"""Dropout that draws a byte or two for each value. torch's own draws a whole float, on one thread."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def kept_mask(like: Tensor, rate: float) -> Tensor:
    """1 for each value that stays and 0 for the others. It follows torch's seed."""
    if like.device.type != "cpu":
        return torch.rand_like(like).ge_(rate)
    dtype = np.dtype(np.uint8 if (256 * rate).is_integer() else np.uint16)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    draws = generator.random_raw(-(-like.numel() * dtype.itemsize // 8)).view(dtype)[: like.numel()]
    stays = draws >= round(rate * 256**dtype.itemsize)
    return torch.from_numpy(stays.view(np.uint8)).view(like.shape).to(like.dtype)


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and values.device.type == "cpu"):
            return functional.dropout(values, self.p, self.training)
        return values * kept_mask(values, self.p).div_(1 - self.p)
