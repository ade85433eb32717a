"""Any mix of commands, changes and damage gives a fresh workdir's result, or a refusal that says why."""

import os
import shutil
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import hopstream
from support.jobs import read_hops

NODES = 45
MODELS = ("sgc", "sign", "gamlp", "mlp_ppr")
CHOICES = {
    "edges": (0, 1),
    "features": (0, 1),
    "labels": (0, 1),
    "hops": (2, 1),
    "sigma": (1.5, "auto"),
    "keep": ("all", "splits"),
    "direction": ("both", "in"),
}
CHANGES = [(name, value) for name, values in CHOICES.items() for value in values]
INPUTS = ("edges", "features", "labels")


def write_input(folder, name, version):
    """Versions of a file have the same size, so only their time or contents tell them apart."""
    random = np.random.default_rng([version, INPUTS.index(name)])
    if name == "edges":
        np.save(folder / "edges.npy", random.integers(NODES, size=(150, 2)))
    elif name == "features":
        np.save(folder / "features.npy", random.normal(size=(NODES, 4)).astype(np.float32))
    else:
        nodes, classes = np.sort(random.permutation(np.arange(10, NODES))[:30]), random.permutation(30) % 3
        lines = (f"{node},{'abc'[label]}\n" for node, label in zip(nodes, classes, strict=True))
        (folder / "labels.csv").write_text("id,label\n" + "".join(lines))
    return next(folder.glob(f"{name}.*"))


def run(folder, chosen, model, until="train"):
    hopstream.run(
        workdir=folder / "work",
        source={name: next(folder.glob(f"{name}.*")) for name in INPUTS},
        graph={"direction": chosen["direction"]},
        propagate={name: chosen[name] for name in ("hops", "sigma", "keep")},
        train={"model": model, "epochs": 3, "hidden": 4, "label_hops": 2, "steps": 2},
        resources={"threads": 1, "device": "cpu"},
        until=until,
        progress=False,
    )


def predict(folder, model):
    """Each node's probabilities."""
    output = hopstream.predict(folder / "work", folder / "p.csv", model=model, progress=False)
    return {
        int(row[0]): row[1:] for row in np.loadtxt(output, delimiter=",", skiprows=1, usecols=(0, 2, 3, 4))
    }


@cache
def fresh(chosen, model):
    """The hops and predictions of a new workdir."""
    with tempfile.TemporaryDirectory() as name:
        for part in INPUTS:
            write_input(Path(name), part, dict(chosen)[part])
        run(Path(name), dict(chosen), model or "sgc", "train" if model else "propagate")
        return read_hops(Path(name) / "work"), model and predict(Path(name), model)


class Commands(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.work, self.clock = self.folder / "work", count(1_000_000_000)
        self.chosen = {name: values[0] for name, values in CHOICES.items()}
        self.propagated, self.trained, self.damaged = None, {}, False
        self.untouched = set()  # the models since whose training nothing has changed
        for name in INPUTS:
            write_input(self.folder, name, 0)

    def teardown(self):
        shutil.rmtree(self.folder)

    @initialize(model=st.sampled_from(MODELS))
    def begin(self, model):
        self.run(model, "train")

    @rule(change=st.sampled_from(CHANGES), keep_time=st.booleans(), then=st.sampled_from([None, *MODELS]))
    def change(self, change, keep_time, then):
        name, self.chosen[change[0]] = change
        self.untouched.clear()
        if name in INPUTS:
            time = next(self.folder.glob(f"{name}.*")).stat().st_mtime_ns if keep_time else next(self.clock)
            os.utime(write_input(self.folder, *change), ns=(time, time))
        if then:
            self.run(then, "propagate")

    @rule(model=st.sampled_from(MODELS), until=st.sampled_from(["train", "train", "propagate", "graph"]))
    def run(self, model, until):
        try:
            run(self.folder, self.chosen, model, until)
        except hopstream.InputError as error:
            assert (model, self.chosen["keep"]) == ("mlp_ppr", "splits") and "keep=all" in str(error)
            return
        if until != "graph":
            self.propagated = tuple(self.chosen.items())
        if until == "train":
            self.trained[model] = self.propagated
            self.untouched.add(model)
            assert self.predicts_as_a_fresh_workdir(model) or self.damaged

    @rule()
    def clean(self):
        hopstream.clean(self.work)

    @rule(place=st.floats(0, 1, exclude_max=True), harm=st.sampled_from(["delete", "cut", "flip"]))
    def damage(self, place, harm):
        files = [path for path in sorted(self.work.glob("*/**/*")) if path.is_file() and path.stat().st_size]
        victim = files[int(place * len(files))]
        contents = bytearray(victim.read_bytes())
        contents[len(contents) // 2] ^= 1
        victim.unlink() if harm == "delete" else victim.write_bytes(contents[: None if harm == "flip" else 9])
        self.damaged = True

    @precondition(lambda self: self.damaged)
    @rule(model=st.sampled_from(MODELS[:3]))
    def verify_and_repair(self, model):
        hopstream.verify(self.work)
        self.run(model, "train")
        left = hopstream.verify(self.work)
        assert all(path.is_relative_to(self.work / "models") and model not in path.parts for path in left)
        assert self.predicts_as_a_fresh_workdir(model)

    @invariant()
    def the_store_is_that_of_the_last_run(self):
        if not self.damaged and self.propagated:
            assert np.array_equal(read_hops(self.work), fresh(self.propagated, None)[0])

    @invariant()
    def every_model_predicts_as_it_did_or_refuses(self):
        for model in self.trained:
            assert self.predicts_as_a_fresh_workdir(model) or self.damaged or model not in self.untouched

    def predicts_as_a_fresh_workdir(self, model):
        """False if `predict` refuses."""
        try:
            found = predict(self.folder, model)
        except hopstream.HopstreamError as error:
            assert any(words in str(error) for words in ("again", "Repeat", "Make", "Set", "Choose", "Train"))
            return False
        expected = fresh(self.trained[model], model)[1]
        assert found.keys() & expected.keys()
        for node in found.keys() & expected.keys():
            np.testing.assert_allclose(found[node], expected[node], atol=1e-6)
        return True


TestCommands = Commands.TestCase
TestCommands.settings = settings(
    max_examples=int(os.environ.get("SEQUENCES", 10)), stateful_step_count=12, phases=[Phase.generate]
)
