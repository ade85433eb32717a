"""The candidates that `auto` fits, given the series that a store holds."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any

from hopstream.storage.schema import DEFAULT_SERIES, NARROW_COLUMNS, SeriesInfo
from hopstream.training.candidates.blocks import GRAM_COLUMNS, Block
from hopstream.training.candidates.method import Candidate
from hopstream.training.data.store import StoredSeries
from hopstream.training.models.auto import (
    DEEP,
    NEAR,
    NEAR_LABELS,
    RAW_COLUMNS,
    SPREAD,
    TREE_HOP_COLUMNS,
    Auto,
)
from hopstream.training.models.spec import AUTO_PREFIX, Shape
from hopstream.training.tree_sizes import TABLE_COLUMNS, OwnTrees

LABEL_PROPAGATION = "label propagation"
# With fewer training rows for each class, trees and networks only add noise to the choice.
FEWEST_ROWS_PER_CLASS = 30
FEW_CLASSES = 4
RIDGE_ROWS, LABEL_COLUMNS = 100_000, 128
EXTRA_TREES = {
    "num_leaves": 15,
    "extra_trees": True,
    "feature_fraction": 0.3,
    "lambda_l2": 10,
    "min_data_in_leaf": 5,
}
FULL_TREES = {"num_leaves": 31, "feature_fraction": 0.15, "lambda_l2": 1, "min_data_in_leaf": 10}
PAIR_TREES = EXTRA_TREES | {"feature_fraction": 0.5, "min_data_in_leaf": 20}

Held = Mapping[str, StoredSeries]


class Role(Enum):
    DEFAULT = auto()
    DEEP = auto()  # the many hops of the features
    NEAR = auto()  # the few hops of features or labels that a large graph always gets
    SPREAD = auto()  # the labels for label propagation
    ONE_WAY = auto()  # along one direction of the edges
    USERS_FEATURES = auto()  # features that the user, or a path, propagates
    OTHER = auto()


NAMED_ROLES = {
    DEFAULT_SERIES: Role.DEFAULT,
    DEEP: Role.DEEP,
    NEAR: Role.NEAR,
    NEAR_LABELS: Role.NEAR,
    SPREAD: Role.SPREAD,
}


def role_of(name: str, info: SeriesInfo) -> Role:
    """The name counts, because a user may replace one of `auto`'s series by giving another its name."""
    if role := NAMED_ROLES.get(name):
        return role
    if name.startswith(AUTO_PREFIX):
        direction = name.removeprefix(AUTO_PREFIX).partition("-")[0]
        return Role.ONE_WAY if direction in ("in", "out") else Role.OTHER
    return Role.USERS_FEATURES if info.of == "features" and not info.sampled else Role.OTHER


def _with_role(held: Held, *roles: Role) -> Held:
    return {name: each for name, each in held.items() if role_of(name, each.info) in roles}


def is_of_large_graph(held: Held) -> bool:
    return bool(_with_role(held, Role.NEAR))


