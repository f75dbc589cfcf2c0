"""Converts what a handler returned into data that can be recorded and sent."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from ...shared.errors import SagalabError, describe
from ...shared.values import Json, as_unicode
from ...shared.wire.compare import difference
from ...shared.wire.data import from_data, parse_nested, to_data
from ...shared.wire.envelope import DATA_BYTES_MAX, Envelope
from ...shared.wire.messages import Nothing, Operation
from ..api.call import Refused
from .replies import envelope_after

_TEXT_LENGTH_KEPT = 1000
# The keys in the record of a result that cannot be sent: the reason, the fields that could be kept,
# and the names of those that could not.
_FLAW, _FIELDS, _LOST = "#flaw", "#fields", "#lost"


@dataclass(slots=True)
class CheckedResult:
    """What `result_data` has made of a result."""

    data: Json


def result_data(operation: Operation[Any, Any], returned: object) -> Json:
    """Raises unless the saga will read the data back as the result that was returned."""
    model = operation.succeeded.model
    if returned is None and model is Nothing:
        return {}
    result = model.model_validate({} if returned is None else returned)
    data = to_data(result)
    if type(result) is not model:
        from_data(model, data)  # The saga reads a subclass's data with the declared class.
    return data


def result_to_record(operation: Operation[Any, Any], returned: object) -> Json:
    """The data to record. The effect has happened, so even an invalid result must be recorded."""
    if isinstance(returned, CheckedResult):
        return returned.data
    try:
        return result_data(operation, returned)
    except Exception as error:  # The model's own validators and serializers can raise anything.
        fields = _surviving_fields(operation.succeeded.model, returned)
        return {_FLAW: shortened(describe(error)), **fields}


def recorded_result(operation: Operation[Any, Any], data: Json) -> BaseModel:
    """The result to give a compensation. A flawed one has only the fields that could be kept."""
    model: type[BaseModel] = operation.succeeded.model
    if _FLAW not in data:
        return from_data(model, data)
    fields: Json = {name: _typed(model, name, stored) for name, stored in data[_FIELDS].items()}
    result = model.model_construct(**fields)
    for name in data.get(_LOST, ()):
        # Its default would pass for what the provider gave, so reading it must fail instead.
        vars(result).pop(name, None)
    return result


def why_unsendable(operation: Operation[Any, Any], data: Json, asked: Envelope) -> str | None:
    """Why this result cannot be sent in the reply to `asked`, or None if it can."""
    if _FLAW in data:
        return str(data[_FLAW])
    if len(to_json(data)) > DATA_BYTES_MAX:
        kind = operation.succeeded.message_type
        try:
            envelope_after(asked, operation.participant, kind, data).encode()
        except SagalabError as error:
            return str(error)
    return None


def sendable_reason(refusal: Refused) -> str:
    reason = as_unicode(str(refusal.reason))
    return shortened(reason) if len(to_json(reason)) > DATA_BYTES_MAX else reason


def shortened(text: str) -> str:
    rest = f"... ({len(text):,} characters in all)" if len(text) > _TEXT_LENGTH_KEPT else ""
    return as_unicode(text[:_TEXT_LENGTH_KEPT]) + rest


def _surviving_fields(model: type[BaseModel], returned: object) -> Json:
    """The record of those fields of a flawed result that can be read back as they were given."""
    fields: Json = {}
    lost = []
    for name, value in dict(returned if isinstance(returned, BaseModel | dict) else {}).items():
        with suppress(Exception):  # As in `result_to_record`.
            ((_, stored),) = parse_nested(to_json({name: value}), allow_inf_nan=True).items()
            if not (difference(value, stored) and difference(value, _typed(model, name, stored))):
                fields[str(name)] = stored
                continue
        lost.append(as_unicode(str(name)))
    return {_FIELDS: fields, _LOST: lost}


def _typed(model: type[BaseModel], name: str, stored: object) -> object:
    """One field's value in its declared type, or as it was stored if it is not valid for that."""
    with suppress(Exception):
        declared: Any = model.model_fields[name].annotation
        return TypeAdapter(declared).validate_json(to_json(stored))
    return stored
