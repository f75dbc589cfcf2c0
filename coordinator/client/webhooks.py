"""Hands the outcome that a provider's webhook has brought to the participant that made the call."""

from typing import Any

from pydantic import BaseModel

from ...shared.errors import OutcomeUnknown, SagalabError, Unavailable
from ...shared.jetstream.broker import Broker
from ...shared.jetstream.rpc import ask
from ...shared.questions import Question
from ...shared.values import as_unicode
from ...shared.wire.data import to_data
from ...shared.wire.messages import Operation, OperationId, Refused


async def record_outcome(
    broker: Broker,
    operation: Operation[Any, Any],
    idempotency_key: str,
    outcome: BaseModel | Refused | None,
    timeout_s: float,
) -> None:
    if not (isinstance(operation, Operation) and isinstance(idempotency_key, str)):
        raise SagalabError(
            f"give an operation and the key of its call, not {operation!r} and "
            f"{idempotency_key!r:.200}"
        )
    model = operation.succeeded.model
    if not (outcome is None or isinstance(outcome, model | Refused)):
        raise SagalabError(
            f"an outcome of {operation.name} is a {model.__name__} or Refused, "
            f"not {type(outcome).__name__}"
        )
    arguments = {
        "operation": operation.name,
        "key": as_unicode(idempotency_key),
        "result": to_data(outcome) if isinstance(outcome, BaseModel) else {},
        "refusal": as_unicode(str(outcome.reason)) if isinstance(outcome, Refused) else None,
    }
    subject = broker.names.ask_participant(operation.participant)
    try:
        await ask(broker, subject, Question("record", object, arguments), timeout_s=timeout_s)
    except Unavailable as error:
        saga_id = OperationId.parse(idempotency_key.partition(":")[2]).saga_id
        problem = f"the outcome of {operation.name} may or may not be recorded: {error}"
        raise OutcomeUnknown(problem, saga_id, "It is safe to record it again") from None
