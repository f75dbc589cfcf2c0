"""`SagaFixture`: turns what a test gives into messages, and checks what it expects."""

import copy
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Self, TypeVar, cast

from pydantic import BaseModel

from ...shared.errors import SagalabError, suggest
from ...shared.values import format_duration, parse_duration
from ...shared.wire.data import from_data, to_data
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import OPERATION_REJECTED, Message, OperationId, Question, Reply
from ..core.backoff import BACKOFF_MAX
from ..core.context import Command
from ..core.deadline_names import check_deadline_names
from ..core.definition import STEP_TIMEOUT_PREFIX
from ..core.instance import FunctionFailure, Instance, Standing
from ..core.records import Entry
from ..core.saga import Saga
from ..core.state import SagaState
from ..processing import offline
from ..steps.calls import KEPT, KeptSteps, Undo
from ..steps.resending import REMIND_AFTER
from ..workflows.business_keys import FORWARD, KEY_PREFIX, Received
from ..workflows.mailbox import MESSAGES
from ..workflows.results import read_result
from ..workflows.running import RunningWorkflow
from ..workflows.workflow import running
from .happenings import Again, Answer, Happening, ToKey, Wait, reply
from .offline_sagas import Address, OfflineSagas
from .replies import FixtureReplies, sent_by

S = TypeVar("S", bound=Saga)


class _NoResult:
    """Not None, since a workflow may return that."""

    def __repr__(self) -> str:
        return "no result"


_HOUR_US = 3_600_000_000
_NO_RESULT = _NoResult()


