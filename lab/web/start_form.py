"""The forms that start sagas: a field for each field of the request, filled from its example."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic.errors import PydanticUserError

from ...coordinator import Saga
from ...coordinator.core.definition import Handler
from ...coordinator.processing.offline import declared_examples, handler_of_example
from ...shared.contracts.purchase import PurchaseRequested
from ...shared.errors import SagalabError, parsed
from ...shared.input_limits import parse_json
from ...shared.values import Json
from ...shared.wire.data import to_data
from ..reading.view import LabView

# It keeps the request's fields apart from the form's own, such as `count`.
_PREFIX = "data."
# The one field of a request that has no schema.
_WHOLE = "*"


class Field(NamedTuple):
    key: str
    # The JSON Schema's types, without null.
    types: list[str]
    # What leaving it empty means: "its default", "null", or "" if it must be filled.
    when_empty: str = ""
    value: str = ""
    choices: Sequence[str] = ()
    description: str = ""

    @property
    def name(self) -> str:
        return f"{_PREFIX}{self.key}"

    @property
    def is_nested(self) -> bool:
        return not self.types or bool({"object", "array"} & {*self.types})

    @property
    def is_text(self) -> bool:
        """Text is typed as it is, and anything else as JSON."""
        return "string" in self.types and not self.is_nested

    def typed(self, value: object) -> str:
        if value is None:
            return ""
        return str(value) if self.is_text else json.dumps(value, ensure_ascii=False)


class StartForm(NamedTuple):
    saga_type: str
    message: str
    fields: list[Field]


def takes_purchases(view: LabView) -> bool:
    """An application's own saga of that name need not start as the shipped one does."""
    starters = view.app.sagas["purchase"].definition.starters
    return "purchase" in view.saga_types and starters[0].model is PurchaseRequested


def start_forms(view: LabView) -> list[StartForm]:
    """One for each starting message whose code the inspector has. Purchases have their own."""
    return [
        StartForm(name, handler.message_type, _fields(saga, handler))
        for name in view.saga_types
        if (saga := view.app.sagas.get(name)) and not (name == "purchase" and takes_purchases(view))
        for handler in saga.definition.starters
    ]


def request_in(saga: type[Saga], message: str, posted: Mapping[str, str]) -> Json:
    """The data of a starting message."""
    starters = {handler.message_type: handler for handler in saga.definition.starters}
    if message not in starters:
        raise SagalabError(f"{saga.definition.type} starts with {' or '.join(starters)}")
    fields = _fields(saga, starters[message])
    texts = {field.key for field in fields if field.is_text}
    data = {
        key: text if key in texts else parsed(f"{key} is not JSON", parse_json, text)
        for name, text in posted.items()
        if (key := name.removeprefix(_PREFIX)) != name
    }
    whole = data.pop(_WHOLE, {})
    if not isinstance(whole, dict):
        raise SagalabError("the request must be a JSON object")
    return {field.key: None for field in fields if field.when_empty == "null"} | whole | data


def _fields(saga: type[Saga], handler: Handler) -> list[Field]:
    examples = [one for one in declared_examples(saga) if handler_of_example(saga, one) is handler]
    example = to_data(examples[0]) if examples else {}
    example.pop(handler.id_key or "", None)
    with suppress(PydanticUserError):
        schema = handler.model.model_json_schema()
        definitions = schema.get("$defs", {})
        (schema,) = _alternatives(schema, definitions)
        return [
            _field(key, schema, definitions, example)
            for key in schema["properties"]
            if key != handler.id_key
        ]
    return [Field(_WHOLE, ["object"], value=json.dumps(example, ensure_ascii=False))]


def _field(key: str, model: Json, definitions: Json, example: Json) -> Field:
    own = model["properties"][key]
    everything = _alternatives(own, definitions)
    alternatives = [one for one in everything if one.get("type") != "null"]
    has_default = key not in model.get("required", ())
    field = Field(
        key,
        types=[one["type"] for one in alternatives if "type" in one],
        when_empty="its default" if has_default else "null" if everything != alternatives else "",
        description=own.get("description", ""),
    )
    choices = [_choices(one) for one in alternatives]
    return field._replace(
        value=field.typed(example.get(key, own.get("default"))),
        choices=[field.typed(one) for some in choices for one in some] if all(choices) else [],
    )


def _choices(schema: Json) -> list[object]:
    return [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])


def _alternatives(schema: Json, definitions: Json) -> list[Json]:
    if "$ref" in schema:
        return [definitions[schema["$ref"].rpartition("/")[2]]]
    branches = schema.get("anyOf") or schema.get("oneOf")
    if not branches:
        return [schema]
    return [one for branch in branches for one in _alternatives(branch, definitions)]
