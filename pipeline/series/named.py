"""The ops of a named series, from its settings."""

from hopstream.config.series import series_of
from hopstream.config.settings import Settings
from hopstream.jobs.extent import Extent
from hopstream.series.ops.components import Projected, ReusedTable, fitted_table
from hopstream.series.ops.features import Degrees, Features, LogNorms
from hopstream.series.ops.gate import Gate
from hopstream.series.ops.graphs import Csr
from hopstream.series.ops.hops import Hops
from hopstream.series.ops.labels import Seeds
from hopstream.series.ops.op import Op
from hopstream.series.ops.rows import Masked, SampledNeighbours, joined
from hopstream.series.stage import Series
from hopstream.stages.propagation import masking
from hopstream.stages.settings import SeriesSettings
from hopstream.storage.errors import InputError
from hopstream.storage.migration import earlier_work
from hopstream.storage.preparation import Preparation
from hopstream.storage.schema import SeriesInfo, named_series, projection_member
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.models import spec_of
from hopstream.training.models.spec import LargeGraph


def all_named(settings: Settings, extent: Extent) -> list[Series]:
    """Those of `propagate.series`, and those that the model asks for."""
    large = _large_graph(settings, extent)
    named = {
        name: one_named(name, own, settings, extent)
        for name, own in series_of(settings, large).items()
        if extent.label_columns or own.of != "labels"
    }
    gates = spec_of(settings.train).gated_series if large and extent.label_columns else {}
    probed = {name: _hops_of(named[name]) for name in gates.values() if name in named}
    for name, shallower in gates.items():
        if {name, shallower} <= named.keys() and name not in settings.propagate.series:
            last = probed[shallower][-1]
            others = tuple(hop for hops in probed.values() for hop in hops if hop != last)
            named[name] = named[name]._replace(gate=Gate(last, others))
    return list(named.values())


def _large_graph(settings: Settings, extent: Extent) -> LargeGraph | None:
    """A workdir in which an earlier release began its series goes on with those."""
    if extent.is_large and not earlier_work(WorkdirView(settings.workdir)).named_series:
        return LargeGraph(extent.width, extent.amounts)
    return None


def _hops_of(series: Series) -> list[Op]:
    return [op for name, op in series.members.items() if name != projection_member(series.name)]


def one_named(name: str, own: SeriesSettings, settings: Settings, extent: Extent) -> Series:
    stored, is_cut = own.stored_hops or (), extent.is_cut(settings.propagate.keep)
    # Sampling neighbours is itself a hop, so it reads the hop before.
    wanted = tuple(hop - own.sampled for hop in stored)
    matrices = _seeds(name, own, extent) if own.of == "labels" else [_matrix(name, own, settings, extent)]
    slabs = [Hops(matrix, own, wanted, is_cut) for matrix in matrices]
    members: dict[str, Op] = {}
    if isinstance(matrices[0], Projected):
        members[projection_member(name)] = matrices[0].table
    for hop in stored:
        members[named_series(name).member(hop)] = last = _stored(slabs, hop)
    info = SeriesInfo(own.model_dump(mode="json"), last.shape(extent).columns)
    return Series(name, f"series {name}", members, info, slabs[0].sigma if own.depth else None)


def _stored(slabs: list[Hops], hop: int) -> Op:
    first = slabs[0]
    folds = first.matrix.folds if isinstance(first.matrix, Seeds) else 0
    if first.settings.sampled:
        return SampledNeighbours(first, hop, folds)
    if folds:
        return joined([Masked(hops[hop], folds, is_slab=len(slabs) > 1) for hops in slabs])
    return first[hop]


def _seeds(name: str, own: SeriesSettings, extent: Extent) -> list[Op]:
    if extent.amounts and own.dtype == "float16":
        raise InputError(f"Amounts do not fit in float16. Leave propagate.series.{name}.dtype out.")
    if extent.amounts and own.components:
        raise InputError(f"Amounts cannot share columns. Leave propagate.series.{name}.components out.")
    if own.components:
        classes, named_by = extent.label_columns, (("folds", own.folds), ("components", own.components))
        folds = masking.compact_fold_count(own.folds, classes)
        is_coded = classes > own.components and classes * folds > masking.SLAB_COLUMNS
        return [Seeds(extent.nodes, range(classes), folds, own.dtype, named_by, own.components * is_coded)]
    folds = masking.fold_count(own.folds, extent.label_columns, own.sampled)
    # The recipe gives `folds` as it is set. Unset, it is fewer for a sampled series, whose seeds then differ.
    fewer = (folds,) if folds != masking.fold_count(own.folds, extent.label_columns) else ()

    def slab(classes: range) -> Op:
        named_by = ("folds", own.folds), ("classes", (classes.start, classes.stop, *fewer))
        return Seeds(extent.nodes, classes, folds, own.dtype, named_by)

    return list(map(slab, masking.class_slabs(extent.label_columns, folds)))


def _matrix(name: str, own: SeriesSettings, settings: Settings, extent: Extent) -> Op:
    # What is derived from the features reads them as the default series stores them, so one copy serves both.
    features = Features.of(own.normalize, settings.propagate.dtype, extent)
    if own.of == "degrees":
        return Degrees(Csr.of(own), LogNorms(features), own.dtype)
    if own.components:
        table = _projection(name, features, own.components, settings, extent)
        return Projected(features, table, own.components, own.dtype)
    return Features.of(own.normalize, own.dtype, extent)


def _projection(name: str, features: Features, components: int, settings: Settings, extent: Extent) -> Op:
    fitted, like = fitted_table(features, components, extent), settings.propagate.like
    if (theirs := Preparation.of(like).projection(projection_member(name)) if like else None) is None:
        return fitted
    if extent.is_read and len(theirs) != extent.width:
        raise InputError(
            f"There are {extent.width:,} feature columns, but propagate.like had {len(theirs):,}. "
            "Give the same columns."
        )
    if extent.is_read and theirs.shape[1] != fitted.shape(extent).columns:
        raise InputError(
            f"propagate.series.{name}.components is {components}, but propagate.like has a series "
            "of that name with another number. Leave this series out, or give it another name."
        )
    return ReusedTable(theirs)
