import json

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import hopstream
from hopstream.stages.sources.features.generated import RandomById
from hopstream.stages.sources.join.nodes import counted_ids
from hopstream.storage.errors import InputError
from support.user_files import csv_text, load, read_whole, saved, write

RING = [(f"shop-{node}", f"shop-{10 + (node + 2) % 30}") for node in range(10, 40)]
QUICK = {"train": {"model": "sgc", "epochs": 3}, "progress": False}


def test_a_nodes_features_follow_from_its_id_and_the_seed(tmp_path):
    def of_7(edges, **settings):
        graph = load(tmp_path, edges=edges, random_features=3, **settings)
        return graph.features[list(map(str, graph.ids)).index("7")]

    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.eye_array(9, format="csr"))
    table = write(tmp_path / "e.csv", "source,target\n7,8\n")
    # Saved models depend on these values.
    assert (expected := of_7(table)) == pytest.approx([-2.5963688, 1.5881649, -1.1114172])
    assert of_7(table, ids="text") == expected != of_7(table, seed=1)
    assert of_7(write(tmp_path / "text.csv", "source,target\nann,7\n008,bob\n")) == expected
    assert of_7(saved(tmp_path / "e.npy", np.array([[3, 7], [2**63, 1], [1, 3]], np.uint64))) == expected
    assert of_7(tmp_path / "a.npz") == of_7({"path": tmp_path / "a.npz", "first_id": 1}) == expected


def test_values_are_independent_standard_normals_in_any_batches():
    rows = RandomById(counted_ids(0, 20_000), 5, seed=0)
    values, other = read_whole(rows), read_whole(RandomById(rows.ids, 5, seed=1))
    assert np.array_equal(np.concatenate(list(rows.batches(77, 9001))), values[77:])
    assert scipy.stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(np.hstack([values[1:], values[:-1], other[1:]]).T) - np.eye(15)).max() < 0.03


@pytest.fixture
def run(tmp_path):
    labels = write(
        tmp_path / "y.csv", csv_text([(a, "xy"[int(a[-1]) % 2]) for a, _ in RING], ["id", "label"])
    )

    def trained(begun_by_release):
        source = {"edges": edges("edges", RING), "labels": labels, "random_features": 4, "seed": 5}
        if begun_by_release:
            (tmp_path / "work").mkdir()
            state = {"format": 1, "settings": {"source": {"random_features": 4}}}
            write(tmp_path / "work" / "workdir.json", json.dumps(state))
        hopstream.run(
            workdir=tmp_path / "work", source=source, propagate={"hops": 1, "method": "plain"}, **QUICK
        )
        return scored

    def edges(name, pairs):
        return write(tmp_path / f"{name}.csv", csv_text(pairs, ["source", "target"]))

    def scored(name, pairs, **source):
        """The predictions for a graph that is made like the trained one, by id."""
        source["edges"], like = edges(name, pairs), {"like": tmp_path / "work"}
        made = hopstream.run(workdir=tmp_path / name, source=source, propagate=like, progress=False)
        hopstream.predict(tmp_path / "work", tmp_path / "out.csv", store=made.store, progress=False)
        return dict(line.split(",", 1) for line in (tmp_path / "out.csv").read_text().splitlines())

    return trained


def test_new_nodes_leave_the_scores_of_the_others_alone(run):
    scored = run(begun_by_release=False)
    assert scored("same", RING).items() < scored("later", [("shop-08", "shop-09"), *RING]).items()
    with pytest.raises(InputError, match="random features of another seed"):
        scored("reseeded", RING, seed=6)


def test_a_model_of_the_releases_generator_refuses_other_nodes(run):
    scored = run(begun_by_release=True)
    assert len(scored("same", [*RING, ("shop-10", "shop-11")])) == 31
    renamed = [[node.replace("shop-39", "shop-09") for node in pair] for pair in RING]
    for name, pairs in (("more", [("shop-09", "shop-10"), *RING]), ("as many", renamed)):
        with pytest.raises(InputError, match=r"other nodes.*by a node's position.*new workdir"):
            scored(name, pairs)
    with pytest.raises(InputError, match="seed"):
        scored("reseeded", RING, seed=6)
