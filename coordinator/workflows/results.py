"""What a workflow's `run` returns. It outlives the code, so it is read as a message is.

A result is stored with its saga, and sent to the parent, as {"value": ...}. It is never rewritten.
Each reader puts it through the upgrades that the workflow declares.
"""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError, create_model

from ...shared.errors import SagalabError, explain
from ...shared.values import Json
from ..core.definition import Definition, Handler, MessageUpgrade, ResultUpgrade, declared
from ..core.reading import Reading, read_message

_NAME = "the result of `run`"


def result_model(name: str, returns: Any) -> type[BaseModel]:
    return create_model(f"{name}Result", value=(returns, ...))


def result_handler(workflow: type, model: type[BaseModel]) -> Handler:
    upgrades = (
        MessageUpgrade(
            item.from_version,
            item.method,
            _NAME,
            result_model(f"{workflow.__name__}V{item.from_version}", item.was),
            _on_value(getattr(workflow, item.method)),
        )
        for item in sorted(declared(workflow, ResultUpgrade), key=lambda item: item.from_version)
    )
    return Handler(_NAME, model, "run", is_reply=True, upgrades=tuple(upgrades))


def _on_value(upgrade: Callable[[Any], Any]) -> Callable[[Json], Json]:
    return lambda data: {"value": upgrade(data["value"])}


def read_result(definition: Definition, saga_id: str, returned: Json) -> Reading:
    """Raises `SagalabError` sooner than give a default in place of a field that was renamed."""
    assert definition.result, "only a workflow has a result"
    try:
        reading = read_message(definition.result, returned)
    except ValidationError as error:
        problem = explain(error)
    else:
        if not reading.match.loss:
            return reading
        problem = reading.match.loss
    raise SagalabError(
        f"{definition.type} {saga_id} has a result that is not of the type that `run` returns in "
        f"this code: {problem}"
    )
