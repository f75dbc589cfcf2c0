"""What a model can hold, read from the schema that pydantic has built for it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

# The kinds of core schema that can give a set. A validator function can return anything.
_SOURCES_OF_SETS = ("set", "frozenset", "function-")


@lru_cache(maxsize=1024)
def can_hold_sets(model: type[BaseModel]) -> bool:
    """Decided once for each class, so that a model without sets costs nothing to put in order."""
    return any(node["type"].startswith(_SOURCES_OF_SETS) for node in _nodes(model))


@lru_cache(maxsize=1024)
def needs_round_trip(model: type[BaseModel]) -> bool:
    """Whether the model can read its own JSON only if that is written with `round_trip`.

    That mode writes a `Json[...]` field as text, and leaves computed fields out. Other models do
    without it, since their computed fields may be meant for the receiver.
    """
    return any(node["type"] == "json" or _minds_computed_fields(node) for node in _nodes(model))


def _minds_computed_fields(node: dict[str, Any]) -> bool:
    """On reading, a computed field is an extra key, which this class would refuse or keep."""
    if node["type"] not in ("model", "dataclass"):
        return False
    decorators = getattr(node.get("cls"), "__pydantic_decorators__", None)
    extra = node.get("config", {}).get("extra_fields_behavior")
    return bool(decorators and decorators.computed_fields) and extra in ("forbid", "allow")


def _nodes(model: type[BaseModel]) -> Iterator[dict[str, Any]]:
    unseen: list[Any] = [dict(model.__pydantic_core_schema__)]
    while unseen:
        node = unseen.pop()
        if isinstance(node, dict):
            if isinstance(node.get("type"), str):
                yield node
            unseen += node.values()
        elif isinstance(node, list | tuple):
            unseen += node
