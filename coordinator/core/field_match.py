"""Compares JSON with the model that was read from it, to find values that were lost on the way.

Pydantic ignores a key that it does not know, and fills a missing one with its default. Either is
harmless alone. Together they are what a renamed field looks like, and the value is then wrong.
"""

import dataclasses
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from ...shared.wire.aliases import accepted_names

_NESTED = (dict, list)


class FieldMatch(NamedTuple):
    """Fields are named by their paths, such as `address.city` or `lines[].sku`."""

    unknown: list[str]
    defaulted: list[str]

    @property
    def loss(self) -> str | None:
        """In words, the first unknown field that a default may have replaced."""
        pair = self.unknown and likely_rename(self.unknown, self.defaulted)
        if not pair:
            return None
        return f"the unknown field {pair[0]!r} is dropped while {pair[1]!r} takes its default"


def likely_rename(gone: Iterable[str], new: Iterable[str]) -> tuple[str, str] | None:
    """Two fields of which one may have become the other: side by side, or moved in or out."""
    candidates = list(dict.fromkeys(new))
    for old in dict.fromkeys(gone):
        here = _parent(old)
        for other in sorted(candidates, key=lambda path: _parent(path) != here):
            if here.startswith(_parent(other)) or _parent(other).startswith(here):
                return old, other
    return None


def _parent(path: str) -> str:
    return path[: path.rfind(".") + 1]


def match_fields(model: BaseModel, data: Any) -> FieldMatch:
    match = FieldMatch([], [])
    _walk(model, data, "", match)
    return match


def _walk(value: Any, data: Any, path: str, match: FieldMatch) -> None:
    if isinstance(value, RootModel):
        _walk(value.root, data, path, match)
    elif isinstance(data, list):
        if isinstance(value, list | tuple) and len(value) == len(data):
            _walk_items(value, data, path, match)
    elif not isinstance(data, dict):
        return
    elif isinstance(value, dict):
        if len(value) == len(data):
            _walk_items(value.values(), data.values(), path, match)
    elif layout := _layout(value.__class__):
        prefix = f"{path}." if path else ""
        given = set()
        for key, item in data.items():
            if (name := layout.field_of_key.get(key)) is not None:
                given.add(name)
                if isinstance(item, _NESTED):
                    _walk(getattr(value, name, None), item, prefix + key, match)
            elif not layout.takes_any_key:
                match.unknown.append(prefix + key)
        if not layout.takes_any_key:
            match.defaulted.extend(prefix + name for name in layout.fields if name not in given)


def _walk_items(values: Iterable[Any], data: Iterable[Any], path: str, match: FieldMatch) -> None:
    for value, item in zip(values, data, strict=True):
        if isinstance(item, _NESTED):
            _walk(value, item, f"{path}[]", match)


class _Layout(NamedTuple):
    fields: list[str]
    field_of_key: dict[str, str]
    # The model keeps extra keys, or has a validator that sees them and may use them.
    takes_any_key: bool = False


@cache
def _layout(kind: type) -> _Layout | None:
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        declared = getattr(kind, "__pydantic_fields__", {})
        aliases = {field.alias: name for name, field in declared.items() if field.alias}
        return _Layout(names, {name: name for name in names} | aliases)
    if not issubclass(kind, BaseModel):
        return None
    config, keys = kind.model_config, {}
    for name, computed in kind.model_computed_fields.items():
        keys[computed.alias or name] = name
    for name in kind.model_fields:
        keys |= dict.fromkeys(accepted_names(kind, name), name)
    validators = kind.__pydantic_decorators__.model_validators.values()
    takes_any_key = config.get("extra") == "allow" or any(
        validator.info.mode != "after" for validator in validators
    )
    return _Layout(list(kind.model_fields), keys, takes_any_key)
