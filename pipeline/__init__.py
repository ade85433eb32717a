"""Out-of-core multi-hop node features and node classifiers.

The names in `__all__` are the public interface, with `hopstream.training.HopDataset`. They are imported on
first use, so that `import hopstream` is quick and loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hopstream.storage.errors import DamageError, HopstreamError, InputError

if TYPE_CHECKING:
    from hopstream.api import (
        Result,
        clean,
        export,
        plan,
        predict,
        report,
        run,
        similar,
        status,
        train,
        tune,
        verify,
    )
    from hopstream.interop.transform import SIGN
    from hopstream.interop.views import open_hop, open_xarray

__all__ = [
    "SIGN",
    "DamageError",
    "HopstreamError",
    "InputError",
    "Result",
    "clean",
    "export",
    "open_hop",
    "open_xarray",
    "plan",
    "predict",
    "report",
    "run",
    "similar",
    "status",
    "train",
    "tune",
    "verify",
]
_HOMES = {"SIGN": "interop.transform", "open_hop": "interop.views", "open_xarray": "interop.views"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hopstream")
    if name == "training":
        return import_module("hopstream.training")
    if name not in __all__:
        raise AttributeError(f"module 'hopstream' has no attribute {name!r}")
    return getattr(import_module(f"hopstream.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
