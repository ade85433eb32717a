"""The command line, run in this process so that torch is imported once."""

import csv
import io
import sys
from contextlib import redirect_stderr

import pytest

from hopstream.cli import main


def cli(*words, status=0):
    """Returns what was written to standard error."""
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(io.StringIO()) as messages:
        patch.setattr(sys, "argv", ["hopstream", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
    assert (ended.value.code or 0) == status, messages.getvalue()
    return messages.getvalue()


def predictions(workdir, *options):
    """The rows that `predict` writes as CSV."""
    cli("predict", workdir, "--output", workdir / "predicted.csv", *options)
    with (workdir / "predicted.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
