"""What training needs, worked out from sizes alone. Loads no torch."""

from dataclasses import dataclass
from itertools import pairwise

from hopstream.storage.libraries import EVALUATOR, PROPAGATING, Libraries, torch_libraries
from hopstream.storage.runtime import MIB
from hopstream.training.models import hyperparameters as defaults
from hopstream.training.models.hyperparameters import END_TO_END, HOP_BY_HOP, Tuning
from hopstream.training.settings import TrainSettings

# What torch's first step sets up, and the stack and matrix buffers of each of its threads.
FIRST_STEP_BYTES, THREAD_BYTES = 16 * MIB, MIB
# What is left to propagation when a model calls for it between stages.
PROPAGATION_BYTES = 96 * MIB
# Rows are shuffled, and copied to the device, a window at a time.
WINDOW_BYTES = 16 * MIB
# The least that is read from a store at once, as float32.
PIECE_BYTES = 8 * MIB
PIECE_COPIES = 5
# A row's place in the store and in the table, its label, and the sorting of these.
ROW_BYTES = 64
# appnp and ppnp hold the features as a sparse matrix if less than this share of them is non-zero.
SPARSE_BELOW = 0.15
SCORING_ROWS = 1024
RANKING_METRICS = ("roc_auc", "average_precision")


@dataclass(frozen=True)
class Shape:
    """What a model is built for: `blocks` inputs of `width` columns, and perhaps propagated labels."""

    blocks: int
    width: int
    classes: int
    label_width: int = 0
    multilabel: bool = False

    @property
    def columns(self) -> int:
        return self.blocks * self.width


def label_hops_needed(settings: TrainSettings) -> int:
    if settings.model != "gamlp":
        return 0
    return defaults.LABEL_HOPS if settings.label_hops is None else settings.label_hops


def stage_count(settings: TrainSettings) -> int:
    return 1 + len(settings.rlu_epochs) if settings.model == "gamlp" else 1


def needs_graph(settings: TrainSettings) -> bool:
    relabels = stage_count(settings) > 1 and label_hops_needed(settings) > 0
    return relabels or settings.model in (*END_TO_END, "mlp_ppr")


def libraries(settings: TrainSettings, evaluator: bool) -> Libraries:
    """What the process holds beside `working_bytes`."""
    return (
        torch_libraries() | (EVALUATOR if evaluator else {}) | (PROPAGATING if needs_graph(settings) else {})
    )


def cache_bytes(settings: TrainSettings, shape: Shape, rows: int, itemsize: int, spare: int) -> int:
    """Disk for the shuffled copy of the `rows` in the splits; 0 if they are held in memory."""
    if settings.model in END_TO_END:
        return 0
    size = table_bytes(settings, shape, rows, 4 if settings.model in ("s2gc", "gbp", "nafs") else itemsize)
    return 0 if fits_in_memory(size, spare) else size