class SagaFixture(Generic[S]):
    """`deadlines` overrides durations by name or by key, as the settings do.

    `given` and `when` take messages, replies such as `CHARGE.succeeded`, `reply(...)`,
    `wait(...)`, `again()`, `to(Key(...), message)`, and names: a deadline's fires it now, and a
    message's sends its example. A workflow's children and business keys run with it.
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
        self.saga_id = saga_id or offline.example_id(saga)
        self._type = saga.definition.type
        self._has_id = saga_id is not None
        overrides_s = {name: parse_duration(time) for name, time in (deadlines or {}).items()}
        check_deadline_names([saga], overrides_s)
        self._sagas = OfflineSagas(saga, overrides_s)
        # The messages that the test has sent, each with the type of the saga that it was for.
        self._messages: list[tuple[Message, str, Envelope]] = []

    def given(self, *happenings: Happening) -> Self:
        """What has happened before. `then` does not look at what it sent."""
        self.when(*happenings)
        self._sagas.when_from = len(self._sagas.handled)
        return self

    def when(self, *happenings: Happening) -> Self:
        """What is under test. A handler's error passes through; a workflow's function parks."""
        handled = self._sagas.handled
        self._sagas.when_from = len(handled)
        for happening in happenings:
            self._let_happen(happening)
            if not self._has_id and handled and not isinstance(happening, ToKey | Again | Wait):
                self.about(next(one.saga.id for one in handled if not _is_key(one.saga)))
        return self

    def then(self, **expected: object) -> Self:
        """Check any of the keys of `observed`. `sent` lists command names, or commands' data.

        A parked function fails the check unless `parked` is True, or a part of its error.
        """
        __tracebackhide__ = True
        observed, complaints = self.observed(), []
        for key, wanted in expected.items():
            if key not in observed:
                raise TypeError(f"then() takes no {key!r}; {suggest(key, observed)}")
            found = self._comparable(key, wanted, observed[key])
            is_listed = isinstance(wanted, tuple) and key != "result"
            if (list(cast(Any, wanted)) if is_listed else wanted) != found:
                complaints.append(f"{key}: expected {wanted!r}, got {found!r}")
        if not expected.get("parked"):
            complaints += [
                f"the function of {saga.id} is parked:\n{failure.traceback.rstrip()}"
                for saga, failure in self._failures().items()
            ]
        if complaints:
            raise AssertionError(
                "\n".join([*complaints, "", self.story(), *self._idle_overrides()])
            )
        return self

    def deploy(self, saga: type[Saga]) -> Self:
        """Go on under other code. It raises where a coordinator would refuse to start."""
        if saga.definition.type not in self._sagas.classes:
            types = " or ".join(self._sagas.classes)
            raise SagalabError(f"{saga.__name__} is of type {saga.definition.type}, not {types}")
        self._sagas.deploy(saga)
        return self

    def about(self, saga_id: str) -> Self:
        """Turn to another saga of this type: what follows is sent to it, and checked on it."""
        self.saga_id, self._has_id = saga_id, True
        return self

    def child(self, key: str) -> "SagaFixture[Any]":
        """A fixture for the child with this key. The two share their sagas and their clock."""
        children = self._sagas.children(self._address)
        if key not in children:
            hint = f"; {suggest(key, children)}" if children else ""
            raise AssertionError(f"{self.saga_id} has no child {key!r}{hint}\n\n{self.story()}")
        child = copy.copy(self)
        child._type = children[key].type
        return child.about(children[key].id)

    @property
    def saga(self) -> type[S]:
        return cast(type[S], self._sagas.classes[self._type])

    @property
    def history(self) -> list[Entry]:
        """All that has been handled, also by children and business keys."""
        return [handled.entry for handled in self._sagas.handled]

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._sagas.now_us / 1e6, UTC)

    @property
    def instance(self) -> Instance | None:
        return self._sagas.instance(self._address)

    @property
    def state(self) -> S:
        """A copy of the saga, as read back from what the coordinator would store."""
        if (engine := self._sagas.engine(self._address)) is None:
            raise AssertionError(f"{self.saga_id} has not started\n\n{self.story()}")
        return cast(S, engine.view())

    @property
    def stored(self) -> SagaState:
        return self._sagas.stored(self._address)

    @property
    def workflow(self) -> RunningWorkflow | None:
        """For reading. None for another kind of saga, and for one that has not started."""
        engine = self._sagas.engine(self._address) if self.saga.definition.is_workflow else None
        return running(engine) if engine else None

    @property
    def sent(self) -> list[Command]:
        """The commands to participants since the latest `when` began, with those of children."""
        sagas = self._sagas
        return [sent.command for sent in sent_by(sagas, self._address, sagas.when_from)]

    @property
    def latest(self) -> Entry | None:
        """How the latest event was handled. What sagas tell each other is not an event."""
        sagas = self._sagas
        for handled in reversed(sagas.handled[sagas.when_from :]):
            entry: Entry = handled.entry
            message = entry.item.message
            if not handled.is_internal or (message and message.type == FORWARD):
                return entry
        return None

    def observed(self) -> dict[str, Any]:
        """All that `then` can check. `verdict` and `note` are those of the latest event."""
        instance, latest = self.instance, self.latest
        standing = instance.standing if instance else Standing(status="unstarted")
        return {
            "verdict": latest.decision.verdict.value if latest else None,
            "note": latest.decision.note if latest else "",
            "sent": [command.type for command in self.sent],
            **standing.model_dump(mode="json"),
            "ended": bool(instance and instance.ended),
            "scheduled": sorted(self._sagas.due(self._address) - {REMIND_AFTER}),
            "kept": (KEPT.get(self.stored.parts) or KeptSteps()).listed(),
            **(self._observed_of_workflow() if self.saga.definition.is_workflow else {}),
        }

    def story(self) -> str:
        """The history, with one line for each event."""
        lines = []
        for index, (item, _, decision, *_) in enumerate(self.history):
            assert item.message, "the fixture sends only what decodes"
            at = _elapsed(item.record.time_us - offline.EPOCH_US)
            status = decision.instance.standing.status if decision.instance else "unstarted"
            sent = ", ".join(command.type for command in decision.commands)
            lines.append(
                f"{'given' if index < self._sagas.when_from else 'when':5} {at:>6} "
                f"{item.saga} {item.message.type}: {decision.verdict}, {status}"
                + (f", sent {sent}" if sent else "")
                + (f" ({decision.note})" if decision.note else "")
            )
        return "\n".join(lines) or "nothing has happened"

    @property
    def _address(self) -> Address:
        return Address(self._type, self.saga_id)

    # What the test observes.

    def _observed_of_workflow(self) -> dict[str, Any]:
        sagas = self._sagas
        workflow, result = self.workflow, _NO_RESULT
        returned = workflow and workflow.function.result
        if workflow and returned and not workflow.protocol.course.is_stopping:
            reading = read_result(workflow.definition, self.saga_id, returned)
            result = vars(reading.event)["value"]
        children = {k: sagas.instance(c) for k, c in sagas.children(self._address).items()}
        return {
            "result": result,
            "parked": "\n".join(failure.error for failure in self._failures().values()) or False,
            "reason": workflow.protocol.course.reason if workflow else "",
            "steps": {
                key: "undone" if progress.undo is Undo.CONFIRMED else progress.outcome.value
                for key, progress in (workflow.calls.steps.items() if workflow else ())
            },
            "round": workflow.rounds.number if workflow else 1,
            "answers": self._answers(),
            "children": {key: one.standing.status for key, one in children.items() if one},
        }

    def _answers(self) -> list[Any]:
        """What the workflow has replied since the latest `when` began, as the questions' types."""
        sagas, answers = self._sagas, dict[str, tuple[int, Any]]()
        asked = {
            Received.of(envelope).identity: message
            for message, _, envelope in self._messages
            if isinstance(message, Question)
        }
        for index, (saga, entry, _) in enumerate(sagas.handled if asked else ()):
            for name, text in entry.decision.changes.items() if saga == self._address else ():
                question = asked.get(identity := name.rpartition(" ")[2])
                if question and text and (answer := MESSAGES.read(text).answer):
                    value = vars(from_data(question.answer_model(), answer))["value"]
                    answers.setdefault(identity, (index, value))
        return [value for index, value in answers.values() if index >= sagas.when_from]

    def _failures(self) -> dict[Address, FunctionFailure]:
        """The parked functions of this saga and its descendants."""
        sagas = self._sagas
        instances = {saga: sagas.instance(saga) for saga in sagas.family(self._address)}
        return {saga: one.failure for saga, one in instances.items() if one and one.failure}

    def _idle_overrides(self) -> list[str]:
        """A workflow's keys are not known beforehand, so a mistyped one shows only here."""
        armed = {*self._sagas.armed_names, BACKOFF_MAX}
        return [
            f"`deadlines` names {name!r}, which was never armed"
            for name in self._sagas.overrides_s
            if name not in armed and self.saga.definition.is_workflow
        ]

    def _comparable(self, key: str, wanted: object, found: Any) -> Any:
        if key == "parked" and found:
            is_met = wanted is True or (isinstance(wanted, str) and wanted in found)
            return wanted if is_met else found
        if key != "sent" or not isinstance(wanted, list | tuple):
            return found
        for index, (one, command) in enumerate(zip(wanted, self.sent, strict=False)):
            if isinstance(one, BaseModel):
                is_same = to_data(one) == command.data and self._can_carry(command, one)
                found[index] = one if is_same else f"{command.type} {command.data}"
        return found

    def _can_carry(self, command: Command, data: BaseModel) -> bool:
        """Two commands may have the same fields. A compensation's data has no declared class."""
        sender = self._sagas.classes[OperationId.parse(command.operation_id).saga_type].definition
        models = [op.command for op in sender.operations if op.name == command.type]
        return all(isinstance(data, model) for model in models)

    # What the test lets happen.

    def _let_happen(self, happening: Happening) -> None:
        sagas = self._sagas
        replies = FixtureReplies(sagas, self._address)
        match happening:
            case Wait():
                sagas.pass_time(happening.seconds)
            case Answer():
                sagas.deliver(*replies.build(happening))
            case Reply():
                self._let_happen(Answer(happening))
            case Message() if happening.message_type in replies.types:
                self._let_happen(reply(happening.message_type, happening))
            case Message():
                self._send(happening, self._type, self.saga_id)
            case ToKey():
                self._send(happening.message, self._receiver_of(happening), happening.key.id)
            case Again():
                self._send_again(happening.message)
            case str() if happening in replies.types or happening == OPERATION_REJECTED:
                self._let_happen(Answer(happening))
            case str():
                self._let_named_happen(happening, replies)
            case _:
                raise TypeError(f"expected a message, a reply, a wait or a name, not {happening!r}")

    def _let_named_happen(self, name: str, replies: FixtureReplies) -> None:
        definition = self.saga.definition
        if name in definition.deadlines:
            self._sagas.fire(self._address, name)
        elif handler := definition.handlers.get(name):
            self._let_happen(
                Answer(name)
                if handler.is_reply
                else offline.example_messages(self.saga, handler, self.saga_id)[0]
            )
        elif name in (keyed := self._keyed_deadlines()):
            self._sagas.fire(self._address, keyed[name])
        else:
            known = {*replies.types, *definition.deadlines, *definition.handlers, *keyed}
            raise SagalabError(f"{definition.type} has no event {name!r}; {suggest(name, known)}")

    def _keyed_deadlines(self) -> dict[str, str]:
        """By name, such as "timer.approval": the deadlines with a key that the saga has armed."""
        definition = self.saga.definition
        keyed = {
            name: name
            for saga, entry, _ in self._sagas.handled
            if saga == self._address
            for name in entry.decision.deadlines
            if definition.key_of(name)
        }
        if workflow := self.workflow:
            # Steps that leave together share one deadline, which is named after the first.
            for deadline, keys in workflow.calls.watched.items():
                keyed |= {f"{STEP_TIMEOUT_PREFIX}{key}": deadline for key in keys}
        return keyed

    def _receiver_of(self, sending: ToKey) -> str:
        """A business key belongs to a type: this saga's, or the one descendant's that fits."""
        kind, classes = sending.message.message_type, self._sagas.classes
        types = [name for name, saga in classes.items() if kind in saga.definition.receives]
        if self._type in types:
            return self._type
        if len(types) == 1:
            return types[0]
        raise SagalabError(
            f"{' and '.join(types)} receive {kind}; send it from that child's fixture"
            if types
            else f"no workflow of this test has {type(sending.message).__name__} in its `receives`"
        )

    def _send(self, message: Message, saga_type: str, saga_id: str) -> None:
        envelope = self._sagas.envelope(message.message_type, saga_id, to_data(message))
        self._messages.append((message, saga_type, envelope))
        self._sagas.deliver(saga_type, envelope)

    def _send_again(self, wanted: Message | None) -> None:
        for message, saga_type, envelope in reversed(self._messages):
            if wanted is None or wanted == message:
                return self._sagas.deliver(saga_type, envelope.sent_again())
        raise SagalabError("again() has nothing to repeat: the test has sent no such message")


def _is_key(saga: Address) -> bool:
    return saga.id.startswith(KEY_PREFIX)


def _elapsed(time_us: int) -> str:
    days, hours = divmod(time_us // _HOUR_US, 24)
    seconds = format_duration(time_us % _HOUR_US / 1e6)
    parts = [part for part in (f"{days}d", f"{hours}h", seconds) if part not in ("0d", "0h", "0s")]
    return " ".join(parts) or "0s"
