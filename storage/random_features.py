"""How a store records what generated its random features."""

from typing import Any

from hopstream.storage.schema import StoreSchema

# Generators. Version 0.1.0 drew a node's values by its position among the nodes.
BY_POSITION, BY_ID = 1, 2


def random_features_of(schema: StoreSchema) -> dict[str, int] | None:
    """The `generator`, `seed` and `width`, if the store's features are random."""
    return random_features_in(schema.inputs.features)


def random_features_in(recipe: Any) -> dict[str, int] | None:
    """`recipe` is that of hop 0."""
    identity = (recipe or {}).get("source.features")
    if not isinstance(identity, dict) or "random" not in identity:
        return None
    generator = identity.get("generator", BY_POSITION)
    return {"generator": generator, "seed": identity["seed"], "width": identity["random"][1]}
