"""Users' models as the JSON that is sent and stored. docs/values.md has the rules.

Whatever is written is read back at once and compared with the original, so a value either arrives
as it was written or is refused where it is made. No schema is safe enough to skip that, because
assignment and `model_copy` put values into a model without validating them.
"""

from contextlib import suppress
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, from_json, to_json, to_jsonable_python

from ..values import Json
from . import refusals
from .compare import difference
from .core_schemas import can_hold_sets, needs_round_trip
from .envelope import fingerprint
from .set_order import with_sorted_sets

M = TypeVar("M", bound=BaseModel)

# JSON is parsed only to a certain depth, and envelopes and saga states nest the data further.
_NESTING_RESERVE = 8
# By the error that pydantic gives for a null in its place: an empty collection, as JSON.
_EMPTY = {
    "list_type": list,
    "set_type": list,
    "frozen_set_type": list,
    "tuple_type": list,
    "dict_type": dict,
}


def to_data(model: BaseModel) -> Json:
    """The `data` of a message. Raises `ValueRefused`."""
    try:
        body = _write_data(model)
        data: Json = parse_nested(body)
    except Exception as error:  # A custom serializer can raise anything.
        raise refusals.unwritable(model, error, _try_as_data) from error
    _check_read_back(model, body)
    # A set of ints has the same order in every process. That order is part of the format, since
    # stored fingerprints of messages depend on it.
    ordered = with_sorted_sets(model, except_of_ints=True)
    return data if ordered is model else from_json(_write_data(ordered))


def to_state(model: BaseModel) -> str:
    """A saga's state as it is stored. Raises `ValueRefused`, in the handler that set the value."""
    try:
        body = _write_state(model)
    except Exception as error:
        raise refusals.unwritable(model, error, _try_as_state) from error
    _check_read_back(model, body)
    ordered = with_sorted_sets(model)
    return (body if ordered is model else _write_state(ordered)).decode()


def from_data(model: type[M], data: Json | None) -> M:
    """Read a message's `data`. Raises pydantic's `ValidationError`.

    It is validated as JSON, since a strict model takes a datetime from JSON text but not from a
    Python string.
    """
    body = to_json(data)
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        mended = from_json(body)
        if not sum(_empty_for_null(model, mended, problem) for problem in error.errors()):
            raise
    return model.model_validate_json(to_json(mended))


def _empty_for_null(model: type[BaseModel], data: Any, problem: ErrorDetails) -> bool:
    """Put an empty value where the model refuses a null that means one. Returns whether it has.

    Go writes an empty slice or map as null, and Java and C# do so for text that is not set, such as
    a failure's reason. A null for a number stays an error, since JavaScript writes NaN that way.
    """
    if problem["input"] is not None or not problem["loc"]:
        return False
    *outer, last = problem["loc"]
    field = None if outer else model.model_fields.get(str(last))
    is_optional_text = problem["type"] == "string_type" and field and field.default == ""
    empty = str if is_optional_text else _EMPTY.get(problem["type"])
    for step in outer:
        with suppress(LookupError, TypeError):  # The step may only name a member of a union.
            data = data[step]
    with suppress(LookupError, TypeError):
        if empty and data[last] is None:
            data[last] = empty()
            return True
    return False


def plain_data(value: Any) -> Any:
    """Data for a model that is not at hand, with datetimes and the like in their JSON form.

    What has no faithful JSON form, such as a secret, is left as it is for `to_data` to refuse.
    """
    if isinstance(value, BaseModel):
        return to_data(value)
    if isinstance(value, dict):
        return {str(plain_data(key)): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain_data(item) for item in value]
    if not hasattr(value, "get_secret_value"):
        with suppress(ValueError):
            return to_jsonable_python(value)
    return value


def same_data(model: type[BaseModel], one: Json | None, other: Json) -> bool:
    """Whether two messages have the same data, whatever the order of keys and of sets' members."""
    if one == other:
        return True
    if not can_hold_sets(model) or _without_order(one) != _without_order(other):
        return False
    try:  # Only the model knows which arrays are sets, and which are lists whose order counts.
        return difference(from_data(model, one), from_data(model, other)) is None
    except ValidationError:
        return False


def start_fingerprint(event: BaseModel) -> str:
    """It is taken of the validated event, so spelling out a default makes no difference."""
    return fingerprint_as_is(with_sorted_sets(event))


def parse_nested(body: bytes, *, allow_inf_nan: bool = False) -> Any:
    """Parse JSON, but raise `ValueError` if it is too deep to be nested in a message or a state."""
    opening, closing = b"[" * _NESTING_RESERVE, b"]" * _NESTING_RESERVE
    value = from_json(opening + body + closing, allow_inf_nan=allow_inf_nan)
    for _ in range(_NESTING_RESERVE):
        (value,) = value
    return value


def _write_data(model: BaseModel, include: set[str] | None = None) -> bytes:
    # A value of an unexpected type needs no warning, since reading it back shows any harm.
    return _write(model, include, warnings=False)


def _write_state(model: BaseModel, include: set[str] | None = None) -> bytes:
    return _write(model, include, warnings="error")


def _write(model: BaseModel, include: set[str] | None, warnings: Literal[False, "error"]) -> bytes:
    round_trip = needs_round_trip(type(model))
    return model.__pydantic_serializer__.to_json(
        model, include=include, by_alias=True, round_trip=round_trip, warnings=warnings
    )


def _try_as_data(value: object, include: set[str] | None) -> None:
    parse_nested(_write_data(value, include) if isinstance(value, BaseModel) else to_json(value))


def _try_as_state(value: object, include: set[str] | None) -> None:
    from_json(_write_state(value, include) if isinstance(value, BaseModel) else to_json(value))


def _check_read_back(model: BaseModel, body: bytes) -> None:
    try:
        read = model.__pydantic_validator__.validate_json(body)
    except Exception as error:  # A custom validator can raise anything.
        if isinstance(error, ValidationError) and error.errors()[0]["type"] == "json_invalid":
            raise refusals.unwritable(model, error, _try_as_state) from None
        # pydantic's own message is left out of the traceback, since it quotes the values.
        raise refusals.unreadable(model, error) from None
    if found := difference(model, read):
        raise refusals.changed(model, found)


def fingerprint_as_is(event: BaseModel) -> str:
    return fingerprint(event.model_dump(mode="json", exclude_defaults=True))


def _without_order(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_order(data[key]) for key in sorted(data)}
    return sorted(map(_without_order, data), key=to_json) if isinstance(data, list) else data
