"""The series along the paths of a typed graph. A stage makes those that begin with the same matrix."""

from itertools import islice

from hopstream.config.settings import Settings
from hopstream.jobs.extent import Extent
from hopstream.series.ops.features import Features, TypeFeatures
from hopstream.series.ops.graphs import Csr
from hopstream.series.ops.hops import Mean
from hopstream.series.ops.labels import Seeds
from hopstream.series.ops.op import Op
from hopstream.series.ops.rows import KeptRows, joined
from hopstream.series.stage import Series
from hopstream.stages.propagation import masking
from hopstream.stages.propagation.paths import Path, named_path, shortest_paths
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TypeSchema, safe_name
from hopstream.storage.schema import SeriesInfo, named_series
from hopstream.training.models import spec_of

PREFIXES = {"features": "path-", "labels": "labels-"}


def all_paths(settings: Settings, extent: Extent) -> list[Series]:
    return [
        one_path(of, path, settings, extent)
        for path, held in _paths(settings, extent, settings.propagate.max_paths).items()
        for of in held
    ]


def one_path(of: str, path: Path, settings: Settings, extent: Extent) -> Series:
    """The mean of the features or training labels at the far end of `path`. Its only hop is its length."""
    relations, types = [link.relation for link in path], [link.far for link in path]
    graphs, name = tuple(Csr.of(settings.graph, link) for link in path), PREFIXES[of] + safe_name(relations)
    if of == "labels":
        stage, op = "paths of labels", _of_labels(graphs, settings, extent)
    else:
        stage, op = f"paths of {types[-1]}", _of_features(types[-1], graphs, settings, extent)
    _, width, dtype = op.shape(extent)
    made = {"of": of, "along": relations, "types": types, "dtype": dtype, "stored_hops": [len(path)]}
    members = {named_series(name).member(len(path)): op}
    return Series(name, stage, members, SeriesInfo(made, width), is_late=True)


def _of_features(node_type: str, graphs: tuple[Csr, ...], settings: Settings, extent: Extent) -> Op:
    merged = Features.of(settings.propagate.normalize, settings.propagate.dtype, extent)
    mean = Mean(TypeFeatures(merged.settings, node_type), graphs)
    return mean if settings.propagate.keep == "all" else KeptRows(mean)


def _of_labels(graphs: tuple[Csr, ...], settings: Settings, extent: Extent) -> Op:
    assert extent.types is not None
    rows, dtype = extent.types.nodes[extent.types.labelled], settings.propagate.dtype
    folds = masking.fold_count(None, extent.label_columns)
    slabs = masking.class_slabs(extent.label_columns, folds)

    def slab(classes: range) -> Op:
        part = (("classes", (classes.start, classes.stop)),) if len(slabs) > 1 else ()
        named_by = (("of", "the labelled type"), *part)
        seeds = Seeds(rows, classes, folds, "float32" if extent.amounts else dtype, named_by)
        return KeptRows(Mean(seeds, graphs, is_passing=True), folds)

    return joined(list(map(slab, slabs)))


def listed_paths(settings: Settings, extent: Extent) -> list[str]:
    """The plan's paragraph about them, if there are any."""
    most = settings.propagate.max_paths
    if not (paths := _paths(settings, extent, most)):
        return []
    is_capped = len(_paths(settings, extent, most + 1)) > len(paths)
    lines = [f"{len(paths)} path(s){'; more are left out by propagate.max_paths' * is_capped}:"]
    for path, held in paths.items():
        steps = "".join(f" -{link.relation}- {link.far}" for link in path)
        lines.append(f"  {path[0].near}{steps}: {' and '.join(held)}")
    return ["\n".join(lines)]


def _paths(settings: Settings, extent: Extent, most: int) -> dict[Path, list[str]]:
    """The given paths or else the `most` shortest, each with what goes along it."""
    propagate, schema, spec = settings.propagate, extent.types, spec_of(settings.train)
    if schema is None:
        if propagate.paths:
            raise InputError("propagate.paths needs a graph with types. Set source.relations, or unset it.")
        return {}
    held = {name: ["features"] if width else [] for name, width in schema.widths.items()}
    held[schema.labelled] += ["labels"] if extent.label_columns and propagate.label_paths else []
    if propagate.paths is None:
        longest = propagate.hops if "hops" in propagate.model_fields_set else spec.path_hops or propagate.hops
        shortest = shortest_paths(schema, settings.graph.direction, longest, set(filter(held.get, held)))
        paths = list(islice(shortest, most * spec.reads_paths))
    else:
        paths = _given_paths(settings, schema) if _are_relations_known(settings, extent) else []
    return {path: held[path[-1].far] for path in paths if held[path[-1].far]}


def _are_relations_known(settings: Settings, extent: Extent) -> bool:
    """A column of types names them all only once it has been read to its end."""
    files = settings.source.edges, *settings.source.relations.values()
    return extent.is_read or all(file is None or file.type is None for file in files)


def _given_paths(settings: Settings, schema: TypeSchema) -> list[Path]:
    paths = [named_path(schema, settings.graph.direction, each) for each in settings.propagate.paths or ()]
    for path in paths:
        end = path[-1].far
        if not (schema.widths[end] or (end == schema.labelled and settings.propagate.label_paths)):
            raise InputError(
                f"propagate.paths has [{', '.join(link.relation for link in path)}], which ends at the "
                f"type {end}. End it at a type with features, or, with propagate.label_paths, at "
                f"{schema.labelled}."
            )
    return paths
