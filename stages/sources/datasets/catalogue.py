"""The data sets that `source.dataset` can name."""

import difflib

from hopstream.stages.dataset import Rows, Source
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets import geom_gcn, ogb, ogb_typed, planetoid, ppnp
from hopstream.storage.errors import InputError

READERS: dict[str, type] = {
    **dict.fromkeys(planetoid.PUBLISHED, planetoid.PlanetoidSource),
    **dict.fromkeys(geom_gcn.PUBLISHED, geom_gcn.GeomGcnSource),
    **dict.fromkeys(ppnp.PUBLISHED, ppnp.PpnpSource),
    **dict.fromkeys(ogb.PUBLISHED, ogb.OgbSource),
    ogb_typed.NAME: ogb_typed.TypedMagSource,
}


def named_source(settings: SourceSettings, features: Rows | None = None) -> Source:
    """The data set that `settings` names, with the user's `features`, if any, in place of its own."""
    names = {name.lower(): name for name in READERS}
    names |= {short.removeprefix("ogbn-"): name for short, name in names.items()}
    wanted = str(settings.dataset).lower()
    if wanted not in names:
        nearest = difflib.get_close_matches(wanted, names, n=1, cutoff=0.5)
        hint = f" Did you mean {names[nearest[0]]}?" if nearest else ""
        raise InputError(
            f"source.dataset: there is no data set named {settings.dataset!r}.{hint} "
            f"Choose from {', '.join(READERS)}."
        )
    return READERS[names[wanted]](names[wanted], settings, features)
