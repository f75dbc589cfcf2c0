"""Traces events through a saga's real handlers, with no broker."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..coordinator import Resolve, Saga, Standing
from ..coordinator.core.family import with_children
from ..coordinator.steps.progress import Outcome, Undo
from ..coordinator.steps.protocol import TIMEOUT
from ..coordinator.testing import Happening, SagaFixture, reply
from ..shared.errors import SagalabError, describe
from ..shared.wire.messages import OPERATION_REJECTED, split_operation_id

# A workflow that can receive without end has orderings without end.
_ORDERING_LENGTH_MAX = 60
ORDERINGS_MAX = 20_000


class DrillEvent(NamedTuple):
    name: str
    # Which step a reply answers; by default the latest that it can.
    step: str | None = None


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

    def __init__(self, saga: type[Saga], events: Sequence[DrillEvent] = ()) -> None:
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
        self.start = self.play(DrillEvent(example or saga.definition.starters[0].message_type))
        self.steps = [self.play(event) for event in events]

    def play(self, event: DrillEvent) -> DrillStep:
        """A name may end in "@" and a key: the step that a reply answers, or else a child."""
        name, _, typed_key = event.name.partition("@")
        name = self._spellings.get(name) or self._spellings.get(name.lower(), name)
        key, fixture = typed_key or event.step, self.fixture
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
        shown = f"{name}@{typed_key}" if typed_key else name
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

    def awaited(self) -> Iterator[list[DrillEvent]]:
        """For each action and compensation sent so far, the answers that would close it."""
        operations = self.fixture.saga.definition.operations
        for entry in self.fixture.history:
            for command in entry.decision.commands:
                step = split_operation_id(command.operation_id)[2]
                for op in operations:
                    if command.type in op.commands:
                        answers = [op.undone] if command.undoes else [op.succeeded, op.failed]
                        yield [DrillEvent(answer.message_type, step) for answer in answers]

    def awaited_by_workflows(self) -> Iterator[DrillEvent]:
        """The outcomes, confirmations, messages and timers that the workflows are waiting for."""
        family = self._family()
        for path, fixture in family.items():
            if not (fixture.instance and fixture.instance.state):
                continue
            state, suffix = fixture.state, f"@{path}" if path else ""
            names = [call.name for call in state.calls.values()]
            for key, progress in state.steps.items():
                if progress.is_saga:
                    continue
                operation = state._saga_plan.steps[key].operation
                answers = [operation.undone] if progress.undo is Undo.DUE else []
                if progress.outcome is Outcome.UNKNOWN:
                    answers = [operation.succeeded, operation.failed]
                is_plain = len(family) == 1 and names.count(operation.name) == 1
                where = "" if is_plain else f"@{path}/{key}".replace("@/", "@")
                yield from (DrillEvent(f"{answer.message_type}{where}") for answer in answers)
            for key in () if state.cancelling else state.waits:
                for message_type in state.calls[key].message_types:
                    yield DrillEvent(f"{message_type}{suffix}")
            for name in fixture.instance.deadlines:
                is_timeout = path and name == TIMEOUT
                if is_timeout or (fixture.saga.definition.key_of(name) and not state.cancelling):
                    yield DrillEvent(f"{name}{suffix}")


def orderings(saga: type[Saga]) -> list[list[DrillStep]]:
    """Every order of one timeout, one outcome for each action, and each due confirmation.

    A workflow also gets each message that it waits for, and each timer and timeout that has a key.
    """
    timeout = [[DrillEvent(TIMEOUT)]] if TIMEOUT in saga.definition.deadlines else []
    found: list[list[DrillStep]] = []
    pending: list[list[DrillEvent]] = [[]]
    for _ in range(ORDERINGS_MAX):
        if not pending:
            return found
        if len(events := pending.pop()) > _ORDERING_LENGTH_MAX:
            break
        drill = Drill(saga, events)
        is_workflow = saga.definition.is_workflow
        groups = timeout if is_workflow else [*timeout, *drill.awaited()]
        open_groups = [group for group in groups if not set(group) & set(events)]
        open_groups += [list(drill.awaited_by_workflows())] if is_workflow else []
        following = dict.fromkeys(event for group in open_groups for event in group)
        pending += [[*events, event] for event in reversed(following)]
        if not following:
            found.append(drill.steps)
    raise SagalabError(f"{saga.__name__} has too many orderings to list; `explore` checks them")
