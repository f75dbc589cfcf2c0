"""Given, when, then for sagas: the coordinator's own code, with virtual time and no broker.

    SagaFixture(Purchase).given(PurchaseRequested(), wait("2s")).when(CHARGE.succeeded).then(
        verdict="late", status="cancelling", sent=["refund"]
    )

docs/testing.md is the guide.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Self, TypeVar, cast

from pydantic import BaseModel

from ..shared.errors import SagalabError, suggest
from ..shared.values import format_duration, parse_duration
from ..shared.wire.envelope import Envelope
from ..shared.wire.messages import (
    INQUIRE,
    OPERATION_REJECTED,
    Message,
    Operation,
    Reply,
    operation_id,
    split_operation_id,
    undo_id,
)
from .core.context import Command
from .core.instance import Instance, Standing
from .core.records import Entry, LoadedSagas
from .core.saga import Saga
from .processing import offline
from .replay import ReplayReport, replay
from .storage import compatibility

__all__ = ["ReplayReport", "SagaFixture", "replay", "reply", "wait"]

S = TypeVar("S", bound=Saga)

FIRINGS_MAX = 10_000


@dataclass(frozen=True)
class Wait:
    seconds: float


@dataclass(frozen=True)
class Answer:
    kind: Reply[Any] | str
    data: dict[str, Any] | None = None
    step: str | None = None


Happening = Message | Reply[Any] | Answer | Wait | str


def wait(duration: str | timedelta) -> Wait:
    """Let virtual time pass. Each deadline that comes due meanwhile fires, in order."""
    return Wait(parse_duration(duration))


def reply(
    kind: Reply[Any] | str, data: BaseModel | None = None, *, step: str | None = None
) -> Answer:
    """A reply with data of your own, or to one `step`: "leg", or "leg~1" for one attempt."""
    return Answer(kind, None if data is None else offline.dump(data), step)


class SagaFixture(Generic[S]):
    """`deadlines` overrides durations by name, as the settings do.

    `given` and `when` take messages, replies such as `CHARGE.succeeded`, `reply(...)`,
    `wait(...)`, and names: a deadline's fires it now, and a message's sends its example.
    """

    def __init__(
        self,
        saga: type[S],
        saga_id: str | None = None,
        *,
        deadlines: Mapping[str, str | timedelta] | None = None,
    ) -> None:
        if not hasattr(saga, "definition"):
            raise TypeError(f'{saga.__name__} has no type: declare it with type="a-name"')
        self.saga = saga
        self.saga_id = saga_id or offline.example_id(saga)
        self.history: list[Entry] = []
        self._definition = saga.definition
        self._has_id = saga_id is not None
        self._loaded = LoadedSagas()
        self._now_us = offline.EPOCH_US
        self._due_us: dict[tuple[str, str], int] = {}
        self._when_from = 0
        self._durations_s = {name: d.after_s for name, d in saga.definition.deadlines.items()}
        self._overridden = set(deadlines or ())
        for name, duration in (deadlines or {}).items():
            if name not in self._durations_s:
                hint = suggest(name, self._durations_s)
                raise SagalabError(f"{saga.definition.type} has no deadline {name!r}; {hint}")
            self._durations_s[name] = parse_duration(duration)

    def given(self, *happenings: Happening) -> Self:
        """What has happened before. `then` does not look at what it sent."""
        self.when(*happenings)
        self._when_from = len(self.history)
        return self

    def when(self, *happenings: Happening) -> Self:
        """What is under test. Whatever a handler raises passes through."""
        self._when_from = len(self.history)
        for happening in happenings:
            if isinstance(happening, Wait):
                self._pass_time(self._now_us + round(1e6 * happening.seconds))
            else:
                self._deliver(self._envelope(happening))
        return self

    def then(self, **expected: object) -> Self:
        """Check any of the keys of `observed`. `sent` lists command names, or commands' data."""
        __tracebackhide__ = True
        observed, complaints = self.observed(), []
        for key, wanted in expected.items():
            if key not in observed:
                raise TypeError(f"then() takes no {key!r}; {suggest(key, observed)}")
            found = self._comparable(key, wanted, observed[key])
            if (list(wanted) if isinstance(wanted, tuple) else wanted) != found:
                complaints.append(f"{key}: expected {wanted!r}, got {found!r}")
        if complaints:
            raise AssertionError("\n".join([*complaints, "", self.story()]))
        return self

    def deploy(self, saga: type[Saga]) -> Self:
        """Go on under other code. It raises where a coordinator would refuse to start."""
        old, new = self._definition, saga.definition
        if new.type != old.type:
            raise SagalabError(f"{saga.__name__} is of type {new.type}, not {old.type}")
        recorded = compatibility.describe_code(old)
        compatibility.check_messages(new, recorded, old.version)
        for saga_id, instance in self._loaded.instances.items():
            if new.plans:
                plans = (compatibility.planned_steps(d, instance.plan_version) for d in (old, new))
                compatibility.check_plan(new, saga_id, instance, *plans)
            compatibility.check_state(saga, saga_id, instance, is_same_model=False)
            if not instance.ended:
                compatibility.check_handlers(new, recorded, old.version, saga_id)
        self.saga, self._definition = cast(type[S], saga), new
        for name, deadline in new.deadlines.items():
            if name not in self._overridden:
                self._durations_s[name] = deadline.after_s
        return self

    def about(self, saga_id: str) -> Self:
        """Turn to another saga of this type: what follows is sent to it, and checked on it."""
        self.saga_id, self._has_id = saga_id, True
        return self

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._now_us / 1e6, UTC)

    @property
    def instance(self) -> Instance | None:
        return self._loaded.instances.get(self.saga_id)

    @property
    def state(self) -> S:
        """A copy of the saga, as read back from what the coordinator would store."""
        if self.instance is None or self.instance.state is None:
            raise AssertionError(f"{self.saga_id} has not started\n\n{self.story()}")
        return self.saga._from_instance(self.saga_id, self.instance)

    @property
    def sent(self) -> list[Command]:
        """The commands since the latest `when` began."""
        return self._commands(self._when_from)

    def observed(self) -> dict[str, Any]:
        """All that `then` can check. `verdict` and `note` are those of the latest event."""
        instance, latest = self.instance, self.history[self._when_from :]
        standing = instance.standing if instance else Standing(status="unstarted")
        return {
            "verdict": latest[-1].decision.verdict.value if latest else None,
            "note": latest[-1].decision.note if latest else "",
            "sent": [command.type for command in self.sent],
            **standing.model_dump(mode="json"),
            "ended": bool(instance and instance.ended),
            "scheduled": sorted(instance.deadlines) if instance else [],
        }

    def story(self) -> str:
        """The history, with one line for each event."""
        lines = []
        for index, (item, _, decision, *_) in enumerate(self.history):
            assert item.message, "the fixture sends only what decodes"
            at = format_duration((item.record.time_us - offline.EPOCH_US) / 1e6)
            status = decision.instance.standing.status if decision.instance else "unstarted"
            sent = ", ".join(command.type for command in decision.commands)
            lines.append(
                f"{'given' if index < self._when_from else 'when':5} {at:>6} {item.saga} "
                f"{item.message.type}: {decision.verdict}, {status}"
                + (f", sent {sent}" if sent else "")
                + (f" ({decision.note})" if decision.note else "")
            )
        return "\n".join(lines) or "nothing has happened"

    def _comparable(self, key: str, wanted: object, found: Any) -> Any:
        if key != "sent" or not isinstance(wanted, list | tuple):
            return found
        for index, (one, command) in enumerate(zip(wanted, self.sent, strict=False)):
            if isinstance(one, BaseModel):
                is_same = offline.dump(one) == command.data and self._can_carry(command, one)
                found[index] = one if is_same else f"{command.type} {command.data}"
        return found

    def _can_carry(self, command: Command, data: BaseModel) -> bool:
        """Two commands may have the same fields. A compensation's data has no declared class."""
        models = [op.command for op in self._definition.operations if op.name == command.type]
        return all(isinstance(data, model) for model in models)

    def _commands(self, start: int) -> list[Command]:
        entries = (entry for entry in self.history[start:] if entry.item.saga == self.saga_id)
        return [command for entry in entries for command in entry.decision.commands]

    def _deliver(self, message: Envelope) -> None:
        for entry in offline.handle(self.saga, self._loaded, message, self._now_us):
            self.history.append(entry)
            saga_id, instance = entry.item.saga, entry.decision.instance
            if not self._has_id:
                self.about(saga_id)
            armed = instance.deadlines if instance else {}
            for name, duration_s in self._durations_s.items():
                if name in entry.decision.armed:
                    wait_us = round(1e6 * duration_s * armed[name])
                    self._due_us[saga_id, name] = self._now_us + wait_us
                elif name not in armed:
                    self._due_us.pop((saga_id, name), None)

    def _pass_time(self, until_us: int) -> None:
        for _ in range(FIRINGS_MAX + 1):
            first = min(self._due_us, key=self._due_us.__getitem__, default=None)
            if first is None or self._due_us[first] > until_us:
                self._now_us = until_us
                return
            self._now_us = self._due_us[first]
            self._deliver(self._firing(*first))
        raise SagalabError(f"more than {FIRINGS_MAX:,} deadlines fired in one wait")

    def _firing(self, saga_id: str, name: str) -> Envelope:
        instance = self._loaded.instances.get(saga_id)
        arming = instance.armings.get(name, 0) if instance else 0
        return offline.envelope(name, saga_id, {}, arming=arming)

    def _envelope(self, happening: Message | Reply[Any] | Answer | str) -> Envelope:
        definition = self._definition
        replies = {r.message_type for op in definition.operations for r in op.replies}
        match happening:
            case Answer():
                return self._answer(happening)
            case Reply():
                return self._answer(Answer(happening))
            case Message() if happening.message_type in replies:
                return self._answer(reply(happening.message_type, happening))
            case Message():
                data = offline.dump(happening)
                return offline.envelope(happening.message_type, self.saga_id, data)
            case str() if happening in replies or happening == OPERATION_REJECTED:
                return self._answer(Answer(happening))
            case str() if happening in definition.deadlines:
                return self._firing(self.saga_id, happening)
            case str() if handler := definition.handlers.get(happening):
                if handler.is_reply:
                    return self._answer(Answer(happening))
                return self._envelope(offline.example_message(self.saga, handler, self.saga_id))
            case str():
                hint = suggest(happening, {*replies, *definition.deadlines, *definition.handlers})
                raise SagalabError(f"{definition.type} has no event {happening!r}; {hint}")
        raise TypeError(f"expected a message, a reply, a wait or a name, not {happening!r}")

    def _answer(self, answer: Answer) -> Envelope:
        """The reply answers the latest command that it fits, unless it names its step."""
        wanted = answer.kind if isinstance(answer.kind, str) else answer.kind.message_type
        if wanted == OPERATION_REJECTED:
            return self._rejection(answer)
        fitting = {
            operation.name: (operation, kind)
            for operation in self._definition.operations
            for kind in operation.replies
            if kind is answer.kind or kind.message_type == answer.kind
        }
        if not fitting:
            raise SagalabError(f"{wanted} answers none of the `operations` of {self.saga.__name__}")
        asked = [
            (name, command.undoes or command.operation_id)
            for command in self._commands(0)
            for name, (operation, kind) in fitting.items()
            if command.type == (operation.undo if _is_about_undo(operation, kind) else name)
        ]
        if answer.step:
            asked = [pair for pair in asked if _is_of_step(pair[1], answer.step)]
        name, action = asked[-1] if asked else self._unasked(list(fitting), answer.step)
        operation, kind = fitting[name]
        data = answer.data
        if data is None:
            data = offline.example_reply(self.saga, operation, kind, self.saga_id)
        answered = undo_id(action) if _is_about_undo(operation, kind) else action
        return offline.envelope(kind.message_type, self.saga_id, data, operationid=answered)

    def _rejection(self, answer: Answer) -> Envelope:
        """`CHARGE.rejected` answers a message about that operation, and the bare name any."""
        owners = [op for op in self._definition.operations if op.rejected is answer.kind]
        asked = [
            command.operation_id
            for command in self._commands(0)
            if all(_subject_of(command) in operation.commands for operation in owners)
            if not answer.step or _is_of_step(command.operation_id, answer.step)
        ]
        if not asked:
            raise SagalabError(f"{self.saga_id} has sent nothing that could be rejected")
        data = answer.data or {"reason": "rejected"}
        return offline.envelope(OPERATION_REJECTED, self.saga_id, data, operationid=asked[-1])

    def _unasked(self, operations: list[str], step: str | None) -> tuple[str, str]:
        """For a reply that comes out of turn: the operation id that its command would have."""
        definition, instance = self._definition, self.instance
        steps = definition.steps_under(instance.plan_version if instance else definition.version)
        planned = {n: s.operation.name for n, s in steps.items() if s.operation.name in operations}
        if step and steps and step not in planned:
            raise SagalabError(f"no step {step!r} takes this reply; {suggest(step, planned)}")
        step = step or next(iter(planned), operations[0])
        action = operation_id(self._definition.type, self.saga_id, step)
        return planned.get(step, operations[0]), action


def _is_about_undo(operation: Operation[Any, Any], kind: Reply[Any]) -> bool:
    return kind in operation.undo_replies


def _subject_of(command: Command) -> str:
    """The action or compensation that a command asks for, or asks about."""
    return str(command.data["command"]) if command.type == INQUIRE else command.type


def _is_of_step(operation: str, step: str) -> bool:
    key = split_operation_id(operation)[2]
    name, _, attempt = key.partition("~")
    return step in (name, f"{name}~{attempt or 1}")
