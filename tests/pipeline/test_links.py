"""The links question from end to end, on generated graphs."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.stages.links.linking import AT_MOMENT
from hopstream.stages.links.reach import Reach
from hopstream.storage.errors import InputError
from hopstream.storage.schema import DATES
from hopstream.storage.store import HopStore
from support.command_line import cli
from support.links import GROUP, dated_edges, group_features, grouped_edges, named, predicted, train

EDGES = named(grouped_edges())
SCORES = {"roc_auc", "average_precision", "hits_at_20", "hits_at_50", "hits_at_100", "mrr"}


def pairs_of(frame, first="node_id", second="other_id"):
    return set(zip(frame[first], frame[second], strict=True))


def either_way(edges):
    return pairs_of(edges, "source", "target") | pairs_of(edges, "target", "source")


def share_in_group(frame):
    nodes, others = (
        frame[name].astype(str).str.lstrip("nui").astype(int) for name in ("node_id", "other_id")
    )
    return (nodes // GROUP == others // GROUP).mean()


def stored(workdir):
    """The store's rows, with their inputs by name."""
    store = HopStore(workdir / "hops.zarr")
    names = [each["name"] for each in store.schema.dataset["inputs"]]
    rows = pd.DataFrame(store.array("hop_0").read_rows(), columns=names)
    named = {name: store.array(name).read_rows().tolist() for name in ("node_id", "other_id", "labels")}
    split, purpose, *_ = store.array("trials").read_rows().T
    return rows.assign(**named, split=split, purpose=purpose)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    EDGES.to_csv(folder / "edges.csv", index=False)
    return train(folder / "run", {"edges": folder / "edges.csv"}, model="auto")


def shop(buys):
    """Users and items with the same numbers, a mirror of the predicted relation, and another relation."""
    views = named(grouped_edges(seed=5), "u", "i")
    mirror = buys.rename(columns={"source": "target", "target": "source"})[["source", "target"]]
    forth = {"source_type": "user", "target_type": "item"}
    back = {"source_type": "item", "target_type": "user"}
    relations = {"buys": {"path": buys} | forth, "views": {"path": views} | forth}
    relations["sold_to"] = {"path": mirror.iloc[3:]} | back
    return {"relations": relations, "nodes": {"item": {"features": group_features(prefix="i")}}}


def test_the_summary_ranks_all_candidates_beside_the_baselines(plain):
    metrics, lines = plain.metrics, plain.summary.splitlines()
    assert lines[0].startswith("Predicting undirected links among 360 nodes.") and "Recall@20" in lines[1]
    titles = [line.rsplit(maxsplit=3 if "±" in line else 1)[0].strip() for line in lines[2:6]]
    assert titles == ["This model (auto)", "Common neighbours", "Popularity", "At random"]
    assert metrics["test"]["mean"] == metrics["metrics"]["test"]["recall_at_20"] > 0.7
    assert (
        metrics["baselines"]["popularity"]["test"] < 0.2 < metrics["baselines"]["common_neighbours"]["test"]
    )
    assert metrics["metrics"]["test"].keys() == SCORES | {"recall_at_20", "ndcg_at_20"}
    assert {stage["state"] for stage in hopstream.status(plain.workdir)["stages"]} == {"finished"}
    assert hopstream.open_xarray(plain.workdir).sizes["trial_column"] == 4
    assert "Recall@20" in hopstream.report(plain.workdir).read_text()


def test_the_store_of_pairs_is_not_trained_on_as_if_of_nodes(plain, tmp_path):
    with pytest.raises(InputError, match="sampled to learn links"):
        hopstream.train(plain.store, workdir=tmp_path)


def test_an_export_names_both_ends_of_each_pair(plain, tmp_path):
    expected = stored(plain.workdir)
    found = pd.read_parquet(hopstream.export(plain.workdir, tmp_path / "pairs.parquet", progress=False))
    hopstream.export(plain.workdir, tmp_path / "pairs.npy", progress=False)
    for ids in (found, np.load(tmp_path / "pairs.ids.npy")):
        assert all(ids[name].tolist() == expected[name].tolist() for name in ("node_id", "other_id"))
    assert (np.stack(found.hop_0) == np.load(tmp_path / "pairs.npy")).all()


