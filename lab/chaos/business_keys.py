"""Gives sagas that start from one example business keys of their own.

If a key is made of the request, copies of one example all claim the same key. All but one are then
refused, and the faults meet almost nothing.
"""

from contextlib import suppress

from pydantic import ValidationError

from ...coordinator import Saga
from ...coordinator.core.family import with_children
from ...coordinator.testing import SagaFixture
from ...coordinator.workflows.business_keys import CLAIM
from ...shared import Message, SagalabError
from ...shared.values import Json
from ...shared.wire.data import from_data, to_data

# An endless workflow may never wait.
_ANSWERS_MAX = 50


def fields_in_keys(saga: type[Saga], example: Message) -> list[str]:
    """The text and numbers of the example on which its workflow's keys, or a child's, depend."""
    if not (saga.definition.is_workflow and (keys := _claimed(saga, example))):
        return []

    def gives_other_keys(name: str) -> bool:
        others = _claimed(saga, numbered(example, [name], 1))
        return others != keys and len(others) == len(keys)  # Otherwise it took another branch.

    scalars = (name for name, value in to_data(example).items() if type(value) in (str, int))
    return list(filter(gives_other_keys, scalars))


def numbered(example: Message, fields: list[str], number: int) -> Message:
    """A copy with other values in those of the fields that take them."""
    for name in fields:
        data = to_data(example)
        data[name] += number if isinstance(data[name], int) else f"-{number}"
        with suppress(ValidationError):
            example = from_data(type(example), data)
    return example


def _claimed(saga: type[Saga], example: Message) -> list[Json]:
    """The keys that are claimed while steps succeed, up to the first wait."""
    successes = {
        (operation.participant, operation.name): operation.succeeded
        for member in with_children([saga])
        for operation in member.definition.operations
    }
    fixture = SagaFixture(saga).when(example)
    unanswered = fixture.sent
    with suppress(SagalabError):  # An operation need not have an example of its result.
        for _ in range(_ANSWERS_MAX):
            if unanswered:
                command = unanswered.pop()
                if success := successes.get((command.participant, command.type)):
                    unanswered += fixture.when(success).sent
    return [
        command.data
        for entry in fixture.history
        for command in entry.decision.commands
        if command.type == CLAIM.name
    ]
