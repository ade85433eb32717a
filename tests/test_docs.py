"""Runs every command in the README and docs/ on a small generated graph, a page at a time.

A block that cannot run here has `<!-- Checked, not run: WHY -->` on the line above it. Its commands are
still parsed and planned. Make targets and benchmarks are only ever checked: they are expanded, and the
commands in them parsed. Nothing is downloaded.
"""

import ast
import csv
import inspect
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

import numpy as np
import pytest
import requests
import typer.main

import hopstream
from hopstream import cli
from hopstream.config.loading import all_fields, load_settings, split_arguments
from hopstream.config.settings import Settings
from hopstream.questions import QUESTIONS
from support import settings_page
from support.jobs import write_graph
from support.pages import PAGES, ROOT, anchors, blocks, links, prose

DASK_PORT = "8786"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def write_table(path, header, rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows])


def write_stand_in_for_texas(folder, edges, features, labels):
    folder.mkdir(parents=True)
    nodes = [(node, ",".join(map(str, features[node] * 1)), label) for node, label in enumerate(labels)]
    write_table(folder / "out1_node_feature_label.txt", ["node_id", "feature", "label"], nodes, "\t")
    write_table(folder / "out1_graph_edges.txt", ["node_id", "node_id"], edges, "\t")
    masks = np.arange(len(labels)) // 3 % 3 == np.arange(3)[:, None]
    np.savez(folder / "texas_split_0.6_0.2_0.npz", train_mask=masks[0], val_mask=masks[1], test_mask=masks[2])


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """What the pages take for granted: three tables, graph.yaml, its finished run and a copy of the store."""
    folder = tmp_path_factory.mktemp("example")
    edges, features, labels = map(np.load, write_graph(folder).values())
    ids = np.array([f"n{node}" for node in range(len(labels))])
    write_table(folder / "edges.csv", ["source", "target"], ids[edges])
    write_table(folder / "features.csv", ["id", *"abcdef"], np.column_stack([ids, features]))
    write_table(folder / "labels.csv", ["id", "label"], np.column_stack([ids, labels]))
    write_stand_in_for_texas(folder / "data/texas", edges, features > 0, labels)
    (config,) = [b.text for b in blocks(ROOT / "docs/settings.md") if b.text.startswith("# graph.yaml")]
    (folder / "graph.yaml").write_text(config)
    store = hopstream.run(folder / "graph.yaml", progress=False).store
    shutil.copytree(store, folder / "hops.zarr")
    return folder


class Reader:
    """Types a page's blocks into the current folder, in order."""

    def __init__(self, cleanup):
        self.cleanup, self.names = cleanup, {"__name__": "__main__"}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def follow(self, block):
        if block.language == "yaml":
            check_config(block.text)
        elif block.language == "python" and block.why_not_run:
            check_python(block.text)
        elif block.language == "python":
            exec(block.text, self.names)
        elif block.language in ("sh", ""):
            for line in filter(str.strip, block.text.replace("\\\n", " ").splitlines()):
                if block.why_not_run or line.startswith(("make ", "python -m benchmarks.")):
                    check_command(shlex.split(line, comments=True))
                else:
                    self.enter(line.replace(DASK_PORT, str(self.port)))
        else:
            assert block.language == "text", f"There is no way to run this block:\n{block.text}"

    def enter(self, line):
        words = shlex.split(line, comments=True)
        if words[0] == "hopstream":
            briefly = ["train.epochs=3"] if words[1] in ("train", "tune") else []
            assert not cli.app([*words[1:], *briefly], standalone_mode=False)
        elif words[-1] == "&":
            self.start_dask(words[:-1])
        else:
            subprocess.run(["bash", "-euc", line], check=True)

    def start_dask(self, words):
        process = self.cleanup.enter_context(subprocess.Popen(words))
        self.cleanup.callback(process.terminate)
        deadline = time.monotonic() + 90
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.1)
        pytest.fail(f"`{shlex.join(words)}` did not start.")


def check_config(text):
    """A block is a whole config, or alternative lines of its `source` section."""
    whole = re.search(r"^(\w+):", text, re.M)[1] in Settings.model_fields
    for config in [text] if whole else [f"source:\n  {line}" for line in text.splitlines()]:
        Path("block.yaml").write_text(config)
        load_settings("block.yaml")


def check_command(words):
    if words[0] == "make":
        check_make(words)
    elif words[0] == "hopstream":
        check_settings(words[1:])
    elif words[:2] == ["python", "-m"]:
        module = ROOT / words[2].replace(".", "/")
        assert module.with_suffix(".py").is_file() or (module / "__main__.py").is_file()
    else:
        assert os.access(ROOT / words[0], os.X_OK), f"There is no way to check `{shlex.join(words)}`."


