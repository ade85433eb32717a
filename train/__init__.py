"""Training on a hop store."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hopstream.training.data.dataset import HopDataset
    from hopstream.training.data.targets import Targets

__all__ = ["HopDataset", "Targets"]
_HOMES = {"HopDataset": "dataset", "Targets": "targets"}


def __getattr__(name: str) -> Any:
    # On demand, so that reading the settings loads neither torch nor NumPy.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.data.{_HOMES[name]}"), name)
