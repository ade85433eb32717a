"""Predictions from a graph of any size: of its nodes' labels, their future, and its missing edges.

The main inputs are frames, arrays or paths: `edges` (two ids a row), `features` (an id and columns of any
kind) and `labels` (an id and what to predict).

    model = hopstream.fit(edges, features, labels)
    model.predict()                                 # a DataFrame indexed by id
    model.explain(2568)
    model.save("fraud.hopstream")                   # which hopstream.load reads
    hopstream.features(edges, features, hops=2)     # a DataFrame: views_hop0, views_hop1, ...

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
        explain,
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
    from hopstream.interop.frames import features
    from hopstream.interop.model import Model, fit, load
    from hopstream.interop.transform import SIGN
    from hopstream.interop.views import open_hop, open_xarray

__all__ = [
    "SIGN",
    "DamageError",
    "HopstreamError",
    "InputError",
    "Model",
    "Result",
    "clean",
    "explain",
    "export",
    "features",
    "fit",
    "load",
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
_HOMES = {
    "SIGN": "interop.transform",
    "open_hop": "interop.views",
    "open_xarray": "interop.views",
    "features": "interop.frames",
    "Model": "interop.model",
    "fit": "interop.model",
    "load": "interop.model",
}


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
