"""Recognises the fingerprint that release 0.1.0 took of a starting message.

These cannot be converted, since the fingerprint is all that a pruned saga keeps of its start.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations, product
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ...shared.wire.data import fingerprint_as_is, start_fingerprint
from ...shared.wire.set_order import Ordered, replace_sets

M = TypeVar("M", bound=BaseModel)

# This many orders are those of one set of seven members. Trying them takes well under a second.
_SET_ORDERS_MAX = 5040


def same_start(stored: str, event: BaseModel) -> bool | None:
    """Whether `stored` is the fingerprint of this starting event. None if that cannot be known.

    Release 0.1.0 took the fingerprint with sets in whatever order its process had, so each order
    is tried, unless there are too many.
    """
    if stored == start_fingerprint(event):
        return True
    readings = [event]
    # That release also validated the data as Python objects, which can pick another union member.
    with suppress(ValidationError):
        released = type(event).model_validate(event.model_dump(mode="json", by_alias=True))
        if start_fingerprint(released) != start_fingerprint(event):
            readings.append(released)
    answer: bool | None = False
    for reading in readings:
        if (orders := _in_every_order(reading)) is None:
            orders, answer = iter([reading]), None
        if any(stored == fingerprint_as_is(ordered) for ordered in orders):
            return True
    return answer


def _in_every_order(model: M) -> Iterator[M] | None:
    """An equal model with its sets in each possible order, or None if there are too many orders.

    The same object is yielded each time, so use it before asking for the next.
    """
    sets: list[Ordered] = []
    ordered: M = replace_sets(model, sets.append)
    count = 1
    for members in sets:
        count *= math.factorial(min(len(members.members), 20))
        if count > _SET_ORDERS_MAX:
            return None

    def reorder() -> Iterator[M]:
        for orders in product(*(permutations(members.members) for members in sets)):
            for members, order in zip(sets, orders, strict=True):
                members.members = order
            yield ordered

    return reorder()
