"""The hopstream command with a forced strategy. Its first argument is a slab's groups, or 0 for bands."""

import sys

from hopstream.cli import main
from hopstream.stages.propagation import strategy

if __name__ == "__main__":
    groups = int(sys.argv.pop(1))

    def forced(task: strategy.Task, machine: strategy.Machine, free_disk: float) -> strategy.Strategy:
        return strategy.in_slabs(task, machine, groups) if groups else strategy.in_bands(task, machine)

    strategy.choose_strategy = forced
    main()
