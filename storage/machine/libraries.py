"""What loading each library permanently adds to resident memory, and how to load no more than is needed."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.util import find_spec
from pathlib import Path

MIB = 1 << 20

# Bytes by module. Once the module is imported, they are part of the memory that is measured.
Libraries = dict[str, int]

# The figures for kernels include compiling them. Numba imports `arraymath` at a kernel's first call.
NUMBA: Libraries = {"numba": 56 * MIB, "numba.np.arraymath": 66 * MIB}
# Arrow imports pandas if it is installed.
TABLES: Libraries = NUMBA | {"pyarrow": 46 * MIB, "pandas": 36 * MIB}
SORTING: Libraries = NUMBA | {"hopstream.stages.graph.sort": 18 * MIB}
PROPAGATING: Libraries = SORTING | {"hopstream.stages.kernels.cpu.sweep": 40 * MIB}
# What OGB's Evaluator loads.
EVALUATOR: Libraries = {"pyarrow": 46 * MIB, "pandas": 36 * MIB, "sklearn.metrics": 88 * MIB}
LIGHTGBM: Libraries = {"hopstream.training.candidates.boosting_library": 32 * MIB}
OPTIMISER: Libraries = {"scipy.optimize": 28 * MIB}


def torch_libraries() -> Libraries:
    return {"torch": (560 if torch_has_cuda() else 192) * MIB}


def text_model_libraries() -> Libraries:
    """sentence-transformers loads torch's compiler, transformers, scikit-learn and much of SciPy."""
    return torch_libraries() | {"torch._dynamo": 144 * MIB, "sentence_transformers": 176 * MIB}


@cache
def torch_has_cuda() -> bool:
    """Read from torch's version file, because importing torch takes seconds and much memory."""
    spec = find_spec("torch")
    return bool(spec and runpy.run_path(str(Path(str(spec.origin)).with_name("version.py"))).get("cuda"))


def still_to_load(libraries: Libraries) -> int:
    """Bytes that those of `libraries` not yet imported will add."""
    return sum(size for module, size in libraries.items() if module not in sys.modules)


@contextmanager
def hiding(*packages: str) -> Iterator[None]:
    """Within the block, those of `packages` that are not yet imported seem not to be installed."""

    class Refusal(MetaPathFinder):
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name in packages:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    sys.meta_path.insert(0, refusal := Refusal())
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)