def fits_in_memory(size: int, spare: int) -> bool:
    """The other half is for reading the store, and for propagating between stages."""
    return size <= max(spare // 2, WINDOW_BYTES // 4)


def table_bytes(settings: TrainSettings, shape: Shape, rows: int, itemsize: int) -> int:
    return rows * (shape.columns * itemsize + 4 * _label_columns(settings, shape))


def window_rows(settings: TrainSettings, tuning: Tuning, shape: Shape) -> int:
    """A whole number of batches."""
    batch_bytes = table_bytes(settings, shape, tuning.batch_size, 4)
    return tuning.batch_size * max(1, WINDOW_BYTES // batch_bytes)


def working_bytes(settings: TrainSettings, tuning: Tuning, shape: Shape, rows: int, threads: int) -> int:
    """What training allocates when its rows are streamed from disk, for the plan and the trainer alike.

    It never falls as `rows` or the batch grows, so the plan may count too many.
    """
    # Weights, gradients, Adam's two moments, the best epoch, a checkpoint, and two runs' stages.
    weights = 4 * parameter_count(settings, tuning, shape) * (6 + 2 * stage_count(settings))
    ranked = shape.multilabel or settings.metric in RANKING_METRICS
    per_row = ROW_BYTES + (12 * shape.classes if ranked else 0)
    fixed = FIRST_STEP_BYTES + threads * THREAD_BYTES + weights + rows * per_row
    if settings.model in END_TO_END:
        return fixed + PIECE_COPIES * PIECE_BYTES
    row_bytes = table_bytes(settings, shape, 1, 4)
    window = min(rows * row_bytes, max(WINDOW_BYTES, tuning.batch_size * row_bytes))
    # Scoring keeps nothing for a backward pass, so it can take more rows at once.
    batch = max(tuning.batch_size, min(rows, SCORING_ROWS) // 2)
    step = 4 * batch * _activations(settings, tuning, shape)
    moving = max(PIECE_COPIES * PIECE_BYTES, 5 * window + step)
    return fixed + moving + needs_graph(settings) * PROPAGATION_BYTES


def whole_graph_bytes(
    settings: TrainSettings,
    tuning: Tuning,
    shape: Shape,
    *,
    nodes: int,
    entries: int,
    sparse_values: int | None,
) -> int:
    """What appnp and ppnp hold beside `working_bytes`. `sparse_values` is None for dense features."""
    # The values, and dropout's mask and result.
    feature_bytes = 16 * nodes * shape.width if sparse_values is None else 64 * sparse_values
    per_node = 6 * tuning.hidden * (tuning.layers - 1) + 2 * shape.classes * (settings.steps + 4)
    if settings.model == "ppnp":
        return feature_bytes + 4 * nodes * per_node + 64 * entries + 16 * nodes * nodes
    dropped = 8 * settings.steps if settings.edge_dropout else 0
    return feature_bytes + 4 * nodes * per_node + (64 + dropped) * entries


def leaner_models(settings: TrainSettings) -> str:
    """What to say when a model that holds the whole graph does not fit."""
    if settings.model not in END_TO_END:
        return ""
    smaller = "train.model=appnp, which needs no dense inverse, or " if settings.model == "ppnp" else ""
    return (
        f"{settings.model} holds the whole graph in memory. In its place, use {smaller}train.model=mlp_ppr, "
        "which trains on the features alone and then propagates its predictions with personalised PageRank, "
        "out of core."
    )


def parameter_count(settings: TrainSettings, tuning: Tuning, shape: Shape) -> int:
    """An upper bound."""
    hidden = tuning.hidden

    def mlp(inputs: int, outputs: int, layers: int) -> int:
        sizes = [inputs, *[hidden] * (layers - 1), outputs]
        return sum((before + 4) * after for before, after in pairwise(sizes))

    if settings.model not in HOP_BY_HOP or not tuning.hop_layers:
        return mlp(shape.columns, shape.classes, tuning.layers)
    encoders = shape.blocks * mlp(shape.width, hidden, tuning.hop_layers)
    if settings.model == "sign":
        return encoders + mlp(shape.blocks * hidden, shape.classes, tuning.layers)
    reference = mlp(shape.blocks * hidden, hidden, tuning.layers) if settings.attention == "jk" else 0
    labels = mlp(shape.label_width, shape.classes, 4) if shape.label_width else 0
    head = mlp(hidden, shape.classes, tuning.layers) + mlp(shape.width, hidden, 1)
    return encoders + reference + labels + head


def _activations(settings: TrainSettings, tuning: Tuning, shape: Shape) -> int:
    """Values that a step holds for each row, with room for what the allocator cannot reuse."""
    layers = tuning.layers - 1
    if settings.model in HOP_BY_HOP:
        layers += shape.blocks * tuning.hop_layers
    if settings.model == "gamlp":
        layers += 2 + 3 * bool(shape.label_width) + (tuning.layers if settings.attention == "jk" else 0)
    return (
        9 * layers * tuning.hidden + (4 if tuning.input_dropout else 2) * shape.columns + 12 * shape.classes
    )


def _label_columns(settings: TrainSettings, shape: Shape) -> int:
    return shape.label_width + (shape.classes if stage_count(settings) > 1 else 0)


def expected_shape(
    settings: TrainSettings, depths: list[int], width: int, classes: int, multilabel: bool
) -> Shape:
    """`depths` gives each store's last hop."""
    blocks = 1
    if settings.model in HOP_BY_HOP:
        blocks = sum(1 + (depth if settings.hops is None else min(depth, settings.hops)) for depth in depths)
    elif settings.model == "nafs" and settings.ensemble == "concat":
        blocks = len(depths)
    return Shape(blocks, width, classes, classes if label_hops_needed(settings) else 0, multilabel)
