"""Compares a value with what was read back from its JSON, and finds where they differ.

`==` is not enough. It does not say where two values differ, a class can redefine it, it takes
`Decimal("1.5")` for `1.5`, and it tells a tuple from a list although nothing is lost between them.
"""

import dataclasses
import io
import pickle
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Set
from datetime import datetime, time
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel

# Stands for a field, key or member that one of the two values does not have.
MISSING: Any = object()

_SCALARS = frozenset({str, int, float, bool, bytes})


class Key(NamedTuple):
    """A step in a path that is a dict's key or a list's index, and not the name of a field."""

    key: object


Path = tuple[str | Key, ...]


class Difference(NamedTuple):
    path: Path
    written: object
    read: object
    # Whether `written` is a dict's key or a set's member, of which nothing equal was read.
    is_key: bool = False

    def under(self, step: str | Key) -> "Difference":
        return self._replace(path=(step, *self.path))


@lru_cache(maxsize=1024)
def field_names(kind: type) -> tuple[str, ...] | None:
    """The fields of a model or a dataclass. None for any other class."""
    if issubclass(kind, BaseModel):
        return tuple(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return None


def parts(value: object) -> Iterable[tuple[str | Key, object]]:
    """The values directly inside this one, each with the step that leads to it."""
    kind: type = type(value)
    if (names := field_names(kind)) is not None:
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return [*((name, getattr(value, name, MISSING)) for name in names), *extra.items()]
    if isinstance(value, Mapping):
        return ((Key(key), item) for key, item in value.items())
    if isinstance(value, list | tuple | deque):
        return ((Key(index), item) for index, item in enumerate(value))
    return ()


def difference(written: Any, read: Any) -> Difference | None:
    """The first place at which `read` is not what was `written`, or None if nothing is lost."""
    kind: type = type(written)
    if kind in _SCALARS and kind is type(read) and written == read:
        return None
    if (names := field_names(kind)) is not None:
        if kind is type(read) or _generic_origin(kind) is _generic_origin(type(read)):
            return _in_fields(written, read, names)
    elif isinstance(written, dict | Mapping):
        if isinstance(read, dict | Mapping):
            return _in_mapping(written, read)
    elif isinstance(written, list | tuple | deque):
        is_alike = kind is type(read) or (kind in (list, tuple) and isinstance(read, list | tuple))
        if is_alike and len(written) == len(read):
            return _in_sequence(written, read)
    elif isinstance(written, Set):
        if isinstance(read, Set):
            return _in_keys(written, read)
    elif _is_same_value(written, read):
        return None
    return Difference((), written, read)


def _generic_origin(kind: type) -> type:
    """`Box[int]` and `Box` are the same model."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def _in_fields(written: object, read: object, names: tuple[str, ...]) -> Difference | None:
    for name in names:
        one, other = getattr(written, name, MISSING), getattr(read, name, MISSING)
        if one is not other and (found := difference(one, other)):
            return found.under(name)
    if isinstance(written, BaseModel) and isinstance(read, BaseModel):
        extra = written.__pydantic_extra__
        if extra is not None:
            return _in_mapping(extra, read.__pydantic_extra__ or {})
    return None


def _in_mapping(written: Mapping[Any, Any], read: Mapping[Any, Any]) -> Difference | None:
    for key, one in written.items():
        if key not in read:
            return Difference((), key, MISSING, is_key=True)
        if one is not (other := read[key]) and (found := difference(one, other)):
            return found.under(Key(key))
    if len(written) == len(read) and set(map(type, written)) == set(map(type, read)) <= {str}:
        return None
    return _in_keys(written, read)


def _in_sequence(written: Iterable[Any], read: Iterable[Any]) -> Difference | None:
    for index, (one, other) in enumerate(zip(written, read, strict=True)):
        if one is not other and (found := difference(one, other)):
            return found.under(Key(index))
    return None


def _in_keys(written: Collection[Any], read: Collection[Any]) -> Difference | None:
    counterparts = {key: key for key in read}
    for key in written:
        if key not in counterparts or difference(key, counterparts[key]):
            return Difference((), key, MISSING, is_key=True)
    return None if len(written) == len(read) else Difference((), written, read)


def _is_same_value(written: Any, read: Any) -> bool:
    kind, read_kind = type(written), type(read)
    # An int may come back as a float or a Decimal, and a StrEnum's member as its text.
    if not (kind is int or issubclass(kind, read_kind) or issubclass(read_kind, kind)):
        return False
    if isinstance(written, datetime | time) and isinstance(read, datetime | time):
        # In the hour when clocks go back, `==` is false for any two times in different zones.
        local_times = written.replace(tzinfo=None), read.replace(tzinfo=None)
        return local_times[0] == local_times[1] and written.utcoffset() == read.utcoffset()
    try:
        if written == read:
            return True
    except (ValueError, ArithmeticError):
        pass  # Arrays and signalling NaNs refuse to be compared.
    # NaN, and instances of a class without `==`, are the same if their contents are.
    contents = _contents(written) if kind is read_kind else None
    return contents is not None and contents == _contents(read)


def _contents(value: object) -> bytes | None:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.fast = True  # Otherwise the bytes depend on which parts are the same object.
    try:
        pickler.dump(value)
    except (pickle.PickleError, TypeError, AttributeError, ValueError):
        return None
    return buffer.getvalue()
