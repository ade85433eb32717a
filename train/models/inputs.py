"""A model's input: the hops that it reads, combined as its spec says while they are read."""

from collections.abc import Sequence

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import Matrix
from hopstream.training.data.store import Store, require_same_rows
from hopstream.training.models.spec import ModelSpec


class ModelInputs(Matrix):
    """`blocks` × `width` columns for each row of the stores."""

    def __init__(self, stores: Sequence[Store], spec: ModelSpec) -> None:
        if len(stores) > 1 and not spec.reads_several_stores:
            raise InputError(
                f"train.extra_stores is set, but {spec.name} reads one store. "
                "Choose sign or nafs, or unset it."
            )
        for other in stores[1:]:
            require_same_rows(stores[0], other)
        self._spec, self._hops = spec, spec.select([_available(store, spec) for store in stores])
        self.name, self.width = stores[0].location, stores[0].width
        self.blocks = spec.blocks(list(map(len, self._hops)))
        self.shape = (stores[0].rows, self.blocks * self.width)
        every = [hop for store in self._hops for hop in store]
        halves = not spec.mixes_hops and all(hop.dtype == np.float16 for hop in every)
        self.dtype = np.dtype(np.float16 if halves else np.float32)
        self.reader_memory = max(hop.reader_memory for hop in every)
        identities = [[hop.identity for hop in store] for store in self._hops]
        self.identity = [spec.name, spec.settings.ensemble, spec.alpha, identities]

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._spec.combine(self._hops, rows, self.dtype)


def _available(store: Store, spec: ModelSpec) -> list[Matrix]:
    last = spec.settings.hops if spec.reads_hops else 0
    if last is not None and last >= len(store.hops):
        raise InputError(
            f"The model uses {last} hops, but {store.location} ends at hop {len(store.hops) - 1}. "
            "Lower train.hops, or raise propagate.hops."
        )
    return store.hops if last is None else store.hops[: last + 1]
