"""The import rule: a folder imports only what is listed below it, and `storage`. There is no cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {
    "hopstream.stages": "stages",
    "hopstream.storage": "storage",
    "hopstream.training": "train",
    "hopstream": "pipeline",
}
# From the top down. Folders on one line may not import each other.
LAYERS = {
    "pipeline": [
        ["pipeline/interop"],
        ["pipeline"],
        ["pipeline/tuning", "pipeline/reporting", "pipeline/scoring"],
        ["pipeline/explaining"],
        ["pipeline/execution"],
        ["pipeline/questions"],
        ["pipeline/steps"],
        ["pipeline/series"],
        ["pipeline/series/ops"],
        ["pipeline/jobs"],
        ["pipeline/config"],
    ],
    "stages": [
        ["stages/links"],
        ["stages/propagation"],
        ["stages/propagation/engine"],
        ["stages/kernels"],
        ["stages/kernels/cpu", "stages/kernels/gpu"],
        ["stages/kernels/interface.py"],
        ["stages/graph", "stages/events"],
        ["stages/sources"],
        ["stages/sources/checks", "stages/sources/dated"],
        ["stages/sources/nodes"],
        ["stages/sources/edges", "stages/sources/features"],
        ["stages/sources/targets"],
        ["stages/sources/datasets"],
        ["stages/sources/join"],
        ["stages/sources/encoders"],
        ["stages/sources/formats/values"],
        ["stages/sources/formats/arrays", "stages/sources/formats/tables"],
        ["stages/sources/formats"],
        ["stages/sources/layout.py"],
        ["stages"],
    ],
    "train": [
        ["train/predicting", "train/explaining", "train/learners"],
        ["train/fitting"],
        ["train/saved"],
        ["train/candidates", "train/models/layers"],
        ["train/models"],
        ["train/tasks"],
        ["train/device.py"],
        ["train/data"],
        ["train"],
    ],
    "storage": [["storage/labels"], ["storage"], ["storage/machine"], ["storage/errors.py"]],
}
MAY_USE = {
    "pipeline": {"stages", "train", "storage"},
    "stages": {"storage"},
    "train": {"storage"},
    "storage": set(),
}
DEPTH = {
    place: depth for layers in LAYERS.values() for depth, places in enumerate(layers) for place in places
}
# These name the public interface for type checkers, and import it on first use.
FRONT_DOORS = {"pipeline/__init__.py", "train/__init__.py"}
MODULES = sorted(str(path.relative_to(ROOT)) for top in LAYERS for path in (ROOT / top).rglob("*.py"))


def file_of(module):
    package = next(package for package in PACKAGES if f"{module}.".startswith(f"{package}."))
    path = PACKAGES[package] + module.removeprefix(package).replace(".", "/")
    return next((file for file in (f"{path}.py", f"{path}/__init__.py") if file in MODULES), None)


def imports(source):
    """The files of ours that are imported anywhere in `source`, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield "a relative import"
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("hopstream"):
            yield from (file_of(f"{node.module}.{name.name}") or file_of(node.module) for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (file_of(name.name) for name in node.names if name.name.startswith("hopstream"))


def is_allowed(importer, imported):
    (ours, *_), (theirs, *_) = importer.split("/"), imported.split("/")
    if ours != theirs:
        return theirs in MAY_USE[ours]
    here, there = (file if file in DEPTH else str(Path(file).parent) for file in (importer, imported))
    return here == there or DEPTH[here] < DEPTH[there]


GRAPH = {file: set(imports((ROOT / file).read_text())) for file in MODULES if file not in FRONT_DOORS}


def test_folders_import_only_downwards():
    assert [(file, other) for file in GRAPH for other in GRAPH[file] if not is_allowed(file, other)] == []


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(GRAPH).static_order()) >= GRAPH.keys()


def test_the_rule_sees_an_import_inside_a_function():
    (found,) = imports("def late():\n    from hopstream.training.fitting import trainer")
    assert found == "train/fitting/trainer.py"
    assert not is_allowed("train/data/store.py", found) and not is_allowed("stages/features.py", found)


def test_only_the_lock_gives_a_workdir_that_writes():
    calls = (
        (file, node)
        for file in MODULES
        for node in ast.walk(ast.parse((ROOT / file).read_text()))
        if isinstance(node, ast.Call)
    )
    assert [file for file, call in calls if getattr(call.func, "id", "").endswith("Workdir")] == []
