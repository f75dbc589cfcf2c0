"""Fixes the order in which the sets in a model are written.

Python orders a set by hashes that differ from process to process, and pydantic writes the members
in that order. So the same value would get other JSON, and another fingerprint, after a restart.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from .compare import field_names
from .core_schemas import can_hold_sets

M = TypeVar("M", bound=BaseModel)


class Ordered:
    members: Sequence[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members)


class _OrderedSet(Ordered, set[Any]):
    pass


class _OrderedFrozenset(Ordered, frozenset[Any]):
    pass


def with_sorted_sets(model: M, *, except_of_ints: bool = False) -> M:
    """An equal model whose sets iterate in the same order in every process."""
    if not can_hold_sets(type(model)):
        return model

    def sort(members: Ordered) -> None:
        if not all(type(member) is int for member in members):
            members.members = sorted(members, key=lambda m: to_json(m, fallback=_describe))
        elif not except_of_ints:
            members.members = sorted(members)

    ordered: M = replace_sets(model, sort)
    return ordered


def _describe(member: object) -> object:
    """A sort key for an instance of a class that only its field's serializer knows."""
    return getattr(member, "__dict__", None) or str(member)


def replace_sets(value: Any, on_set: Callable[[Ordered], object]) -> Any:
    """A copy in which each set is `Ordered`. Parts that hold no set are not copied."""
    if isinstance(value, Set):
        members = [replace_sets(member, on_set) for member in value]
        ordered = (_OrderedFrozenset if isinstance(value, frozenset) else _OrderedSet)(members)
        ordered.members = members
        on_set(ordered)
        return ordered
    kind: type = type(value)
    if (names := field_names(kind)) is not None:
        fields = {name: getattr(value, name, None) for name in names}
        fields |= getattr(value, "__pydantic_extra__", None) or {}
        if changed := _changed(fields, on_set):
            if isinstance(value, BaseModel):
                return value.model_copy(update=changed)
            value = copy.copy(value)
            for name, field in changed.items():
                object.__setattr__(value, name, field)  # The dataclass may be frozen.
    elif isinstance(value, dict):
        if changed := _changed(value, on_set):
            value = copy.copy(value)
            value.update(changed)
    elif isinstance(value, list | tuple | deque) and (
        changed := _changed(dict(enumerate(value)), on_set)
    ):
        items = [changed.get(index, item) for index, item in enumerate(value)]
        return getattr(kind, "_make", kind)(items)  # A NamedTuple has `_make`.
    return value


def _changed(items: dict[Any, Any], on_set: Callable[[Ordered], object]) -> dict[Any, Any]:
    return {
        key: replaced
        for key, item in items.items()
        if (replaced := replace_sets(item, on_set)) is not item
    }
