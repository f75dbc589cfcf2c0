"""A large state as its last whole JSON followed by patches, so that a record stores only its own.

A patch gives new values to some fields, and to some entries of fields that are tables. The history
keeps each patch in its record's row, and loading a saga applies them.
"""

from pydantic_core import from_json, to_json

from ...shared.values import Json

# JSON cannot contain this character unescaped.
SEPARATOR = "\x1e"


def patched(state: str, fields: Json, entries: dict[str, Json]) -> str:
    return f"{state}{SEPARATOR}{to_json((fields, entries)).decode()}"


def is_patch(stored: str | None) -> bool:
    """Whether a history row has only what its record added to the state of the row before."""
    return stored is not None and stored[:1] in ("", SEPARATOR)


def whole(state: str) -> str:
    """The state as one JSON object."""
    if SEPARATOR not in state:
        return state
    first, *patches = state.split(SEPARATOR)
    merged = from_json(first)
    for fields, tables in map(from_json, patches):
        merged |= fields
        for name, entries in tables.items():
            merged.setdefault(name, {}).update(entries)
    return to_json(merged).decode()
