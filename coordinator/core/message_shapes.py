"""The shape of a message model: which JSON it accepts, in a form that can be stored and compared.

A shape keeps only the parts of the JSON Schema that do not vary between releases of pydantic.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from ...shared.values import Json

_LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class FieldShape(BaseModel):
    required: bool = False
    # JSON types, such as "integer" and "string:date-time", and single values, such as '="red"'.
    accepts: list[str] = []
    limits: dict[str, float] = {}


# By path, such as `address.city`. The items of the list or mapping `lines` are `lines[]`, and a
# mapping's keys are `lines[key]`. What the text of a `Json[...]` field holds is `lines[json]`.
Shape = dict[str, FieldShape]


class _AnyWhereUnknown(GenerateJsonSchema):
    """A message may have a field of a custom type, for which there is no JSON Schema."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}


@cache
def shape_of(model: type[BaseModel]) -> Shape:
    """The result is shared between callers."""
    schema = model.model_json_schema(schema_generator=_AnyWhereUnknown)
    shape: Shape = {}

    def add(node: Json, path: str, within: tuple[str, ...]) -> None:
        field = shape.setdefault(path, FieldShape())
        if reference := node.get("$ref"):
            if reference not in within:  # A model may contain itself.
                add(schema["$defs"][reference.rpartition("/")[2]], path, (*within, reference))
            return
        if choices := node.get("anyOf") or node.get("oneOf"):
            for choice in choices:
                add(choice, path, within)
            return
        field.accepts = sorted({*field.accepts, *_accepted(node)})
        field.limits |= {key: node[key] for key in (*_LOWER_LIMITS, *_UPPER_LIMITS) if key in node}
        for name, child in node.get("properties", {}).items():
            child_path = f"{path}.{name}" if path else name
            add(child, child_path, within)
            shape[child_path].required = name in node.get("required", ())
        if node.get("type") == "array":
            for item in node.get("prefixItems") or [node.get("items", {})]:
                add(item, f"{path}[]", within)
        elif node.get("type") == "object" and "properties" not in node:
            values = node.get("additionalProperties")
            add(values if isinstance(values, dict) else {}, f"{path}[]", within)
            add({"type": "string"} | node.get("propertyNames", {}), f"{path}[key]", within)
        elif "contentSchema" in node:
            add(node["contentSchema"], f"{path}[json]", within)

    add(schema, "", ())
    del shape[""]
    return shape


def _accepted(node: Json) -> list[str]:
    if values := [node["const"]] if "const" in node else node.get("enum"):
        return [f"={json.dumps(value)}" for value in values]
    kind = node.get("type", "any")
    return [f"{kind}:{node['format']}" if "format" in node else kind]


def breaking_changes(old: Shape, new: Shape) -> Iterator[str]:
    """Each reason why the new model could refuse, or misread, a message of the old shape."""
    gone = [path for path in old if path not in new and _is_field_of(path, new)]
    added = [path for path in new if path not in old and _is_field_of(path, old)]
    if pair := likely_rename(gone, added):
        yield f"the field {pair[0]!r} is gone and {pair[1]!r} is new, so a value would be lost"
    for path in added:
        if new[path].required:
            yield f"the new field {path!r} has no default"
    for path, was in old.items():
        if (now := new.get(path)) is None:
            continue
        if now.required and not was.required:
            yield f"the field {path!r} has lost its default"
        if refused := [kind for kind in was.accepts if not _takes(now.accepts, kind)]:
            yield f"the field {path!r} no longer takes {refused[0].removeprefix('=')}"
        for key, limit in now.limits.items():
            before = was.limits.get(key)
            if before is None or (limit > before if key in _LOWER_LIMITS else limit < before):
                yield f"the field {path!r} has a stricter {key}"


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


def _is_field_of(path: str, other: Shape) -> bool:
    """Whether this is a named field of an object that the other shape has too."""
    parent = path.rpartition(".")[0]
    if path.endswith("]"):
        return False
    return not parent or (
        parent in other and not {"object", "any"}.isdisjoint(other[parent].accepts)
    )


def _takes(accepts: list[str], kind: str) -> bool:
    is_value = kind.startswith("=")
    general = _JSON_TYPES.get(type(json.loads(kind[1:]))) if is_value else kind.partition(":")[0]
    wider = {kind, general, "any", "number" if general == "integer" else "any"}
    return not wider.isdisjoint(accepts)