def test_a_model_of_nodes_is_kept_but_not_compared(tmp_path):
    source = {"edges": grouped_edges(), "random_features": 4}
    labels = {"labels": np.arange(360) // GROUP % 2}
    hopstream.run(workdir=tmp_path, source=source | labels, train={"model": "lightgbm"}, progress=False)
    assert "not compared, as it predicts other labels" in train(tmp_path, source).summary


def test_top_ranks_new_links_and_agrees_with_the_scores_of_pairs(plain):
    top = predicted(plain.workdir, top=3)
    assert list(top) == ["node_id", "rank", "other_id", "score"] and top["rank"].tolist() == [1, 2, 3] * 360
    assert not pairs_of(top) & either_way(EDGES) and (top.node_id != top.other_id).all()
    assert share_in_group(top) > 0.8 and (top.groupby("node_id").score.diff().dropna() <= 0).all()
    asked = top.sample(200, replace=True, random_state=0)
    scored = predicted(plain.workdir, nodes=asked[["other_id", "node_id"]].to_numpy())
    assert scored.node_id.tolist() == asked.other_id.tolist() and list(scored) == [
        "node_id",
        "other_id",
        "score",
    ]
    assert scored.score.to_numpy() == pytest.approx(asked.score.to_numpy(), rel=1e-4)
    assert predicted(plain.workdir, nodes=[("n1", "n1"), tuple(EDGES.iloc[0])]).score.tolist() == [0, 1]
    some = predicted(plain.workdir, nodes=["n9", "n2", "n9"])
    assert some.node_id.tolist() == ["n9"] * 20 + ["n2"] * 20
    assert len(predicted(plain.workdir, nodes=["n9"], top=300)) == 300


def test_a_workdir_predicts_after_it_is_copied_or_cleaned(plain, tmp_path):
    expected, moved = predicted(plain.workdir, nodes=["n9"]), tmp_path / "moved"
    shutil.copytree(plain.workdir.parent, moved)
    pd.testing.assert_frame_equal(predicted(moved / "run", nodes=["n9"]), expected)
    cli("clean", moved / "run")
    pd.testing.assert_frame_equal(predicted(moved / "run", nodes=["n9"]), expected)


def test_new_edges_are_scored_by_the_saved_model(plain, tmp_path):
    later = named(grouped_edges(nodes=120, edges=500, seed=3), "u", "u")
    hopstream.load(plain.workdir).save(tmp_path / "links.hopstream")
    top = predicted(plain.workdir, source={"edges": later}, top=2)
    assert len(top) == 240 and share_in_group(top) > 0.8 and not pairs_of(top) & either_way(later)
    hopstream.predict(tmp_path / "links.hopstream", tmp_path / "top.parquet", source={"edges": later}, top=2)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "top.parquet"), top)


@pytest.mark.parametrize("edges", [700, 6000], ids=["sparse", "dense"])
def test_a_random_graph_scores_as_chance_does(tmp_path, edges):
    """In the sparse one, a node that is known only from a held-out edge would give that away."""
    listed = np.random.default_rng(0).integers(700, size=(edges, 2))
    metrics = train(tmp_path, {"edges": pd.DataFrame(listed, columns=["source", "target"])}).metrics
    chance, held_out = metrics["baselines"]["chance"]["test"], metrics["summary"]["held_out"]["test"]
    assert metrics["test"]["mean"] < chance + 3 * np.sqrt(chance / held_out["nodes"])
    assert abs(metrics["metrics"]["test"]["roc_auc"] - 0.5) < 3 * np.sqrt(1 / 6 / held_out["paired_edges"])


