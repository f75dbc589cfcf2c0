"""Traces events through a saga's real handlers, with no broker."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..coordinator import Resolve, Saga, Standing
from ..coordinator.core.family import with_children
from ..coordinator.steps.calls import TIMEOUT
from ..coordinator.testing import Happening, SagaFixture, reply
from ..shared.errors import SagalabError, describe
from ..shared.wire.messages import OPERATION_REJECTED, OperationId, step_of

# A workflow that can receive without end has orderings without end.
_ORDERING_LENGTH_MAX = 60
ORDERINGS_MAX = 20_000


class DrillStep(NamedTuple):
    event: str
    verdict: str
    standing: Standing
    sent: list[str]
    facts: dict[str, str]
    note: str

    def as_json(self) -> dict[str, Any]:
        lists = {key: sorted(getattr(self.standing, key)) for key in ("due", "unknown", "disputed")}
        return {
            "event": self.event,
            "verdict": self.verdict,
            "status": self.standing.status,
        } | lists


class HandlerFailed(SagalabError):
    """The saga's own code has raised."""


class Drill:
    """A saga that has been started with its example."""

    def __init__(self, saga: type[Saga], events: Sequence[str] = ()) -> None:
        self.fixture = SagaFixture(saga)
        definitions = [one.definition for one in with_children([saga])]
        operations = [op for definition in definitions for op in definition.operations]
        self._replies = {r.message_type for op in operations for r in op.replies}
        self._replies.add(OPERATION_REJECTED)
        names = [*self._replies, *(n for d in definitions for n in (*d.handlers, *d.deadlines))]
        self._spellings = {name.lower(): name for name in names} | {name: name for name in names}
        first = (
            saga.example[0] if isinstance(saga.example, Sequence) and saga.example else saga.example
        )
        example = getattr(first, "message_type", None)
        self.start = self.play(example or saga.definition.starters[0].message_type)
        self.steps = [self.play(event) for event in events]

    def play(self, event: str) -> DrillStep:
        """A name may end in "@" and a key: the step that a reply answers, or else a child."""
        name, _, key = event.partition("@")
        name = self._spellings.get(name) or self._spellings.get(name.lower(), name)
        fixture = self.fixture
        happening: Happening = name
        if key and (name in self._replies or not fixture.saga.definition.is_workflow):
            happening = reply(name, step=key)
        elif key:
            fixture = self._descendant(key)
        if name.startswith(f"{Resolve.message_type}:"):
            happening = self._resolution(name)
        try:
            fixture.when(happening)
        except SagalabError:
            raise
        except Exception as error:
            raise HandlerFailed(f"the handler of {name} raised {describe(error)}") from error
        for one in self._family().values():
            if one.instance and one.instance.failure:
                error_text = one.instance.failure.error
                raise HandlerFailed(f"after {name}, {one.saga_id} is parked: {error_text}")
        instance, latest = self.fixture.instance, self.fixture.latest
        assert latest, "each event that has a name is handled"
        standing = instance.standing if instance else Standing(status="unstarted")
        decision, sent = latest.decision, [command.type for command in self.fixture.sent]
        shown = f"{name}@{key}" if key else name
        return DrillStep(
            shown, decision.verdict, standing, sent, dict(decision.facts), decision.note
        )

    def _family(self) -> dict[str, SagaFixture[Any]]:
        """The saga under "", and its descendants under their keys, as in "ship/label"."""
        family = [("", self.fixture)]
        for path, fixture in family:  # The list grows as children are found.
            for key in fixture.observed()["children"] if fixture.saga.definition.children else ():
                family.append((f"{path}/{key}".lstrip("/"), fixture.child(key)))
        return dict(family)

    def _descendant(self, path: str) -> SagaFixture[Any]:
        if path not in (family := self._family()):
            children = ", ".join(filter(None, family)) or "none"
            raise SagalabError(f"the saga has no child {path!r}; so far it has {children}")
        return family[path]

    def _resolution(self, name: str) -> Resolve:
        """Parse a name such as `resolve:refund.confirmed`.

        Each gets different evidence, so that none counts as a duplicate.
        """
        step, _, outcome = name.partition(":")[2].rpartition(".")
        evidence = f"an operator's word, event {len(self.fixture.history)}"
        try:
            return Resolve.model_validate({"step": step, "outcome": outcome, "evidence": evidence})
        except ValidationError:
            raise SagalabError(
                f"{name!r} is no resolution: write resolve:STEP.succeeded, .failed or .confirmed"
            ) from None

    def awaited(self) -> Iterator[str]:
        """The events that the saga and its descendants are waiting for."""
        if self.fixture.instance and self.fixture.instance.round > 1:
            return  # An ordering ends with its round.
        family, played = self._family(), [step.event for step in self.steps]
        if TIMEOUT in self.fixture.saga.definition.deadlines and TIMEOUT not in played:
            yield TIMEOUT
        for path, fixture in family.items():
            yield from _answers(fixture, path, is_alone=len(family) == 1)
            if fixture.saga.definition.is_workflow:
                yield from (f"{name}@{path}" if path else name for name in _waits(fixture, path))


def _answers(fixture: SagaFixture[Any], path: str, *, is_alone: bool) -> Iterator[str]:
    """For each action and compensation that has no answer yet, the answers that would close it."""
    definition = fixture.saga.definition
    entries = [entry for entry in fixture.history if entry.item.saga == fixture.saga_id]
    answered = {entry.item.message.operationid for entry in entries if entry.item.message}
    for operation in definition.operations:
        steps = {
            (OperationId.parse(command.operation_id).label, command.undoes): command.operation_id
            for entry in entries
            for command in entry.decision.commands
            if command.type in operation.commands
        }
        keys = {key for key, _ in steps}
        workflow = fixture.workflow
        open_steps = {step.step for step in workflow.calls.steps.values()} if workflow else set()
        for (key, undoes), operation_id in steps.items():
            if operation_id in answered or (workflow and step_of(operation_id) not in open_steps):
                continue
            if f"{key}~2" in keys:
                key += "~1"  # The bare key stands for the latest attempt.
            where = "" if is_alone and len(keys) == 1 else f"@{path}/{key}".replace("@/", "@")
            for answer in [operation.undone] if undoes else [operation.succeeded, operation.failed]:
                yield f"{answer.message_type}{where}"


def _waits(workflow: SagaFixture[Any], path: str) -> Iterator[str]:
    """The messages that it can receive, its deadlines that have a key, and a child's timeout."""
    if (running := workflow.workflow) is None:
        return
    armed = workflow.stored.deadlines()
    if path and TIMEOUT in armed:
        yield TIMEOUT
    if not running.protocol.course.is_stopping:
        for wait in running.inbox.waits.values():
            yield from wait.call.message_types
        yield from filter(workflow.saga.definition.key_of, armed)


def orderings(saga: type[Saga]) -> list[list[DrillStep]]:
    """Every order of one timeout, one outcome for each action, and each due confirmation.

    A workflow also gets each message that it waits for, and each timer and timeout that has a key.
    These are for a person to read. The explorer merges orderings that lead to the same state.
    """
    found: list[list[DrillStep]] = []
    pending: list[list[str]] = [[]]
    for _ in range(ORDERINGS_MAX):
        if not pending:
            return found
        if len(events := pending.pop()) > _ORDERING_LENGTH_MAX:
            break
        drill = Drill(saga, events)
        following = dict.fromkeys(drill.awaited())
        pending += [[*events, event] for event in reversed(following)]
        if not following:
            found.append(drill.steps)
    raise SagalabError(f"{saga.__name__} has too many orderings to list; `explore` checks them")
