"""Training on a hop store."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hopstream.training.data.dataset import HopDataset
    from hopstream.training.data.targets import Targets

__all__ = ["HopDataset", "Targets"]


def __getattr__(name: str) -> Any:
    # On demand, so that reading the settings loads neither torch nor NumPy.
    if name == "HopDataset":
        from hopstream.training.data.dataset import HopDataset

        return HopDataset
    if name == "Targets":
        from hopstream.training.data.targets import Targets

        return Targets
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