@pytest.mark.parametrize("listed", ["those with edges", "all"])
def test_features_of_only_the_nodes_with_edges_give_no_edge_away(tmp_path, listed):
    edges = pd.DataFrame(np.random.default_rng(0).integers(900, size=(900, 2)), columns=["source", "target"])
    features = group_features(1500).assign(id=range(1500))
    features = features if listed == "all" else features[features.id.isin(np.unique(edges))]
    train(tmp_path, {"edges": edges, "features": features}, until="propagate")
    tried = stored(tmp_path).query("purpose > 0")
    assert (tried["neighbours of the other"] == 0).any() == (listed == "all")
    assert (tried.query("purpose == 2")["neighbours of the node"] == 0).any() == (listed == "all")


FORMS = {
    "listed both ways, with features": lambda edges: {
        "edges": pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"}), edges]),
        "features": group_features(),
    },
    "one relation of many": lambda edges: shop(
        edges.replace("^n", {"source": "u", "target": "i"}, regex=True)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_held_out_edge_is_absent_from_all_that_its_score_reads(tmp_path, form):
    labels = {"relation": "buys"} if "relation" in form else {}
    train(tmp_path / "whole", FORMS[form](EDGES), labels, until="propagate")
    before = stored(tmp_path / "whole")
    assert not before[before.labels == 1]["already linked"].any()
    tested = before[(before.split == 2) & (before.purpose == 1) & (before.labels == 1)]
    tested = tested[tested.node_id.duplicated()]  # so that its node still has one, and is ranked again
    gone = {frozenset((node[1:], other[1:])) for node, other in pairs_of(tested)}
    if labels:  # a user and an item with the same number are two nodes
        is_gone = [(f"u{a[1:]}", f"i{b[1:]}") in pairs_of(tested) for a, b in EDGES.to_numpy()]
    else:
        is_gone = [frozenset((a[1:], b[1:])) in gone for a, b in EDGES.to_numpy()]
    # Repeats of another edge take their place, since the count of edges decides how many negatives are drawn.
    fewer = EDGES.iloc[np.where(is_gone, np.argmin(is_gone), EDGES.index)]
    train(tmp_path / "fewer", FORMS[form](fewer), labels, until="propagate")
    after = stored(tmp_path / "fewer")
    pd.testing.assert_frame_equal(before[before.purpose == 0], after[after.purpose == 0], check_exact=True)
    ranked = [
        each[(each.split == 2) & (each.purpose == 1)].set_index(["node_id", "other_id"])
        for each in (before, after)
    ]
    old, new = ranked[0].align(ranked[1], join="inner")
    assert (old.labels > new.labels).sum() > 5
    assert old.drop(columns="labels").equals(new.drop(columns="labels"))


def test_between_two_types_targets_are_ranked_for_each_source(tmp_path):
    buys = named(grouped_edges(), "u", "i")
    with pytest.raises(InputError, match=r"source\.labels\.relation"):
        train(tmp_path, shop(buys) | {"labelled_type": "user"})
    result = train(tmp_path, shop(buys), {"relation": "buys"})
    assert (
        "buys links from 358 user nodes to 360 item nodes" in result.summary
        and "Item cosine" in result.summary
    )
    top = predicted(tmp_path, top=2)
    assert (
        set(top.node_id.str[0]) == {"u"} and set(top.other_id.str[0]) == {"i"} and share_in_group(top) > 0.8
    )
    assert not pairs_of(top) & pairs_of(buys, "source", "target")
    for pairs, problem in [
        ([("i1", "u2")], "i1 is among the item nodes"),
        ([("u1", "x")], "not in the graph"),
    ]:
        with pytest.raises(InputError, match=problem):
            predicted(tmp_path, nodes=pairs)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "predicted.parquet"), top)


def test_users_and_items_that_share_numbers_in_a_file_without_a_header_are_warned_of(tmp_path, caplog):
    edges = pd.concat([grouped_edges(), pd.DataFrame({"source": [7], "target": [7]})]).assign(rating=4)
    (path := tmp_path / "ratings.dat").write_text(edges.to_csv(header=False, index=False).replace(",", "::"))
    for number, given in enumerate([{"shared_ids": True}, {"source_type": "u", "target_type": "i"}, {}]):
        file = {"path": path, "weight": "none"} | given
        train(tmp_path / str(number), {"edges": file}, until="graph")
        assert ("name them in source.edges.source_type" in caplog.text) == (not given)