def check_make(words):
    expanded = subprocess.run(
        [*words, "--dry-run", "BIN=bin"], cwd=ROOT, check=True, capture_output=True, text=True
    )
    for line in expanded.stdout.splitlines():
        if line.startswith(("bin/hopstream", "bin/python")):
            check_command(shlex.split(line.removeprefix("bin/")))


def check_settings(words):
    command = typer.main.get_command(cli.app).commands[words[0]]
    arguments = command.make_context(words[0], words[1:]).params.get("arguments") or []
    with chdir(ROOT):
        settings = load_settings(*split_arguments(arguments))
    if settings.source.dataset and not settings.source.features:
        given = settings.model_dump(exclude_unset=True) | {"workdir": "planned"}
        given["source"] |= {"root": "nothing-here"}
        assert hopstream.plan(**given)["stages"]


def check_python(text):
    """Its imports are left out. Calls of hopstream must fit the signature, and name real settings."""
    keys = dict(all_fields())
    for call in ast.walk(ast.parse(text)):
        if isinstance(call, ast.Call) and (name := ast.unparse(call.func)).startswith("hopstream."):
            given = {keyword.arg: keyword.value for keyword in call.keywords}
            signature = inspect.signature(getattr(hopstream, name.removeprefix("hopstream.")))
            for section, value in signature.bind(*call.args, **given).kwargs.items():
                assert section in keys or section in signature.parameters
                assert all(f"{section}.{key.value}" in keys for key in getattr(value, "keys", []))


@each_page
def test_the_commands_work(page, example, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "here"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(requests.Session, "send", lambda *_, **__: pytest.fail("A block downloads."))
    if page.name in ("README.md", "resuming.md", "gpu.md"):  # these make runs/mine themselves
        shutil.rmtree("runs")
    with ExitStack() as cleanup:
        reader = Reader(cleanup)
        for block in blocks(page):
            reader.follow(block)


@each_page
def test_what_the_prose_names_exists(page):
    keys = dict(all_fields())
    sections = "|".join(Settings.model_fields)
    for code in re.findall(r"`([^`]+)`", prose(page)):
        if setting := re.fullmatch(rf"((?:{sections})(?:\.(?!py$|json$|yaml$)\w+)+)([=:].*)?", code):
            key = re.sub(r"^(propagate\.series|source\.nodes|source\.relations)\.\w+", r"\1.NAME", setting[1])
            assert key.removesuffix(".NAME") in keys
        elif target := re.match(r"make ([a-z][\w-]+)", code):
            check_make(["make", target[1]])
        elif module := re.match(r"python -m [\w.]+", code):
            check_command(module[0].split())
        elif re.fullmatch(r"(pipeline|stages|storage|train|tests|benchmarks)/[\w/.]*", code):
            assert (ROOT / code).exists()


@each_page
def test_links_resolve(page):
    for file, anchor in links(page):
        assert file.exists(), f"{page.name} links to {file.name}"
        assert not anchor or anchor in anchors(file), f"{file.name} has no heading #{anchor}"


def test_the_pages_that_the_source_names_exist():
    folders = ("pipeline", "stages", "storage", "train", "tests", "benchmarks")
    files = [ROOT / "pipeline.yaml", *(file for top in folders for file in (ROOT / top).rglob("*.py"))]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named and {ROOT / name for name in named} <= set(PAGES)


def test_the_architecture_page_lists_the_steps_in_order():
    listed = re.findall(r"^\| `(\w+Step)` \|", prose(ROOT / "docs/architecture.md"), re.M)
    assert listed == [step.__name__ for step in QUESTIONS["nodes"].steps]


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def test_the_settings_page_matches_the_code():
    written = settings_page.PAGE.read_text(encoding="utf-8")
    assert written == settings_page.current_page(), f"Run `{settings_page.COMMAND}`."
    assert all(
        f"`{name}`" in written or f"hopstream {name}" in written
        for name in typer.main.get_command(cli.app).commands
    )


def test_the_api_page_matches_the_code():
    page = prose(ROOT / "docs/python-api.md")
    public = page.partition("## What is public")[2].partition("Later versions")[0]
    names = set(re.findall(r"`(\w+)`", public)) - {"hopstream"}
    assert names == {*hopstream.__all__, *hopstream.training.__all__}
    for name, listed in re.findall(r"^\| `(\w+)\((.*)\)` \|", page, re.M):
        parameters = inspect.signature(getattr(hopstream, name)).parameters
        assert re.findall(r"(?:^|, )\**(\w+)", listed) == list(parameters)
