"""Traces events through a saga's real handlers, with no broker."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..coordinator import Resolve, Saga, Standing
from ..coordinator.steps.protocol import TIMEOUT
from ..coordinator.testing import Happening, SagaFixture, reply
from ..shared.errors import SagalabError, describe
from ..shared.wire.messages import OPERATION_REJECTED, split_operation_id

ORDERINGS_MAX = 20_000


class Event(NamedTuple):
    name: str
    # Which step a reply answers; by default the latest that it can.
    step: str | None = None


class Step(NamedTuple):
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

    def __init__(self, saga: type[Saga], events: Sequence[Event] = ()) -> None:
        self.fixture = SagaFixture(saga)
        definition = saga.definition
        replies = (r.message_type for op in definition.operations for r in op.replies)
        names = [*definition.handlers, *definition.deadlines, *replies, OPERATION_REJECTED]
        self._spellings = {name.lower(): name for name in names} | {name: name for name in names}
        first = (
            saga.example[0] if isinstance(saga.example, Sequence) and saga.example else saga.example
        )
        example = getattr(first, "message_type", None)
        self.start = self.play(Event(example or definition.starters[0].message_type))
        self.steps = [self.play(event) for event in events]

    def play(self, event: Event) -> Step:
        name = self._spellings.get(event.name) or self._spellings.get(
            event.name.lower(), event.name
        )
        happening: Happening = reply(name, step=event.step) if event.step else name
        if name.startswith(f"{Resolve.message_type}:"):
            happening = self._resolution(name)
        try:
            self.fixture.when(happening)
        except SagalabError:
            raise
        except Exception as error:
            raise HandlerFailed(f"the handler of {name} raised {describe(error)}") from error
        decision = self.fixture.history[-1].decision
        standing = decision.instance.standing if decision.instance else Standing(status="unstarted")
        sent = [command.type for command in decision.commands]
        return Step(name, decision.verdict, standing, sent, dict(decision.facts), decision.note)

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

    def awaited(self) -> Iterator[list[Event]]:
        """For each action and compensation sent so far, the answers that would close it."""
        operations = self.fixture.saga.definition.operations
        for entry in self.fixture.history:
            for command in entry.decision.commands:
                step = split_operation_id(command.operation_id)[2]
                for op in operations:
                    if command.type in op.commands:
                        answers = [op.undone] if command.undoes else [op.succeeded, op.failed]
                        yield [Event(answer.message_type, step) for answer in answers]


def orderings(saga: type[Saga]) -> list[list[Step]]:
    """Every order of one timeout, one outcome for each action, and each due confirmation."""
    timeout = [[Event(TIMEOUT)]] if TIMEOUT in saga.definition.deadlines else []
    found: list[list[Step]] = []
    pending: list[list[Event]] = [[]]
    for _ in range(ORDERINGS_MAX):
        if not pending:
            return found
        drill = Drill(saga, events := pending.pop())
        open_groups = [g for g in [*timeout, *drill.awaited()] if not set(g) & set(events)]
        following = dict.fromkeys(event for group in open_groups for event in group)
        pending += [[*events, event] for event in reversed(following)]
        if not following:
            found.append(drill.steps)
    raise SagalabError(f"{saga.__name__} has too many orderings to list; `explore` checks them")
