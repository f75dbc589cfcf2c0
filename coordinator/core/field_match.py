"""Compares JSON with the model that was read from it, to find values that were lost on the way.

Pydantic ignores a key that it does not know, and fills a missing one with its default. Either is
harmless alone. Together they are what a renamed field looks like, and the value is then wrong.
"""

import dataclasses
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from ...shared.wire.aliases import accepted_names
from .message_shapes import likely_rename, shape_of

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


def match_fields(model: BaseModel, data: Any) -> FieldMatch:
    match = FieldMatch([], [])
    _walk(type(model), model, data, "", match)
    return match


def _walk(root: type[BaseModel], value: Any, data: Any, path: str, match: FieldMatch) -> None:
    if isinstance(value, RootModel):
        _walk(root, value.root, data, path, match)
    elif isinstance(data, list):
        if isinstance(value, list | tuple) and len(value) == len(data):
            _walk_items(root, value, data, path, match)
    elif not isinstance(data, dict):
        return
    elif layout := _keys_at(root, path) if isinstance(value, dict) else _layout(value.__class__):
        prefix = f"{path}." if path else ""
        given = set()
        for key, item in data.items():
            if (name := layout.field_of_key.get(key)) is not None:
                given.add(name)
                if isinstance(item, _NESTED):
                    _walk(root, _field(value, name), item, prefix + key, match)
            elif not (layout.takes_any_key or (isinstance(value, dict) and key in value)):
                match.unknown.append(prefix + key)
        if not layout.takes_any_key:
            match.defaulted.extend(prefix + name for name in layout.fields if name not in given)
    elif isinstance(value, dict) and len(value) == len(data):
        _walk_items(root, value.values(), data.values(), path, match)


def _walk_items(
    root: type[BaseModel], values: Iterable[Any], data: Iterable[Any], path: str, match: FieldMatch
) -> None:
    for value, item in zip(values, data, strict=True):
        if isinstance(item, _NESTED):
            _walk(root, value, item, f"{path}[]", match)


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


class _Layout(NamedTuple):
    fields: list[str]
    field_of_key: dict[str, str]
    # The model keeps extra keys, or has a validator that sees them and may use them.
    takes_any_key: bool = False


@lru_cache(maxsize=1024)
def _keys_at(root: type[BaseModel], path: str) -> _Layout | None:
    """For a TypedDict, whose value does not tell its class. None for any other mapping."""
    shape = shape_of(root)
    inside = (one for one in shape if one.rpartition(".")[0] == path and not one.endswith("]"))
    own = {one.rpartition(".")[2]: shape[one] for one in inside}
    if not own or f"{path}[key]" in shape:
        return None
    return _Layout([key for key in own if not own[key].required], {key: key for key in own})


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
