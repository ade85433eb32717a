"""The ops of the links question, from its settings."""

from hopstream.config.settings import Settings
from hopstream.jobs.extent import Extent
from hopstream.series.ops.components import Projected, ReusedTable, fitted_table
from hopstream.series.ops.features import Features, TypeFeatures
from hopstream.series.ops.op import Op
from hopstream.series.ops.views import PlacedFeatures
from hopstream.stages.dataset import Dataset
from hopstream.stages.links.linking import LINKS, Linking, default_span
from hopstream.stages.links.reach import Reach
from hopstream.stages.timeline import ONLY_RELATION, ONLY_TYPE
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import Relation, safe_name
from hopstream.storage.schema import projection_member
from hopstream.storage.store import HopStore

# Wide features are reduced to so many columns, which the types share.
COMPONENTS, FEWEST_COMPONENTS = 128, 32


def linking_of(settings: Settings, extent: Extent, dataset: Dataset | None) -> Linking:
    """Until the source is read, the first relation stands for the predicted one."""
    source, types = settings.source, extent.types
    relations = types.relations if types else {ONLY_RELATION: Relation(ONLY_TYPE, ONLY_TYPE, extent.edges)}
    name = _predicted(settings, relations) if dataset else next(iter(relations))
    relation, names = relations[name], list(types.nodes) if types else [ONLY_TYPE]
    listed = {each for each, own in source.nodes.items() if own.features or own.ids}
    listed |= set(names[:1] if source.features else ())
    is_dated = (time := extent.time) and name in time.relations and time.relations[name].time
    if dataset and not is_dated and (source.splits or (source.labels and source.labels.ahead)):
        raise InputError(
            "source.labels.ahead and source.splits hold links out by date, but these edges have none. Name "
            "their column of dates in source.edges.time, or leave those settings out."
        )
    return Linking(
        relation=name,
        source=relation.source,
        target=relation.target,
        directed=settings.graph.direction != "both" and relation.source == relation.target,
        has_other_relations=len(relations) > 1,
        has_features=source.has_features,
        listed_types=tuple(each for each in names if each in listed),
        span=time.span or default_span(time, name) if time and is_dated else None,
        seed=source.seed,
        reach=Reach.of(extent.nodes, extent.edges),
    )


def _predicted(settings: Settings, relations: dict[str, Relation]) -> str:
    asked = settings.source.labels and settings.source.labels.relation
    names = [name for name, each in relations.items() if each.edges]
    if not names:
        raise InputError("There are no edges to learn links from. Give some that have two ends.")
    if asked in names or (not asked and len(names) == 1):
        return asked or names[0]
    cause = f"There are no edges of a relation {asked}" if asked else "There are several relations"
    raise InputError(f"{cause}. Set source.labels.relation to one of {', '.join(names)}.")


def link_features(
    linking: Linking, settings: Settings, extent: Extent, trained: HopStore | None = None
) -> tuple[Op | None, dict[str, Op]]:
    """The features as pairs read them, and their projections by member. New data takes the `trained` ones."""
    if not linking.has_features:
        return None, {}
    whole = Features.of(settings.propagate.normalize, settings.propagate.dtype, extent)
    given: dict[str, Features | TypeFeatures] = {
        name: TypeFeatures(whole.settings, name) for name in whole.types
    }
    given = given or {ONLY_TYPE: whole}
    components, projected = max(FEWEST_COMPONENTS, COMPONENTS // len(given)), []
    tables: dict[str, Op] = {}
    for name, features in given.items():
        member = projection_member(f"{LINKS}-{safe_name([name])}")
        tables[member] = (
            ReusedTable(trained.array(member)) if trained else fitted_table(features, components, extent)
        )
        if (width := features.shape(extent).columns) != (before := tables[member].shape(extent).rows):
            raise InputError(
                f"The {name} features have {width:,} columns, but the model was trained on {before:,}. "
                "Give the same columns."
            )
        projected.append(Projected(features, tables[member], components, "float16"))
    return PlacedFeatures(whole.types, tuple(projected)) if extent.types else projected[0], tables
