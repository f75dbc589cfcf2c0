"""The sagas of one test, with their virtual clock and the messages that they send each other."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...shared.errors import SagalabError
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import OperationId
from ..core.deadline_names import names_in_settings
from ..core.decide import open_engine
from ..core.engine import Engine
from ..core.family import with_children
from ..core.instance import Instance
from ..core.records import Entry, LoadedSagas
from ..core.saga import Saga
from ..core.state import REREAD_PARTS_MAX, SagaState
from ..processing import offline
from ..storage import compatibility
from ..workflows.children import child_id
from ..workflows.open_function import check_function

FIRINGS_MAX = 10_000


class Address(NamedTuple):
    type: str
    id: str


class Handling(NamedTuple):
    saga: Address
    entry: Entry
    # Another saga sent the message, and not the test or the clock.
    is_internal: bool


class OfflineSagas:
    """What one saga sends to another arrives at once. Participants are left to the test."""

    def __init__(self, saga: type[Saga], overrides_s: Mapping[str, float]) -> None:
        self.classes = {one.definition.type: one for one in with_children([saga])}
        self.now_us = offline.EPOCH_US
        self.handled: list[Handling] = []
        # The index in `handled` at which the latest `when` began.
        self.when_from = 0
        # Every spelling under which `deadlines=` could have named a deadline that was armed.
        self.armed_names: set[str] = set()
        self.overrides_s = overrides_s
        self._loaded: dict[str, LoadedSagas] = defaultdict(LoadedSagas)
        self._due_us: dict[tuple[Address, str], int] = {}
        # By parent: each child, with the operation id that started it.
        self._children: dict[Address, dict[OperationId, Address]] = defaultdict(dict)
        self._messages = 0

    def instance(self, saga: Address) -> Instance | None:
        return self.stored(saga).instance

    def stored(self, saga: Address) -> SagaState:
        return self._loaded[saga.type].states.get(saga.id) or SagaState()

    def engine(self, saga: Address) -> Engine | None:
        """Over a copy of the saga as it is stored. None if it has not started."""
        state = self.stored(saga).copy()
        return open_engine(self.classes[saga.type], saga.id, state) if state.has_started else None

    def children(self, parent: Address) -> dict[str, Address]:
        """By key. Where a key has had several, in attempts or in rounds, it is the latest."""
        return {action.key: child for action, child in self._children[parent].items()}

    def family(self, saga: Address, path: str = "") -> dict[Address, str]:
        """The saga and its descendants, each with the keys that lead to it, as in "ship/"."""
        found = {saga: path}
        for action, child in self._children[saga].items():
            found |= self.family(child, f"{path}{action.key}/")
        return found

    def deliver(self, saga_type: str, message: Envelope) -> None:
        """Handle the message, and then all that the sagas tell each other because of it."""
        queue = deque([(saga_type, message, False)])
        while queue:
            saga_type, message, is_internal = queue.popleft()
            known = self._loaded[saga_type]
            for entry in offline.handle(self.classes[saga_type], known, message, self.now_us):
                saga = Address(saga_type, entry.item.saga)
                self.handled.append(Handling(saga, entry, is_internal))
                self._note_deadlines(saga, entry)
                if len((state := self.stored(saga)).parts) < REREAD_PARTS_MAX:
                    state.engine = None
                queue += ((kind, sent, True) for kind, sent in self._to_other_sagas(saga, entry))

    def envelope(self, kind: str, saga_id: str, data: dict[str, Any], **more: Any) -> Envelope:
        """A message with an id of its own, so that no workflow takes it for a repeat."""
        message = offline.envelope(kind, saga_id, data, **more)
        return message.model_copy(update={"id": self._next_id()})

    def fire(self, saga: Address, deadline: str) -> None:
        arming = self.stored(saga).arming_of(deadline)
        number = arming.number if arming else 0
        self.deliver(saga.type, self.envelope(deadline, saga.id, {}, arming=number))

    def due(self, saga: Address) -> set[str]:
        """Its deadlines that will fire as time passes."""
        return {name for owner, name in self._due_us if owner == saga}

    def pass_time(self, seconds: float) -> None:
        until_us = self.now_us + round(1e6 * seconds)
        for _ in range(FIRINGS_MAX + 1):
            first = min(self._due_us, key=self._due_us.__getitem__, default=None)
            if first is None or self._due_us[first] > until_us:
                self.now_us = until_us
                return
            self.now_us = self._due_us[first]
            self.fire(*first)
        raise SagalabError(f"more than {FIRINGS_MAX:,} deadlines fired in one wait")

    def deploy(self, saga: type[Saga]) -> None:
        """Replace the class of this type, and those of the children that it declares."""
        classes = {one.definition.type: one for one in with_children([saga])}
        for saga_type in classes.keys() & self.classes.keys():
            self._check_deploy(self.classes[saga_type], classes[saga_type])
        self.classes |= classes
        for saga_type in classes:
            for state in self._loaded[saga_type].states.values():
                state.engine = None

    def _check_deploy(self, before: type[Saga], saga: type[Saga]) -> None:
        old, new = before.definition, saga.definition
        recorded, states = compatibility.describe_code(old), self._loaded[new.type].states
        compatibility.check_messages(new, recorded, old.version)
        stored = [
            (saga_id, state, compatibility.planned_steps(old, state.instance.plan_version))
            for saga_id, state in states.items()
            if state.instance
        ]
        compatibility.check_sagas(saga, recorded, old.version, stored)
        if new.is_workflow and saga is not before:
            for saga_id, state in states.items():
                if state.has_started and saga._class_for(saga_id) is saga:
                    check_function(saga, saga_id, state)

    def _note_deadlines(self, saga: Address, entry: Entry) -> None:
        definition, changed = self.classes[saga.type].definition, entry.decision.deadlines
        # Of two deadlines that are due at the same time, the one declared first fires first.
        for name in dict.fromkeys([*definition.deadlines, *sorted(changed)]):
            if arming := changed.get(name):
                wait_s = definition.wait_s(saga.id, name, arming.times, self.overrides_s)
                if wait_s is not None:
                    self._due_us[saga, name] = self.now_us + round(1e6 * wait_s)
                self.armed_names |= names_in_settings(definition, name)
            elif name in changed:
                self._due_us.pop((saga, name), None)

    def _to_other_sagas(self, sender: Address, entry: Entry) -> Iterator[tuple[str, Envelope]]:
        for command in entry.decision.commands:
            if not command.to_saga:
                continue
            recipient, action = Address(*command.to_saga), command.operation_id
            if recipient.id == child_id(action):
                self._children[sender].setdefault(OperationId.parse(action), recipient)
            yield recipient.type, command.envelope(sender.id, id=self._next_id(), source="offline")

    def _next_id(self) -> str:
        self._messages += 1
        return str(self._messages)