def test_directed_links_and_a_node_without_edges(tmp_path):
    """Most edges are returned, so a link that is not yet returned ranks first."""
    edges = named(grouped_edges(edges=700))
    edges = pd.concat([edges, edges.iloc[60:].rename(columns={"source": "target", "target": "source"})])
    edges = edges[(edges != "n7").all(axis=1)]
    result = train(tmp_path, {"edges": edges, "features": group_features()}, graph={"direction": "out"})
    assert "Predicting directed links" in result.summary
    top, listed = predicted(tmp_path, top=2), pairs_of(edges, "source", "target")
    unreturned = either_way(edges) - listed
    assert not pairs_of(top) & listed and len(pairs_of(top) & unreturned) > 0.8 * len(unreturned)
    assert share_in_group(top[top.node_id == "n7"]) == 1


@pytest.mark.parametrize("repeats", [True, False])
def test_dated_links_come_from_what_was_before(tmp_path, repeats):
    edges = dated_edges(repeats)
    result = train(tmp_path, {"edges": edges}, {"ahead": "10d"} if repeats else {})
    assert f"next {10 if repeats else 5} days" in result.summary and result.metrics["test"]["mean"] > 0.6
    known = np.mean([pair in either_way(edges) for pair in pairs_of(predicted(tmp_path, top=1))])
    assert known > 0.9 if repeats else known == 0
    asked = edges.sort_values("day").iloc[-300::30].iloc[::-1]
    scored = predicted(tmp_path, nodes=asked)
    assert scored.other_id.tolist() == asked.target.tolist() and scored.date.tolist() == asked.day.tolist()
    earliest = asked.iloc[-1]
    past = {"edges": edges[edges.day < earliest.day]}
    alone = predicted(tmp_path, nodes=[(earliest.source, earliest.target)], source=past, at=earliest.day)
    assert alone.score.item() == pytest.approx(scored.score.iloc[-1], rel=0.05)
    rows = stored(tmp_path).assign(date=HopStore(tmp_path / "hops.zarr").array(DATES).read_rows())
    at_cuts, at_moments = (rows[rows[AT_MOMENT] == value] for value in (0, 1))
    assert at_cuts.date.nunique() == 7 < at_moments.date.nunique() and not at_moments.split.any()
    pair = [(earliest.source, earliest.target)]
    (why,) = hopstream.explain(tmp_path, pair, at=earliest.day)
    effects = sum(reason.effect for reason in why.reasons) + why.rest
    assert effects + why.average == pytest.approx(scored.score.iloc[-1], rel=0.05)
    assert not any(AT_MOMENT in reason.text for reason in why.reasons)
    many = edges.drop_duplicates("day").sort_values("day").iloc[-40:]  # so that they share snapshots
    scores = predicted(tmp_path, nodes=pd.concat([many, many.assign(target=np.roll(many.target, 1))])).score
    assert (scores[:40].to_numpy() > scores[40:].to_numpy()).mean() > 0.8


