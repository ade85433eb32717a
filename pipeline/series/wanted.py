"""Which series a run makes beside the default one, and which it keeps for saved models."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from hopstream.config.settings import Settings
from hopstream.jobs.extent import Extent
from hopstream.jobs.job import Subset
from hopstream.series.named import all_named, one_named
from hopstream.series.ops.labels import LabelHop
from hopstream.series.paths import all_paths, one_path
from hopstream.series.stage import Series
from hopstream.stages.propagation.paths import named_path
from hopstream.stages.settings import SeriesSettings
from hopstream.storage.errors import InputError
from hopstream.storage.schema import LABEL_HOPS, SeriesInfo
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.models import spec_of
from hopstream.training.saved.model_folder import label_hops_read, series_read

# Each gives the series of one kind that the settings ask for.
KINDS: list[Callable[[Settings, Extent], list[Series]]] = [all_named, all_paths]


def wanted(settings: Settings, extent: Extent, only: Subset | None) -> list[Series]:
    offered = (series for kind in KINDS for series in kind(settings, extent))
    asked = (only or settings.propagate).label_hops
    depth = spec_of(settings.train).label_hops if asked is None else asked
    return [each for each in offered if not only or each.name in only.series] + _label_hops({depth}, extent)


def of_saved_models(
    settings: Settings, extent: Extent, workdir: WorkdirView, trains: bool
) -> Iterator[Series]:
    """Those that the workdir's models read, but for the model that this run replaces if it `trains`."""
    for name, made in series_read(workdir, but_for=settings.train.model if trains else "").items():
        if (info := SeriesInfo(made, 0)).of == "labels" and not extent.label_columns:
            continue
        with suppress(InputError):  # these data cannot give it any more
            if info.is_from_settings:
                yield one_named(name, SeriesSettings(**made), settings, extent)
            elif info.along and extent.types:
                path = named_path(extent.types, settings.graph.direction, info.along)
                if info.of == "labels" or extent.types.widths[path[-1].far]:
                    yield one_path(info.of, path, settings, extent)
    if not (trains and spec_of(settings.train).label_hops):
        yield from _label_hops(label_hops_read(workdir), extent)


def _label_hops(depths: set[int], extent: Extent) -> list[Series]:
    members = {LABEL_HOPS.member(k): LabelHop(k) for k in sorted(depths) if k and extent.label_columns}
    return [Series(name, "label hops", {name: op}, None, is_late=True) for name, op in members.items()]
