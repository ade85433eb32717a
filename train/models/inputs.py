"""A model's input: the hops that it reads, combined as its spec says while they are read."""

from collections.abc import Sequence

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.schema import DEFAULT_SERIES, SeriesInfo
from hopstream.training.data.matrices import Matrix
from hopstream.training.data.store import Store, StoredSeries, require_same_rows
from hopstream.training.models.spec import ModelSpec


class ModelInputs(Matrix):
    """Blocks of columns, side by side, for each row of the stores."""

    def __init__(self, stores: Sequence[Store], spec: ModelSpec) -> None:
        check_extra_stores(spec)
        for other in stores[1:]:
            require_same_rows(stores[0], other)
        self.series = _series_read(stores[0], spec)
        lists = [list(each.hops.values()) for each in self.series.values() if not each.info.along]
        paths = [list(each.hops.values()) for each in self.series.values() if each.info.along]
        lists += [_default_hops(other, spec) for other in stores[1:]]
        self._spec, self.name = spec, stores[0].location
        self._hops = (lists and spec.select(lists)) + paths
        widths = [hops[0].shape[1] for hops in lists + paths]
        self.block_widths = spec.block_widths(list(map(len, self._hops)), widths)
        self.shape = (stores[0].rows, sum(self.block_widths))
        every = [hop for store in self._hops for hop in store]
        halves = not spec.mixes_hops and all(hop.dtype == np.float16 for hop in every)
        self.dtype = np.dtype(np.float16 if halves else np.float32)
        self.reader_memory = max(hop.reader_memory for hop in every)
        identities = [[hop.identity for hop in store] for store in self._hops]
        self.identity = [spec.name, spec.settings.ensemble, spec.alpha, identities]

    @property
    def side_by_side(self) -> list[tuple[str, int]]:
        """The series and hop of each block. Empty if the model mixes hops, or reads another store's."""
        known = {
            id(matrix): (name, hop) for name, each in self.series.items() for hop, matrix in each.hops.items()
        }
        read = [id(hop) for hops in self._hops for hop in hops]
        return [] if self._spec.mixes_hops or set(read) - known.keys() else [known[each] for each in read]

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._spec.combine(self._hops, rows, self.dtype)


def check_extra_stores(spec: ModelSpec) -> None:
    if spec.settings.extra_stores and not (spec.reads_several_stores and spec.reads_extra_stores):
        raise InputError(
            f"train.extra_stores is set, but {spec.name} reads one store. "
            "Choose sign, nafs or lightgbm, or unset it."
        )


def default_series(store: Store) -> StoredSeries:
    info = SeriesInfo.of_default(len(store.hops), store.width)
    return StoredSeries(info, dict(enumerate(store.hops)), not store.schema or store.schema.has_own_columns)


def _series_read(store: Store, spec: ModelSpec) -> dict[str, StoredSeries]:
    held = {DEFAULT_SERIES: default_series(store)} | store.series
    names = spec.series_read({name: each.info for name, each in held.items()})
    if not spec.settings.series:
        _require_last_hop(store, spec)
    read = {name: _up_to_last(held[name], spec) for name in names}
    return {name: each for name, each in read.items() if each.hops}


def _default_hops(store: Store, spec: ModelSpec) -> list[Matrix]:
    _require_last_hop(store, spec)
    return list(_up_to_last(default_series(store), spec).hops.values())


def _require_last_hop(store: Store, spec: ModelSpec) -> None:
    if spec.reads_hops and (last := spec.settings.hops or 0) >= len(store.hops):
        raise InputError(
            f"The model uses {last} hops, but {store.location} ends at hop {len(store.hops) - 1}. "
            "Lower train.hops, or raise propagate.hops."
        )


def _up_to_last(series: StoredSeries, spec: ModelSpec) -> StoredSeries:
    last = spec.settings.hops if spec.reads_hops else 0
    if last is None:
        return series
    return series._replace(hops={hop: matrix for hop, matrix in series.hops.items() if hop <= last})