def test_pairs_are_dated_as_the_edges_are(tmp_path, caplog):
    """Those are Unix times, with ratings that links do not read."""
    edges = dated_edges(repeats=True)
    edges = edges.assign(timestamp=edges.pop("day").astype("datetime64[ms]").astype(int), rating=3.5)
    train(tmp_path, {"edges": edges}, {"ahead": "10d"})
    asked = edges[edges.timestamp == edges.timestamp.max()]
    scores = predicted(tmp_path, nodes=asked, source={"edges": edges.drop(columns="rating")}).score
    for at in ("2024-04-09", 20240409, edges.timestamp.max() // 1000):
        assert predicted(tmp_path, nodes=asked[["source", "target"]], at=at).score.equals(scores)
    assert "idle since" not in caplog.text
    predicted(tmp_path, nodes=[1], at="2030-01-01")
    assert "idle since" in caplog.text


def test_a_node_that_only_meets_an_old_partner_again_is_not_ranked(tmp_path):
    edges = dated_edges(repeats=False)
    is_tested = edges.day >= "2024-04-05"
    idle = edges[~edges.source.isin(edges[is_tested][["source", "target"]].to_numpy().ravel())]
    again = idle.iloc[:3].assign(day=edges.day.max())
    results = [
        train(tmp_path / name, {"edges": each}, until="propagate")
        for name, each in [("once", edges), ("again", pd.concat([edges, again]))]
    ]
    once, again = (HopStore(each.workdir / "hops.zarr").schema.dataset["trials"] for each in results)
    assert again["test"] == once["test"]


def test_examples_come_mostly_from_the_nodes_that_were_active_lately(tmp_path, monkeypatch):
    monkeypatch.setattr(Reach, "of", lambda *sizes, of=Reach.of: replace(of(*sizes), sources=200, folds=1))
    early = grouped_edges(nodes=6000, edges=9000).assign(day=pd.Timestamp("2023-01-01"))
    edges = pd.concat([early, dated_edges(repeats=True)])  # only 360 of the nodes go on
    train(tmp_path, {"edges": edges}, {"ahead": "10d"}, until="propagate")
    nodes = stored(tmp_path).query("split == 1 and purpose == 0").node_id.unique()
    assert len(nodes) == 200 and 150 <= (nodes < 360).sum() < 170


def test_no_dated_example_reads_the_test(tmp_path):
    edges = dated_edges(repeats=True)
    tested = edges[edges.day >= "2024-03-31"]
    result = train(tmp_path / "whole", {"edges": edges}, {"ahead": "10d"})
    other = edges.assign(target=edges.target.mask(edges.index.isin(tested.index[::2]), edges.target[0]))
    train(tmp_path / "other", {"edges": other}, {"ahead": "10d"}, until="propagate")
    before, after = (stored(tmp_path / name) for name in ("whole", "other"))
    assert before[before.split < 2].equals(after[after.split < 2])
    ranked = [
        each.query("split == 2 and purpose == 1").set_index(["node_id", "other_id"])
        for each in (before, after)
    ]
    old, new = ranked[0].align(ranked[1], join="inner")
    assert (old.labels != new.labels).any() and old.drop(columns="labels").equals(new.drop(columns="labels"))
    # No node has 20 partners, so this baseline finds just the pairs that have met.
    met, held_out = either_way(edges.drop(tested.index)), pd.DataFrame(list(either_way(tested)))
    held_out["met"] = [pair in met for pair in either_way(tested)]
    recall = held_out[held_out[0].isin([node for node, _ in met])].groupby(0).met.mean().mean()
    assert result.metrics["baselines"]["latest_partners"]["test"] == pytest.approx(recall)


def test_bad_input_is_refused_and_loses_nothing(plain, tmp_path):
    (tmp_path / "pairs.csv").write_text("source,target\nn1,n2\nn1,nobody\n")
    cli("predict", plain.workdir, "--output", output := tmp_path / "out.csv")
    before = output.read_text()
    assert before.count("\n") == 1 + 20 * 360
    assert "nobody" in cli(
        "predict", plain.workdir, "--for", tmp_path / "pairs.csv", "--output", output, status=2
    )
    assert "without dates" in cli(
        "predict", plain.workdir, "--at", "2024-01-01", "--output", output, status=2
    )
    assert output.read_text() == before
    with pytest.raises(InputError, match="too few edges"):
        train(tmp_path / "few", {"edges": EDGES.iloc[:5]})
    with pytest.raises(InputError, match="the dates leave no span"):
        train(tmp_path / "one day", {"edges": EDGES.assign(day=pd.Timestamp("2024-01-01"))})
    with pytest.raises(InputError, match=r"source\.edges\.time"):
        train(tmp_path / "undated", {"edges": EDGES}, {"ahead": "7d"})
