"""Two weeks of scoring and retraining, by the manual's commands."""

import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import hopstream
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.saved.model_folder import load_model
from support.accounts import QUICK, accounts
from support.command_line import cli
from support.pages import PAGES, blocks

PAYMENTS, ACCOUNTS, FRAUD = accounts(600)
FIRST_WEEK = PAYMENTS.isin(ACCOUNTS.index[:400]).all(axis=1)


def follow(block):
    for line in block.text.replace("\\\n", " ").splitlines():
        _, command, *words = shlex.split(line, comments=True)
        cli(command, *words, *["train.effort=quick", "train.epochs=2"] * (command == "run"))


def split_ids(workdir, *splits):
    store = WorkdirView(workdir).store()
    return {
        id
        for split in splits
        for id in store.array("node_id").take(store.array(f"split/{split}").read_rows())
    }


def test_two_weeks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first, second = (b for page in PAGES for b in blocks(page) if "test_weekly.py" in (b.why_not_run or ""))
    PAYMENTS[FIRST_WEEK].to_csv("payments-1.csv", index=False)
    ACCOUNTS[:400].to_csv("accounts-1.csv")
    FRAUD[:300].to_csv("fraud-1.csv")
    follow(first)
    suspects = pd.read_csv("suspects-1.csv").node_id
    assert (
        len(suspects) == 50 and set(suspects) <= set(FRAUD.index[300:400]) and FRAUD[suspects[:10]].sum() >= 7
    )
    learned, workdir = split_ids(tmp_path / "runs/fraud", "train", "valid"), tmp_path / "runs/fraud"
    before = hopstream.load(workdir).predict()

    PAYMENTS[~FIRST_WEEK].to_csv("payments-2.csv", index=False)
    ACCOUNTS[400:].to_csv("accounts-2.csv")
    FRAUD[300:500].to_csv("fraud-2.csv")
    follow(second)
    suspects = pd.read_csv("suspects-2.csv").node_id
    assert len(suspects) == 50 and set(suspects) <= set(FRAUD.index[500:]) and FRAUD[suspects[:10]].sum() >= 7
    unlearned, summary = split_ids(workdir, "test") - learned, capsys.readouterr().out
    assert f"On {len(unlearned)} test nodes that neither has learned from" in summary
    assert "fitted again on all 500 labels" in summary
    pd.testing.assert_frame_equal(hopstream.load(workdir, "previous").predict(), before, check_exact=True)
    pd.testing.assert_frame_equal(
        hopstream.load("fraud.hopstream").predict(), hopstream.load(workdir).predict()
    )


def test_the_summary_gives_each_models_score_on_the_nodes_that_neither_learned(tmp_path):
    settings = QUICK | {"workdir": tmp_path, "train": {"model": "lightgbm", "epochs": 10}}
    old = hopstream.fit(PAYMENTS[FIRST_WEEK], ACCOUNTS[:400], FRAUD[:400], **settings)
    learned, old_scores = split_ids(tmp_path, "train", "valid"), old.predict(PAYMENTS, ACCOUNTS)
    new = hopstream.fit(PAYMENTS, ACCOUNTS, FRAUD, **settings, **{"source.seed": 1})
    nodes = sorted(split_ids(tmp_path, "test") - learned)
    was, now = (
        100 * roc_auc_score(FRAUD[nodes], each.probability_True[nodes])
        for each in (old_scores, new.predict())
    )
    assert f"On {len(nodes)} test nodes" in new.summary
    assert f"it scores {was:.1f} and this one {now:.1f}." in new.summary
    assert "other labels" in hopstream.fit(PAYMENTS, ACCOUNTS, FRAUD.rename("churn"), **settings).summary
    assert hopstream.verify(tmp_path) == []
    damaged = [next(tmp_path.glob(f"models/previous/{each}")) for each in ("*/labels/c/0", "models/*/*.npz")]
    for file in damaged:
        file.write_bytes(file.read_bytes()[::-1])
    assert sorted(hopstream.verify(tmp_path)) == damaged


def test_labels_that_are_given_again_have_not_changed(tmp_path, caplog):
    caplog.set_level("INFO", "hopstream")
    old, new, workdir = tmp_path / "old.csv", tmp_path / "new.csv", tmp_path / "run"
    settings = QUICK | {"workdir": workdir, "train": {"model": "lightgbm", "epochs": 10}}
    for _ in range(2):
        FRAUD[:400].to_csv(old)
        model = hopstream.fit(PAYMENTS, ACCOUNTS, old, **settings)
    model.predict()
    assert "have changed since" not in caplog.text
    FRAUD[400:450].to_csv(new)
    assert len(model.predict(labels=[old, new], top=600)) == 150
    assert "has 450 label(s)" in caplog.text


@pytest.mark.parametrize("model", ["auto", "lightgbm", "sgc"])
def test_refit_learns_from_the_held_out_labels_but_reports_the_scores_from_before(tmp_path, model):
    """Only test nodes have the plan `new`, and they are all frauds."""
    split = pd.Series(np.repeat(["train", "valid", "test"], 200), ACCOUNTS.index, name="split")
    is_new = np.arange(600) >= 500
    features, labels = ACCOUNTS.assign(plan=np.where(is_new, "new", ACCOUNTS.plan)), FRAUD | is_new

    def fitted(refit):
        settings = QUICK | {"train": {"model": model, "effort": "quick", "refit": refit}}
        return hopstream.fit(
            PAYMENTS, features, labels, source={"splits": split}, workdir=tmp_path, **settings
        )

    plain = fitted(False)
    chances, arrays = (
        plain.predict().probability_True[is_new].mean(),
        load_model(WorkdirView(tmp_path)).arrays,
    )
    again = fitted(True)
    assert again.metrics == plain.metrics | {"refit": 600}
    assert again.predict().probability_True[is_new].mean() > chances + 0.1
    np.testing.assert_equal(load_model(WorkdirView(tmp_path)).as_scored().arrays, arrays)


def test_forecasts_are_compared_on_the_cuts_after_the_previous_models_labels(tmp_path):
    random = np.random.default_rng(0)
    habits = random.lognormal(0, 1, 100)
    visits = pd.DataFrame({"user": random.choice(100, 1500, p=habits / habits.sum())})
    visits["day"] = random.integers(100, size=1500)

    def fitted(until, refit=False):
        events = {"path": visits[visits.day < until], "source": "user", "target": "none", "time": "day"}
        train = {"model": "lightgbm", "epochs": 10, "metric": "roc_auc", "refit": refit}
        return hopstream.fit(events, labels={"ahead": 10}, workdir=tmp_path, **QUICK | {"train": train})

    fitted(80, refit=True)
    assert "no test example that it has not learned from" in fitted(85).summary
    new = fitted(100)
    was = hopstream.load(tmp_path, "previous").predict(visits, at=90).probability_1
    score = 100 * roc_auc_score(was.index.isin(visits.user[visits.day >= 90]), was)
    assert f"On {len(was)} test examples that neither has learned from, it scores {score:.1f}" in new.summary
