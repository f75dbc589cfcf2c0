"""Converts a lease that release 0.1.0 or 0.2.0 stored. Its next holder writes the new form."""

from ...shared.values import Json
from ..storage.marks import UNJOURNALLED, Mark


def converted(stored: Json) -> Json:
    """Its `mark` was the record up to which the holder's commands were acknowledged."""
    if "generation" not in stored or not stored["generation"]["version"]:
        return stored
    return stored | {
        "setup": stored["generation"],
        "decided": Mark(UNJOURNALLED, stored["mark"][1]),
        "unjournalled_store": stored["store"],
    }
