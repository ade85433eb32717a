"""The phases after which a run can stop. The command line needs them before it loads any library."""

from typing import Literal

Until = Literal["graph", "features", "propagate", "train"]
