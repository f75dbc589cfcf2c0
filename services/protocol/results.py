"""Converts what a handler returned into data that can be recorded and sent."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from ...shared.errors import SagalabError, describe
from ...shared.values import Json
from ...shared.wire.envelope import MESSAGE_BYTES_MAX, Envelope, new_message_id
from ...shared.wire.messages import Operation
from ..api.call import Refused

# Data of this size fits in a message, whatever the other attributes are.
_DATA_BYTES_SAFE = MESSAGE_BYTES_MAX - 4096
_TEXT_LENGTH_KEPT = 1000
# The keys of a recorded result that is not valid: why not, and the fields that it did have.
_FLAW, _FIELDS = "#flaw", "#fields"
# JSON is parsed only to a certain depth, and envelopes and saga states nest a result further.
_NESTING_RESERVE = 8


def result_data(operation: Operation[Any, Any], returned: object) -> Json:
    """Raises unless the saga will be able to read the data back as the operation's result."""
    model = operation.succeeded.model
    result = model.model_validate({} if returned is None else returned)
    data: Json = result.model_dump(mode="json", by_alias=True)
    model.model_validate(_read_back(data))
    return data


def result_to_record(operation: Operation[Any, Any], returned: object) -> Json:
    """The data to record. The effect has happened, so even an invalid result must be recorded."""
    try:
        return result_data(operation, returned)
    except Exception as error:  # The model's own validators and serializers can raise anything.
        return {_FLAW: shortened(describe(error)), _FIELDS: _storable_fields(returned)}


def recorded_result(operation: Operation[Any, Any], data: Json) -> BaseModel:
    """The result to give a compensation. An invalid one has only the fields that the call gave."""
    model: type[BaseModel] = operation.succeeded.model
    return model.model_construct(**data[_FIELDS]) if _FLAW in data else model.model_validate(data)


def why_unsendable(operation: Operation[Any, Any], data: Json, asked: Envelope) -> str | None:
    """Why this result cannot be sent in the reply to `asked`, or None if it can."""
    if _FLAW in data:
        return str(data[_FLAW])
    if len(to_json(data)) > _DATA_BYTES_SAFE:
        answer = Envelope(
            id=new_message_id(),
            source=operation.participant,
            type=operation.succeeded.message_type,
            subject=asked.subject,
            data=data,
            operationid=asked.operationid,
            causationid=asked.id,
            traceparent=asked.traceparent,
            tracestate=asked.tracestate,
        )
        try:
            answer.encode()
        except SagalabError as error:
            return str(error)
    return None


def sendable_reason(refusal: Refused) -> str:
    reason = _as_unicode(str(refusal.reason))
    return shortened(reason) if len(to_json(reason)) > _DATA_BYTES_SAFE else reason


def shortened(text: str) -> str:
    rest = f"... ({len(text):,} characters in all)" if len(text) > _TEXT_LENGTH_KEPT else ""
    return _as_unicode(text[:_TEXT_LENGTH_KEPT]) + rest


def _as_unicode(text: str) -> str:
    """A lone surrogate cannot be written as UTF-8, so it is spelled out."""
    return text.encode(errors="backslashreplace").decode()


def _read_back(value: object) -> Any:
    nested = from_json(b"[" * _NESTING_RESERVE + to_json(value) + b"]" * _NESTING_RESERVE)
    for _ in range(_NESTING_RESERVE):
        (nested,) = nested
    return nested


def _storable_fields(returned: object) -> Json:
    fields: Json = {}
    for name, value in dict(returned if isinstance(returned, BaseModel | dict) else {}).items():
        with suppress(ValueError):
            fields |= _read_back({name: value})
    return fields
