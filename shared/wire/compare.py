"""Compares a value with what was read back from its JSON, and finds where they differ.

`==` is not enough. It does not say where two values differ, a class can redefine it, it takes
`Decimal("1.5")` for `1.5`, and it tells a tuple from a list although nothing is lost between them.
"""

import dataclasses
import io
import pickle
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from datetime import datetime, time
from functools import lru_cache, partial
from typing import Any, NamedTuple

from pydantic import BaseModel

# Stands for a field, key or member that one of the two values does not have.
MISSING: Any = object()

_SCALARS = frozenset({str, int, float, bool, bytes})


class Subscript(NamedTuple):
    """A step in a path that is a dict's key or a list's index, and not the name of a field."""

    key: object


Path = tuple[str | Subscript, ...]


class ValueDifference(NamedTuple):
    path: Path
    written: object
    read: object
    # Whether `written` is a dict's key or a set's member, of which nothing equal was read.
    is_key: bool = False

    def under(self, step: str | Subscript) -> "ValueDifference":
        return self._replace(path=(step, *self.path))


@lru_cache(maxsize=1024)
def field_names(kind: type) -> tuple[str, ...] | None:
    """The fields of a model or a dataclass. None for any other class."""
    if issubclass(kind, BaseModel):
        return tuple(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return None


def parts(value: object) -> Iterable[tuple[str | Subscript, object]]:
    """The values directly inside this one, each with the step that leads to it."""
    kind: type = type(value)
    if (names := field_names(kind)) is not None:
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return [*((name, getattr(value, name, MISSING)) for name in names), *extra.items()]
    if isinstance(value, Mapping):
        return ((Subscript(key), item) for key, item in value.items())
    if isinstance(value, list | tuple | deque):
        return ((Subscript(index), item) for index, item in enumerate(value))
    return ()


def difference(written: Any, read: Any) -> ValueDifference | None:
    """The first place at which `read` is not what was `written`, or None if nothing is lost."""
    kind: type = type(written)
    if kind in _SCALARS and kind is type(read) and written == read:
        return None
    read_kind: type = type(read)
    return _comparison(kind, read_kind)(written, read)


@lru_cache(maxsize=4096)
def _comparison(kind: type, read_kind: type) -> Callable[[Any, Any], ValueDifference | None]:
    """How to compare instances of two classes. It is decided once, as it runs for every value."""
    if (names := field_names(kind)) is not None:
        if _generic_origin(kind) is _generic_origin(read_kind):
            has_extra = getattr(kind, "model_config", {}).get("extra") == "allow"
            return partial(_in_fields, names, has_extra)
    elif issubclass(kind, Mapping):
        if issubclass(read_kind, Mapping):
            return _in_mapping
    elif issubclass(kind, list | tuple | deque):
        if kind is read_kind or (kind in (list, tuple) and issubclass(read_kind, list | tuple)):
            return _in_sequence
    elif issubclass(kind, Set):
        if issubclass(read_kind, Set):
            return _in_keys
    # An int may come back as a float or a Decimal, and a StrEnum's member as its text.
    elif kind is int or issubclass(kind, read_kind) or issubclass(read_kind, kind):
        return _in_value
    return partial(ValueDifference, ())


def _generic_origin(kind: type) -> type:
    """`Box[int]` and `Box` are the same model."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def _in_fields(
    names: tuple[str, ...], has_extra: bool, written: Any, read: Any
) -> ValueDifference | None:
    for name in names:
        one, other = getattr(written, name, MISSING), getattr(read, name, MISSING)
        if one is not other and (found := difference(one, other)):
            return found.under(name)
    return _in_mapping(written.model_extra or {}, read.model_extra or {}) if has_extra else None


def _in_mapping(written: Mapping[Any, Any], read: Mapping[Any, Any]) -> ValueDifference | None:
    has_only_text_keys = True
    for key, one in written.items():
        if key not in read:
            return ValueDifference((), key, MISSING, is_key=True)
        if one is not (other := read[key]) and (found := difference(one, other)):
            return found.under(Subscript(key))
        has_only_text_keys &= type(key) is str
    return None if has_only_text_keys and len(written) == len(read) else _in_keys(written, read)


def _in_sequence(written: Collection[Any], read: Collection[Any]) -> ValueDifference | None:
    if len(written) != len(read):
        return ValueDifference((), written, read)
    for index, (one, other) in enumerate(zip(written, read, strict=True)):
        if one is not other and (found := difference(one, other)):
            return found.under(Subscript(index))
    return None


def _in_keys(written: Collection[Any], read: Collection[Any]) -> ValueDifference | None:
    counterparts = {key: key for key in read}
    for key in written:
        if key not in counterparts or difference(key, counterparts[key]):
            return ValueDifference((), key, MISSING, is_key=True)
    return None if len(written) == len(read) else ValueDifference((), written, read)


def _in_value(written: object, read: object) -> ValueDifference | None:
    return None if _is_same_value(written, read) else ValueDifference((), written, read)


def _is_same_value(written: Any, read: Any) -> bool:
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
    contents = _contents(written) if type(written) is type(read) else None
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
