"""Words the refusal of a value that JSON would change: which field, why, and the remedy.

No message repeats a field's value, since it may be a secret.
"""

import math
import reprlib
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from ..errors import SagalabError, describe, explain
from .compare import MISSING, Path, Subscript, ValueDifference, parts

# A value can contain itself, so the search for the field at fault has to stop somewhere.
_PATH_LENGTH_MAX = 8
_NOT_FINITE = "it is NaN or infinite, which JSON cannot hold; use None, or a finite number"

# Raises unless the value, or with `include` those of its fields, can be written as JSON.
Writer = Callable[[Any, set[str] | None], object]


class ValueRefused(SagalabError):
    """A value that would not arrive as it was written. docs/values.md has the rules."""

    def __init__(self, model: BaseModel, path: Path, why: str) -> None:
        steps = (f"[{reprlib.repr(s.key)}]" if isinstance(s, Subscript) else f".{s}" for s in path)
        problem = f"{type(model).__name__}{''.join(steps)} would not arrive as written: {why}"
        super().__init__(problem.encode(errors="backslashreplace").decode())


def unwritable(model: BaseModel, error: Exception, write: Writer) -> ValueRefused:
    """pydantic's errors in writing name no field, so this writes each part until one fails."""

    def fails(owner: object, step: str | Subscript, part: object) -> bool:
        try:
            if isinstance(owner, BaseModel) and isinstance(step, str):
                write(owner, {step})
            else:
                write(part, None)
        except Exception:  # A custom serializer can raise anything.
            return True
        return False

    path: Path = ()
    value: object = model
    while len(path) < _PATH_LENGTH_MAX and (
        found := next((part for part in parts(value) if fails(value, *part)), None)
    ):
        path, value = (*path, found[0]), found[1]
    why = _known_cause(value)
    if isinstance(value, bytes | bytearray) and "utf" in str(error).lower():
        why = 'it is not UTF-8; set `ser_json_bytes` and `val_json_bytes` to "base64" in its model'
    cause = " ".join(describe(error).split())
    return ValueRefused(model, path, why or f"it cannot be written as JSON ({cause:.300})")


def unreadable(model: BaseModel, error: Exception) -> ValueRefused:
    if not isinstance(error, ValidationError):
        return ValueRefused(model, (), f"reading its JSON back raises {describe(error)}")
    # pydantic reports what it read, such as the null that a NaN became, so look at the original.
    first = error.errors()[0]
    path: Path = ()
    value: object = model
    for step in first["loc"]:
        inner = dict(parts(value))
        if found := [
            known for known in (_field_read_as(step, value), Subscript(step)) if known in inner
        ]:
            path, value = (*path, found[0]), inner[found[0]]
    if why := _known_cause(value):
        return ValueRefused(model, path, why)
    why = f"its JSON cannot be read back ({explain(error):.300})"
    if first["type"] == "missing":
        why += "; a field must not be excluded, and must be written and read under the same alias"
    return ValueRefused(model, path, why)


def changed(model: BaseModel, found: ValueDifference) -> ValueRefused:
    was, becomes = type(found.written).__name__, type(found.read).__name__
    if found.is_key:
        why = f"a key or member of type {was} comes back as something else; declare its exact type"
    elif known := _known_cause(found.written):
        why = known
    elif found.written is MISSING:
        why = "it has no value"
    elif was == becomes or found.read is None or found.read is MISSING:
        why = "it comes back as another value; check its alias, `exclude`, serializer and validator"
    else:
        why = (
            f"it is written as {was} and comes back as {becomes}; declare its exact type, "
            "or give its union a discriminator"
        )
    return ValueRefused(model, found.path, why)


def _field_read_as(key: str | int, owner: object) -> str:
    """The name of the field that has this validation alias, or else the key itself."""
    fields = getattr(type(owner), "__pydantic_fields__", {})
    return str(next((name for name, f in fields.items() if f.validation_alias == key), key))


def _known_cause(value: object) -> str | None:
    if isinstance(value, float) and not math.isfinite(value):
        return _NOT_FINITE
    if hasattr(value, "get_secret_value"):
        return (
            "a secret is written as asterisks; send a reference to it, "
            "or a plain string if it may be stored in clear"
        )
    return None
