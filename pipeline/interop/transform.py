"""A replacement for PyTorch Geometric's SIGN transform."""

import copy
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hopstream.api import run
from hopstream.config.pyg import source_of_data
from hopstream.storage.errors import InputError
from hopstream.storage.schema import FEATURE_HOPS
from hopstream.storage.store import HopStore


class SIGN:
    """Adds `x1` … `xK` to a `Data`, where x_k = (D^(−1/2) A D^(−1/2))^k x.

    As in PyG, a target gathers from its sources, D holds in-degrees, repeated edges add up and no self loop
    is added. `propagate` changes that, as in `SIGN(3, propagate={"method": "npa"})`. With a `workdir`, an
    interrupted call resumes and a repeated one computes nothing.
    """

    def __init__(
        self,
        K: int,
        *,
        workdir: str | Path | None = None,
        graph: Mapping[str, Any] | None = None,
        propagate: Mapping[str, Any] | None = None,
        resources: Mapping[str, Any] | None = None,
    ) -> None:
        self.K, self.workdir, self.resources = K, workdir, resources or {}
        self.graph = {"direction": "in", "self_loops": "keep", "repeats": "sum", **(graph or {})}
        self.propagate = {"method": "plain", **(propagate or {})}

    def __call__(self, data: Any) -> Any:
        import torch

        if hasattr(data, "edge_types"):
            raise InputError(
                "SIGN takes a Data. Give this HeteroData's to_homogeneous(), or pass it to hopstream.run."
            )
        source = {key: value for key, value in source_of_data(data).items() if key in ("edges", "features")}
        data = copy.copy(data)
        with tempfile.TemporaryDirectory() as scratch:
            result = run(
                workdir=self.workdir or scratch,
                source=source,
                graph=self.graph,
                propagate={**self.propagate, "hops": self.K},
                resources=self.resources,
                progress=False,
            )
            store = HopStore(Path(str(result.store)))
            for hop in range(1, self.K + 1):
                rows = torch.from_numpy(store.array(FEATURE_HOPS.member(hop)).read_rows())
                data[f"x{hop}"] = rows.to(data.x.device, data.x.dtype if data.x.is_floating_point() else None)
        return data

    def __repr__(self) -> str:
        return f"SIGN(K={self.K})"
