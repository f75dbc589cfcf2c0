"""Converts a lease that release 0.1.0 or 0.2.0 stored. Its next holder writes the new form."""

from collections.abc import Mapping
from typing import TypeVar

from ...shared.values import Json
from ..core.records import Checkpoint

T = TypeVar("T")

# Release 0.2.0 listed parked records by their times alone, and the lease cannot tell the rest.
_ANY_POSITION = 0


def converted(stored: Json) -> Json:
    if "mark" not in stored:
        return stored
    parked_on = [(_ANY_POSITION, time_us) for time_us in stored.get("parked", ())]
    return stored | {"acked_through": stored["mark"], "parked_on": parked_on}


def find_parked(by_record: Mapping[Checkpoint, T], record: Checkpoint) -> T | None:
    """Looks a record up among those that a lease lists, also if it was a converted one."""
    return by_record.get(record) or by_record.get(Checkpoint(_ANY_POSITION, record.time_us))
