"""`lightgbm`, without the optional packages that it would load at a cost of 100 MiB and a second."""

import sys

from hopstream.storage.machine.libraries import hiding
from hopstream.storage.machine.threads import require_openmp

__all__ = ["lightgbm"]

require_openmp()
_earlier = set(sys.modules)
with hiding("sklearn", "pandas", "pyarrow", "matplotlib", "graphviz", "dask", "cffi"):
    import lightgbm

# A program that imports LightGBM later gets a whole one.
for _name in set(sys.modules) - _earlier:
    if _name.partition(".")[0] == "lightgbm":
        del sys.modules[_name]
