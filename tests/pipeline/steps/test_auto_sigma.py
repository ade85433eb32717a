import math

import numpy as np
import pytest

import hopstream
from hopstream.storage.store import HopStore
from support.communities import community_source


def derive(workdir, source, **settings):
    result = hopstream.run(
        source=source, workdir=workdir, propagate={"hops": 1}, until="propagate", progress=False, **settings
    )
    return HopStore(result.store).schema.derived_sigma


def sharpness(found):
    return found["median_distance"] / 2 / found["sigma"] ** 2


@pytest.mark.parametrize(("homophily", "expected"), [(0.8, 0.125), (0.2, 2), (-0.2, 64)])
def test_attention_sharpens_as_neighbours_agree_less(tmp_path, homophily, expected):
    found = derive(tmp_path / "run", community_source(tmp_path, homophily, nodes=600))
    assert found["training_homophily"] == pytest.approx(homophily, abs=0.07)
    assert sharpness(found) == pytest.approx(expected, rel=0.02)
    assert found["rule"] == 2


def test_without_labels_sigma_follows_the_median_distance(tmp_path):
    source = community_source(tmp_path, -0.2)
    del source["labels"], source["splits"]
    features, edges = np.load(source["features"]), np.unique(np.sort(np.load(source["edges"])), axis=0)
    distances = np.linalg.norm(features[edges[:, 0]] - features[edges[:, 1]], axis=1)
    found = derive(tmp_path / "run", source)
    assert found["training_homophily"] is None
    assert found["sigma"] == pytest.approx(2 * math.sqrt(np.median(distances[distances > 0])), rel=0.01)


def test_a_few_disagreeing_edges_do_not_shut_the_graph_out(tmp_path):
    source = community_source(tmp_path, 0.8)
    train, labels = np.load(source["splits"]["train"]), np.load(source["labels"])
    first, second = (train[labels[train] == label] for label in (0, 1))
    across = np.column_stack([first[:6], second[:6]])
    within = np.concatenate([first[6:12].reshape(3, 2), second[6:12].reshape(3, 2)])
    np.save(source["edges"], np.concatenate([across, within]))
    found = derive(tmp_path / "run", source)
    assert found["training_homophily"] == 0
    assert sharpness(found) == pytest.approx(0.125, rel=0.02)


def test_only_training_labels_count_and_the_budget_does_not(tmp_path):
    source = community_source(tmp_path, 0.2, nodes=600)
    before = derive(tmp_path / "one", source)
    labels, train = np.load(source["labels"]), np.load(source["splits"]["train"])
    np.save(source["labels"], np.where(np.isin(np.arange(len(labels)), train), labels, 0))
    assert derive(tmp_path / "two", source, resources={"memory": "3GiB", "threads": 1}) == before
