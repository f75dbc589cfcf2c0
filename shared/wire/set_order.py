"""Fixes the order in which the sets in a model are written.

Python orders a set by hashes that differ from process to process, and pydantic writes the members
in that order. So the same value would get other JSON, and another fingerprint, after a restart.
"""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import permutations, product
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from .compare import field_names
from .core_schemas import can_hold_sets

M = TypeVar("M", bound=BaseModel)


class _Ordered:
    members: Sequence[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.members)


class _OrderedSet(_Ordered, set[Any]):
    pass


class _OrderedFrozenset(_Ordered, frozenset[Any]):
    pass


def with_sorted_sets(model: M, *, except_of_ints: bool = False) -> M:
    """An equal model whose sets iterate in the same order in every process."""
    if not can_hold_sets(type(model)):
        return model

    def sort(members: _Ordered) -> None:
        if not all(type(member) is int for member in members):
            members.members = sorted(members, key=lambda m: to_json(m, fallback=_describe))
        elif not except_of_ints:
            members.members = sorted(members)

    ordered: M = _replace_sets(model, sort)
    return ordered


def in_every_order(model: M, orders_max: int) -> Iterator[M] | None:
    """An equal model with its sets in each possible order, or None if there are too many orders.

    The same object is yielded each time, so use it before asking for the next.
    """
    sets: list[_Ordered] = []
    ordered: M = _replace_sets(model, sets.append)
    count = 1
    for members in sets:
        count *= math.factorial(min(len(members.members), 20))
        if count > orders_max:
            return None

    def reorder() -> Iterator[M]:
        for orders in product(*(permutations(members.members) for members in sets)):
            for members, order in zip(sets, orders, strict=True):
                members.members = order
            yield ordered

    return reorder()


def _describe(member: object) -> object:
    """A sort key for an instance of a class that only its field's serializer knows."""
    return getattr(member, "__dict__", None) or str(member)


def _replace_sets(value: Any, on_set: Callable[[_Ordered], object]) -> Any:
    """A copy in which each set is `_Ordered`. Parts that hold no set are not copied."""
    if isinstance(value, Set):
        members = [_replace_sets(member, on_set) for member in value]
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


def _changed(items: dict[Any, Any], on_set: Callable[[_Ordered], object]) -> dict[Any, Any]:
    return {
        key: replaced
        for key, item in items.items()
        if (replaced := _replace_sets(item, on_set)) is not item
    }
