"""Typed graphs from files to predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import hopstream
from hopstream import InputError
from support import ogb_archive, typed
from support.series import differing, read_series, series_settings

ACM = Path(__file__).parents[3] / "shared/data/heco-acm"
QUICK = {"auto": {"effort": "quick"}, "lightgbm": {"epochs": 20}}


def run(workdir, source, model="sign", until="train", **settings):
    train = {"model": model} | QUICK.get(model, {"epochs": 25}) | settings.pop("train", {})
    return hopstream.run(workdir=workdir, source=source, train=train, until=until, progress=False, **settings)


def predicted(workdir, **options):
    return pd.read_csv(hopstream.predict(workdir, workdir.with_suffix(".csv"), progress=False, **options))


def paths_of(workdir, source, **settings):
    run(workdir, source, until="propagate", propagate={"hops": 2}, **settings)
    return read_series(workdir)


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    return typed.write_arrays(tmp_path_factory.mktemp("arrays"))


@pytest.fixture(scope="module")
def expected(tmp_path_factory, arrays):
    return paths_of(tmp_path_factory.mktemp("expected"), arrays)


@pytest.fixture
def shop(tmp_path):
    return typed.write_shop(tmp_path / "shop")


@pytest.mark.parametrize("model", ["sgc", "sign", "gamlp", "lightgbm", "auto", "nafs"])
def test_orders_give_predictions_by_customer_id(tmp_path, shop, model):
    result = run(tmp_path / "run", shop, model)
    found = predicted(tmp_path / "run")
    reads_paths = model not in ("sgc", "nafs")
    assert found["node_id"].tolist() == list(range(1, 401))
    assert (found["prediction"] == pd.read_csv(shop["labels"])["segment"]).mean() > (
        0.85 if reads_paths else 0.7
    )
    assert ("path-edges" in result.metrics.get("paths", {})) == reads_paths
    assert predicted(tmp_path / "run", source={"edges": shop["edges"]["path"]}).equals(found)


def test_new_data_may_have_other_nodes_and_lack_a_relation(tmp_path, shop, caplog):
    shop["edges"]["type"] = "kind"
    run(tmp_path / "run", shop)
    assert {"path-kept", "path-returned", "labels-kept-returned"} < series_settings(tmp_path / "run").keys()
    typed.write_shop(tmp_path / "next", customers=500, products=90, seed=1)
    orders, products = (pd.read_csv(tmp_path / f"next/{name}.csv") for name in ("orders", "products"))
    products["price"] *= 100
    new = {"edges": orders[orders["kind"] == "kept"], "nodes": {"product": {"features": products}}}
    found = predicted(tmp_path / "run", source=new)
    assert found["node_id"].max() == 500 and "Column 'price' of product has drifted" in caplog.text
    with pytest.raises(
        InputError, match=r"trained without source.relations.other.*source.nodes.product.features"
    ):
        predicted(tmp_path / "run", source={"relations": {"other": orders}})


def test_new_customers_and_those_without_orders_are_scored(tmp_path, shop, caplog):
    run(tmp_path / "run", shop)
    orders = pd.read_csv(shop["edges"]["path"])
    orders["customer_id"] += 1000
    found = predicted(
        tmp_path / "run", source={"edges": orders, "nodes": {"customer": {"ids": np.array([7000])}}}
    )
    assert found["node_id"].tolist() == [*range(1001, 1401), 7000] and "label_paths=false" in caplog.text
    assert (found["prediction"][:400] == pd.read_csv(shop["labels"])["segment"]).mean() > 0.7


@pytest.mark.parametrize(
    "header",
    [("product_id", "user_id"), ("products", "customers"), ("item", "Customer ID"), ("product", "source")],
)
def test_a_column_called_like_a_type_is_that_end(tmp_path, shop, header):
    expected, orders = paths_of(tmp_path / "clean", shop), pd.read_csv(shop["edges"]["path"])
    orders[["product_id", "customer_id"]].to_csv(shop["edges"]["path"], header=header, index=False)
    assert not differing(paths_of(tmp_path / "run", shop), expected)


def test_tables_that_name_the_wrong_nodes_are_refused(tmp_path, shop):
    labels = pd.read_csv(shop["labels"]).rename(columns={"customer_id": "product_id"})
    with pytest.raises(
        InputError, match=r"type customer, but .* called like the type product.*source.labels.id"
    ):
        paths_of(tmp_path / "run", shop | {"labels": labels})
    products = shop["nodes"]["product"]["features"]["path"]
    pd.read_csv(products)[1:].to_csv(products, index=False)
    with pytest.raises(InputError, match=r"source.nodes.product.features.id"):
        paths_of(tmp_path / "run", shop)


def test_a_reversed_relation_adds_no_paths_only_if_its_weights_agree(tmp_path, arrays):
    pairs, weights = np.unique(typed.EDGES["cites"], axis=0)[:200], np.arange(1.0, 201)
    parts = {
        "cites": (pairs, weights),
        "cited": (pairs[:, ::-1], weights),
        "other": (pairs[:, ::-1], weights + 1),
    }
    frames = [
        pd.DataFrame({"source": p[:, 0], "target": p[:, 1], "weight": w, "kind": kind})
        for kind, (p, w) in parts.items()
    ]
    source = {
        "edges": {"path": pd.concat(frames, ignore_index=True), "type": "kind"},
        "features": typed.FEATURES["paper"],
    }
    run(tmp_path, source, until="propagate", propagate={"hops": 1})
    assert series_settings(tmp_path).keys() == {"path-cited", "path-other"}


def test_the_report_the_export_and_a_search_work(tmp_path, shop):
    run(tmp_path / "run", shop, "auto")
    page = hopstream.report(tmp_path / "run").read_text()
    assert all(
        text in page
        for text in (
            "customer (labelled)",
            "Which paths mattered",
            "along edges to product",
            "department of product",
        )
    )
    table = pd.read_parquet(hopstream.export(tmp_path / "run", tmp_path / "x.parquet", series="path-edges"))
    assert table["node_id"].tolist() == list(range(1, 401))
    before = predicted(tmp_path / "run")
    run(tmp_path / "run", shop, "sgc")
    assert predicted(tmp_path / "run", model="auto").equals(before)
    settings = {"train": {"model": "sign", "epochs": 3}, "tune": {"trials": 3, "max_hops": 3}}
    assert hopstream.tune(workdir=tmp_path / "tuned", source=shop, progress=False, **settings).exists()


def test_amounts_reduced_features_and_no_features(tmp_path, arrays):
    amounts = {"path": 10.0 * typed.LABELS + np.arange(150) / 100, "kind": "number"}
    nodes = arrays["nodes"] | {
        "paper": {"features": {"path": arrays["nodes"]["paper"]["features"], "reduce": 3}}
    }
    result = run(
        tmp_path / "run", arrays | {"labels": amounts, "nodes": nodes}, "auto", propagate={"dtype": "float16"}
    )
    assert (
        result.metrics["valid"]["mean"] > 0.6
        and read_series(tmp_path / "run")["path-cites/hop_1"].shape[1] == 3
    )
    assert predicted(tmp_path / "run", source={"relations": {"at": typed.EDGES["at"]}}).equals(
        predicted(tmp_path / "run")
    )
    assert run(tmp_path / "bare", arrays | {"nodes": {}}, "auto").metrics["valid"]["mean"] > 0.85


@pytest.mark.parametrize("train", [{"model": "appnp"}, {"model": "ppnp"}, {"smooth": True}])
def test_a_model_that_needs_every_node_is_refused_before_any_work(tmp_path, arrays, train):
    with pytest.raises(InputError, match="only those of the labelled type"):
        run(tmp_path / "run", arrays, train=train)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("form", ["csv", "parquet", "txt", "npz", "names"])
def test_each_relation_may_have_any_format(tmp_path, arrays, expected, form):
    relations = dict(arrays["relations"])
    for name in ("at", "lives"):
        path, frame = tmp_path / f"{name}.{form}", pd.DataFrame(typed.EDGES[name], columns=typed.ENDS[name])
        if form == "npz":
            matrix = scipy.sparse.coo_array((np.ones(len(frame)), frame.to_numpy().T)).tocsr()
            scipy.sparse.save_npz(path, matrix.sign())
        elif form == "parquet":
            frame.iloc[:, ::-1].to_parquet(path)
        elif form == "txt":
            frame.to_csv(path, sep="\t", header=False, index=False)
        else:
            if form == "names" and name == "lives":
                frame["city"] = "city " + frame["city"].astype(str)
            frame.to_csv(path := path.with_suffix(".csv"), index=False)
        relations[name] = relations[name] | {"path": path}
    assert not differing(paths_of(tmp_path / "run", arrays | {"relations": relations}), expected)


def test_a_hetero_data_is_a_source_and_its_reversed_relations_add_no_paths(tmp_path, expected):
    import torch
    from torch_geometric.data import HeteroData

    data = HeteroData()
    for name, values in typed.FEATURES.items():
        data[name].x = torch.tensor(values)
    for name, (source, target) in typed.ENDS.items():
        data[source, name, target].edge_index = torch.tensor(typed.EDGES[name].T)
    data["venue", "rev_at", "paper"].edge_index = data["at"].edge_index.flip(0)
    data["writes"].edge_weight, data["paper"].y = (
        torch.tensor(typed.WEIGHTS["writes"]),
        torch.tensor(typed.LABELS),
    )
    for mask, nodes in zip(("train_mask", "val_mask", "test_mask"), typed.SPLITS.values(), strict=True):
        data["paper"][mask] = torch.tensor(np.isin(np.arange(150), nodes))
    data["author"].num_nodes = typed.COUNTS["author"] + 3
    assert not differing(paths_of(tmp_path / "run", data), expected)
    assert hopstream.plan(workdir=tmp_path / "run", source=data)["nodes"] == sum(typed.COUNTS.values()) + 3
    run(tmp_path / "run", data, propagate={"hops": 2})
    assert predicted(tmp_path / "run", source=data).equals(predicted(tmp_path / "run"))


def with_types(source, relation, source_type, target_type):
    changed = source["relations"][relation] | {"source_type": source_type, "target_type": target_type}
    return source | {"relations": source["relations"] | {relation: changed}}


def test_ids_that_match_another_type_get_a_message(tmp_path, arrays, caplog):
    advice = r"check that it leads from paper to {} \(source.relations.{}.source_type.*missing_nodes"
    with pytest.raises(InputError, match=advice.format("author", "writes")):
        paths_of(tmp_path / "swapped", with_types(arrays, "writes", "paper", "author"))
    with pytest.raises(InputError, match=advice.format("venue", "cites")):
        paths_of(tmp_path / "wrong", with_types(arrays, "cites", "paper", "venue"))
    paths_of(
        tmp_path / "dropped", with_types(arrays, "writes", "paper", "author") | {"missing_nodes": "drop"}
    )
    assert "They are dropped" in caplog.text
    paths_of(tmp_path / "alike", with_types(arrays, "at", "journal", "venue"))
    assert "read as the type journal, but their ids match the type paper" in caplog.text


def test_ids_from_one_are_asked_about(tmp_path, arrays, expected):
    shifted = arrays["relations"]["at"] | {"path": typed.EDGES["at"] + 1}
    source = {"nodes": arrays["nodes"], "labelled_type": "paper", "relations": {"at": shifted}}
    with pytest.raises(InputError, match=r"source.relations.at.first_id=1"):
        paths_of(tmp_path, source)
    shifted["first_id"] = 1
    with pytest.raises(
        InputError, match=r"paper count from 1 in source.relations.at and from 0 in source.relations.b"
    ):
        paths_of(
            tmp_path,
            source | {"relations": {"at": shifted, "b": arrays["relations"]["cites"] | {"first_id": 0}}},
        )
    assert np.array_equal(paths_of(tmp_path, source)["path-at/hop_1"], expected["path-at/hop_1"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labelled_type": None}, "Set source.labelled_type .* one of author, city, paper, venue"),
        ({"labelled_type": "papers"}, "names the type papers, which no relation joins"),
        ({"edges": "edges.csv"}, "either source.relations or source.edges"),
        ({"features": "x.npy"}, "source.features and source.nodes.paper.features are both set"),
        ({"nodes": {}}, "Give some type features"),
        ({"relations": {"at": "at.npy"}}, "source.relations.at does not say which types it joins"),
        ({"nodes": {"venue": {"features": np.full((12, 2), np.nan)}}}, "Features must be finite"),
        (
            {"splits": {"train": np.array([0, 160]), "valid": np.array([1])}},
            "names node 160, but the nodes are 0 to 149",
        ),
    ],
)
def test_bad_settings_are_named(tmp_path, arrays, changes, message):
    with pytest.raises(InputError, match=message):
        paths_of(tmp_path, arrays | changes)


def test_all_of_mag_is_read_from_its_archive(tmp_path):
    graph, random = ogb_archive.generated_graph("ogbn-mag"), np.random.default_rng(0)
    files = ogb_archive.members(graph, "ogbn-mag")
    sizes = {"author___writes___paper": (7, 600), "paper___has_topic___field_of_study": (600, 3)}
    for name, counts in (sizes | {"author___affiliated_with___institution": (7, 2)}).items():
        pairs = random.integers(counts, size=(900, 2))
        files[f"raw/relations/{name}/edge.csv.gz"] = ogb_archive.csv(pairs)
        files[f"raw/relations/{name}/num-edge-list.csv.gz"] = ogb_archive.csv([len(pairs)])
    ogb_archive.write_archive(tmp_path, files, "ogbn-mag")
    settings = {
        "workdir": tmp_path / "run",
        "source": {"root": tmp_path},
        "train": {"epochs": 15, "hidden": 32},
    }
    assert hopstream.plan("mag-full", **settings)["nodes"] == 612
    metrics = hopstream.run("mag-full", progress=False, **settings).metrics
    assert metrics["test"]["mean"] > 0.8 and len(metrics["paths"]) == 8
    assert (
        hopstream.plan("mag-full", workdir=tmp_path / "real", source={"root": tmp_path / "none"})["nodes"]
        == 1_939_743
    )


@pytest.mark.skipif(not ACM.exists(), reason="needs shared/data/heco-acm")
def test_paths_help_on_acm(tmp_path):
    from benchmarks.accuracy.typed import acm

    metrics = run(tmp_path, acm(ACM.parent), "auto").metrics
    assert metrics["valid"]["mean"] > 0.87 > 0.8 > metrics["baselines"]["linear"]["valid"]
