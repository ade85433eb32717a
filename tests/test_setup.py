"""What is declared, and what the Makefile installs. pip, uv and nvidia-smi are stand-ins."""

import ast
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DECLARED = [Requirement(line) for line in PYPROJECT["project"]["dependencies"]]
TEXT_EXTRA = [Requirement(line) for line in PYPROJECT["project"]["optional-dependencies"]["text"]]


def modules_used(file):
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module):
                yield module
            case ast.Call(function, [ast.Constant(module)]) if ast.unparse(function).endswith("find_spec"):
                yield module


def test_the_dependencies_are_what_the_source_imports():
    folders = PYPROJECT["tool"]["setuptools"]["package-dir"].values()
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    used = {module.partition(".")[0] for file in files for module in modules_used(file)}
    used -= {*sys.stdlib_module_names, "hopstream", "triton"}  # a CUDA build of torch brings its own Triton
    optional = {each.name.replace("-", "_") for each in TEXT_EXTRA}
    assert optional <= used
    used -= optional
    providers = packages_distributions()
    declared = {each.name for each in DECLARED} - {"backports.zstd"}  # fsspec imports it, for .zst files
    assert {canonicalize_name(providers[module][0]) for module in used} == declared


def test_every_dependency_has_a_lower_bound():
    assert all(">=" in {bound.operator for bound in each.specifier} for each in DECLARED + TEXT_EXTRA)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def make(folder, target, cards="", refused="nothing"):
    """What pip and uv are asked to install. pip fails on what matches `refused`."""
    script(folder / "bin/nvidia-smi", f"printf '{cards}'")
    script(folder / ".venv/bin/pip", f'echo "$*" >>asked; case "$*" in *{refused}*) exit 1;; esac')
    script(folder / ".venv/bin/uv", 'echo "uv $*" >>asked')
    for name in ("python", "pytest"):
        script(folder / ".venv/bin" / name, f'echo "{name}" >>asked')
    (folder / "pyproject.toml").touch()
    words = ["make", "-f", ROOT / "Makefile", target, "PYTHON=true"]
    environment = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(words, cwd=folder, env=environment, check=True, capture_output=True)
    return (folder / "asked").read_text().splitlines()


@pytest.mark.parametrize(
    ("cards", "build"),
    [
        (r"580.65.06, 7.5\n", ""),
        (r"595.10, 12.0\n", ""),
        (r"575.57.08, 9.0\n", "cu126"),
        (r"580.65.06, 7.0\n", "cu126"),
        (r"580.65.06, 6.1\n580.65.06, 8.6\n", "cu126"),
        (r"515.43, 8.0\n", "cpu"),
        (r"NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.\n", "cpu"),
        ("", "cpu"),
    ],
)
def test_make_installs_a_torch_that_the_driver_can_run(tmp_path, cards, build):
    assert make(tmp_path, ".venv/.has-torch", cards)[0].partition("+")[2] == build


def test_uv_fetches_a_build_that_pip_lacks(tmp_path):
    asked = make(tmp_path, ".venv/.has-torch", r"550.54, 8.6\n", refused="+cu126")
    assert any(line.startswith("uv ") and "--torch-backend cu126" in line for line in asked)


@pytest.mark.parametrize("refused", ["nothing", "triton"])
def test_make_test_tries_to_install_triton_and_runs_either_way(tmp_path, refused):
    *_, last_install, then = make(tmp_path, "test", refused=refused)
    assert "[triton]" in last_install and then == "pytest"


@pytest.mark.parametrize(("name", "extras"), [("base", ""), ("dev", "[dev,text]"), ("text", "[text]")])
def test_only_the_tests_install_the_text_extra_unasked(tmp_path, name, extras):
    assert make(tmp_path, f".venv/.has-{name}")[-2].endswith(f"--editable .{extras}")