def lineup(spec: Auto, held: Held, sizes: dict[str, Any], train_rows: int, shape: Shape) -> list[Candidate]:
    """`sizes` are the spec's hyperparameters. The cheap candidates come first."""
    classes = shape.classes
    linear = [*_label_propagation(held), *_ridges(held, classes)]
    if paths := [name for name, each in held.items() if each.info.along and each.info.of == "features"]:
        linear.append(_linear_on_paths(paths, held, classes))
    if is_large := is_of_large_graph(held):  # differences between hops cancel the noise that hubs spread
        linear.append(ridge("linear on every hop", _own_blocks(held, GRAM_COLUMNS // 8, shape)))
    # For classes this adds nothing to the ridges on single hops.
    if shape.amounts and (blocks := list(_own_blocks(held, NARROW_COLUMNS // 2, shape))):
        linear.append(ridge("linear on every series", blocks))
    if linear and train_rows < FEWEST_ROWS_PER_CLASS * classes and _with_role(held, Role.DEEP):
        return linear
    # A large graph has rows enough that the columns of a direction do no harm, so it needs one set of fits.
    both_ways = held if is_large else _with_role(held, *set(Role) - {Role.ONE_WAY})
    flexible = list(_flexible(spec, both_ways, sizes, shape, "")) if both_ways else []
    if not is_large and _directions_differ(held):
        flexible += _flexible(spec, held, sizes, shape, " with directions")
    if spec.effort.extras and DEFAULT_SERIES in held and held[DEFAULT_SERIES].info.width > 1:
        raw = Block(DEFAULT_SERIES, (0,), scale="columns", columns=RAW_COLUMNS, reduce="hash")
        settings = {"lr": 0.002, "dropout": 0.5, "epoch_rows": spec.effort.epoch_rows} | sizes
        flexible.append(Candidate("network on hop 0", "network", [raw], settings))
        if shape.amounts:
            flexible.append(_trees_on_columns(spec, both_ways, sizes, shape))
    flexible = [each for each in flexible if each.blocks] + trees_without_graph(spec, held, classes)
    # A checkpoint goes by its candidate's place, so those that a release adds come last.
    return [*linear, *flexible, *_linear_on_means(held)]


def pair_lineup(
    spec: Auto, held: Held, sizes: dict[str, Any], train_rows: int, shape: Shape
) -> list[Candidate]:
    """For rows that are pairs. Each node has many to be scored, so the models are few and small."""
    effort = spec.effort
    boosting = boosting_settings(effort.trees // 2, shape.classes, PAIR_TREES, effort.tree_rate)
    small = {"hidden": 64 * effort.repeats, "epochs": effort.epochs // 3}
    network = {"lr": 0.005, "dropout": 0.0, "epoch_rows": 2 * effort.epoch_rows} | sizes
    network |= {name: value for name, value in small.items() if getattr(spec.settings, name) is None}
    return [
        Candidate("trees", "trees", [Block(DEFAULT_SERIES, (0,), scale="none")], boosting, spec.pair_rows),
        Candidate("network", "network", [Block(DEFAULT_SERIES, (0,), scale="columns")], network),
    ]


def trees_without_graph(spec: Auto, held: Held, classes: int) -> list[Candidate]:
    own = held.get(DEFAULT_SERIES)
    return own_trees(spec.own_trees, own.info.width, classes) if own and own.has_own_columns else []


def own_trees(sizes: OwnTrees, width: int, classes: int) -> list[Candidate]:
    """The trees read hop 0 unscaled. A table also gets random splits, which suit smooth effects better."""
    blocks = [Block(DEFAULT_SERIES, (0,), "as is", "none", sizes.columns, "hash")]
    kinds = {"trees on hop 0": FULL_TREES}
    if width <= TABLE_COLUMNS:
        # Each class has its own trees, and most of a small tree's time goes into trying the bins.
        table = {"feature_fraction": 0.7, "max_bin": 255 if classes <= FEW_CLASSES else 63}
        kinds = {"trees on hop 0": FULL_TREES | table, "random trees on hop 0": EXTRA_TREES | table}
    most_rows = sizes.most_rows(classes)
    return [
        Candidate(name, "trees", blocks, boosting_settings(sizes.trees, classes, kind, sizes.rate), most_rows)
        for name, kind in kinds.items()
    ]


def linear_on(series: str, hop: int, classes: int) -> Candidate:
    columns = min(GRAM_COLUMNS, max(16, (1 << 19) // classes))
    name = f"linear on hop {hop}" if series == DEFAULT_SERIES else f"linear on {series} hop {hop}"
    return ridge(name, [Block(series, (hop,), "as is", "columns", columns, "hash")])


def _linear_on_paths(paths: list[str], held: Held, classes: int) -> Candidate:
    """It reads the nodes' own features too. Rows of length 1 make up for the shrinking of a mean of many."""
    read = [(name, min(held[name].hops)) for name in (DEFAULT_SERIES, *paths) if name in held]
    columns = max(16, min(GRAM_COLUMNS, (1 << 19) // classes) // len(read))
    blocks = [Block(name, (hop,), "unit rows", "whole", columns) for name, hop in read]
    return ridge("linear on every path", blocks)


def _linear_on_means(held: Held) -> Iterator[Candidate]:
    """It reads all components of a wide table. The first few may miss the one column that matters."""
    name, own = AUTO_PREFIX + "mean", held.get(DEFAULT_SERIES)
    if name in held and own and own.has_own_columns and own.info.width > NARROW_COLUMNS:
        yield ridge("linear on the neighbours' means", (Block(name, (hop,)) for hop in held[name].hops))


def _label_propagation(held: Held) -> Iterator[Candidate]:
    for name, series in _with_role(held, Role.SPREAD).items():
        blocks = [Block(name, (hop,), scale="none") for hop in series.hops]
        yield Candidate(LABEL_PROPAGATION, "label propagation", blocks, most_rows=1)


def _ridges(held: Held, classes: int) -> Iterator[Candidate]:
    deep = _with_role(held, Role.DEEP)
    for name, series in _with_role(held, Role.DEEP, Role.DEFAULT, Role.USERS_FEATURES).items():
        if name in deep:
            for hop in series.hops:
                block = Block(name, (hop,), "unit rows" if hop else "as is")
                yield linear_on(name, hop, classes)._replace(blocks=[block])
        else:
            ends = {max(series.hops)} | (set() if deep else {min(series.hops)})
            yield from (linear_on(name, hop, classes) for hop in sorted(ends))


def _flexible(
    spec: Auto, held: Held, sizes: dict[str, Any], shape: Shape, suffix: str
) -> Iterator[Candidate]:
    effort, classes, most_rows = spec.effort, shape.classes, spec.own_trees.most_rows(shape.classes)
    for repeat in range(effort.repeats):
        hidden, number = sizes["hidden"] << repeat, f" {repeat + 1}" * bool(repeat)
        blocks = [*_own_blocks(held, hidden // 4, shape), *_table_blocks(held)]
        settings = boosting_settings(effort.trees, classes, EXTRA_TREES, effort.tree_rate)
        yield Candidate(f"trees{number}{suffix}", "trees", blocks, settings, most_rows)
        blocks = [*_own_blocks(held, hidden // 2, shape), *_sampled_blocks(held, shape)]
        settings = {"lr": 0.01, "dropout": 0.2, "epoch_rows": effort.epoch_rows} | sizes | {"hidden": hidden}
        yield Candidate(f"network{number}{suffix}", "network", blocks, settings)


def _trees_on_columns(spec: Auto, held: Held, sizes: dict[str, Any], shape: Shape) -> Candidate:
    """Amounts gain from exact splits on the first hops' own columns, which components blur."""
    hops = [hop for hop in held[DEFAULT_SERIES].hops if hop][:2]
    blocks = [*_own_blocks(held, sizes["hidden"] // 4, shape), *_table_blocks(held)]
    blocks += [Block(DEFAULT_SERIES, (hop,), "as is", "none", TREE_HOP_COLUMNS, "hash") for hop in hops]
    settings = boosting_settings(spec.effort.trees, shape.classes, FULL_TREES, spec.effort.tree_rate / 3)
    most_rows = spec.own_trees.most_rows(shape.classes)
    return Candidate("trees on the hops' columns", "trees", blocks, settings, most_rows)


def ridge(name: str, blocks: Iterable[Block]) -> Candidate:
    return Candidate(name, "ridge", list(blocks), most_rows=RIDGE_ROWS)


def boosting_settings(trees: int, classes: int, kind: dict[str, Any], rate: float) -> dict[str, Any]:
    rounds = max(20, trees // max(classes, 4))
    return {"rounds": rounds, "patience": 20, "lightgbm": kind | {"learning_rate": rate}}


def _own_blocks(held: Held, components: int, shape: Shape) -> Iterator[Block]:
    """A node's own rows of every series, with wide features as their first `components`."""
    has_deep = bool(_with_role(held, Role.DEEP))
    for name, series in held.items():
        info, hops = series.info, list(series.hops)
        if info.sampled or info.settings.get("folds") == 1 or (has_deep and name == DEFAULT_SERIES):
            continue
        if info.of == "labels":
            yield from _label_blocks(name, hops, shape)
        elif info.of == "degrees":
            yield from (Block(name, (hop,), scale="columns") for hop in hops)
        else:
            yield from _feature_blocks(name, series, has_deep, components)


def _label_blocks(name: str, hops: list[int], shape: Shape) -> Iterator[Block]:
    """The first three hops one by one, and the sum of the others."""
    for group in [(hop,) for hop in hops[:3]] + [tuple(hops[3:])] * bool(hops[3:]):
        if shape.amounts:
            yield Block(name, group, "label inputs", "columns", LABEL_COLUMNS)
        else:
            yield Block(name, group, "as is" if group == (1,) else "shares", columns=LABEL_COLUMNS)


def _feature_blocks(name: str, series: StoredSeries, has_deep: bool, components: int) -> Iterator[Block]:
    hops, prepared = list(series.hops), series.info.settings.get("components")
    if (role := role_of(name, series.info)) is Role.DEEP:
        hops = sorted({hops[0], hops[-1]})
    elif len(hops) > 4:
        hops = [*hops[:3], hops[-1]]
    elif role is not Role.DEFAULT and (has_deep or not prepared):
        hops = [hop for hop in hops if hop] or hops  # hop 0 is there already
    columns = components if series.info.width > NARROW_COLUMNS else None
    for hop in hops:
        form = "unit rows" if role is Role.DEEP and hop else "as is"
        yield Block(
            name, (hop,), form, "whole" if prepared else "columns", columns, "cut" if prepared else "project"
        )


def _table_blocks(held: Held) -> Iterator[Block]:
    if DEFAULT_SERIES in held and NARROW_COLUMNS < held[DEFAULT_SERIES].info.width <= TABLE_COLUMNS:
        yield Block(DEFAULT_SERIES, (0,), scale="none")


def _sampled_blocks(held: Held, shape: Shape) -> Iterator[Block]:
    """Series of one direction share their neighbours. Degrees show best which are present."""
    sampled = {name: each for name, each in held.items() if each.info.sampled}
    if not sampled:
        return
    marker = max(sampled, key=lambda name: sampled[name].info.of == "degrees")
    for name, series in sampled.items():
        if series.info.settings["direction"] == sampled[marker].info.settings["direction"]:
            form = "neighbour label inputs" if shape.amounts and series.info.of == "labels" else "as is"
            yield from (Block(name, (hop,), form, "neighbour columns") for hop in series.hops)
    yield Block(marker, (min(sampled[marker].hops),), "present", "none")


def _directions_differ(held: Held) -> bool:
    """False for a graph that lists every edge both ways."""
    one_way = _with_role(held, Role.ONE_WAY).values()
    return 2 * len({each.hops[max(each.hops)].identity for each in one_way}) > len(one_way)
