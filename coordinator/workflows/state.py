"""A workflow's state, and how it is stored so that a record's cost does not grow with the steps.

A small workflow is stored whole after each record, and its function is run again from the top. A
large one stays in memory between records, with its function suspended and its steps indexed, and
each record stores only a patch. Both give the same decisions.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

from pydantic import Field, TypeAdapter
from pydantic_core import from_json

from ...shared.host import lowered
from ...shared.values import Json
from ...shared.wire.data import to_state
from ...shared.wire.messages import Operation
from ..core.definition import Step
from ..core.instance import Instance
from ..core.saga import StateMismatch
from ..core.state_patches import patched
from ..steps.plan import Plan
from ..steps.protocol import StepProtocol
from .branches import Branches
from .business_keys import Received, claim_on
from .calls import STEP_KINDS, CallKind, FlowCall, WorkflowProgress
from .execution import Execution
from .step_index import IndexedSteps

# A workflow with more calls than this is large, and so is one that has had more messages.
SMALL_CALLS_MAX, _SMALL_MESSAGES_MAX = 16, 200
# The state is written whole again once its patches have made it this many times as long.
_GROWTH_MAX = 8

_TABLES = ("steps", "calls", "joins", "received")
_write_tables = TypeAdapter(
    tuple[
        dict[str, WorkflowProgress], dict[str, FlowCall], dict[str, tuple[str, ...]], dict[str, int]
    ]
).serializer.to_python


@dataclass
class _Memory:
    """What a workflow has beside its stored state. All of it can be made again from that."""

    plan: Plan | None = None
    execution: Execution | None = None
    # The rest is for a large workflow. `stored` is None while a handler is changing the state.
    stored: str | None = None
    base: str = ""
    whole_length: int = 0
    fields: Json = field(default_factory=dict)
    # By table, the keys that have changed since the state was last stored.
    changed: dict[str, set[str]] = field(default_factory=lambda: {t: set() for t in _TABLES[1:]})


class WorkflowState(StepProtocol):
    """The base of `Workflow` that holds its fields."""

    steps: dict[str, WorkflowProgress] = Field(default_factory=dict)  # type: ignore[assignment]
    # The version under which it started.
    version: int = 1
    calls: dict[str, FlowCall] = Field(default_factory=dict)
    # Sets of steps that later steps came after, by the name that each has in `FlowCall.after`.
    joins: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # The calls that have an answer which the function has yet to get, oldest first.
    ready: list[str] = Field(default_factory=list)
    answered: int = 0

    inbox: list[Received] = Field(default_factory=list)
    # By type, the data of the latest message that was sent to the saga's id.
    latest: dict[str, Json] = Field(default_factory=dict)
    # Of those that have come by a business key since: the latest of each type and key, in order.
    latest_by_key: list[Received] = Field(default_factory=list)
    # The types of which old messages have left a full inbox, since only `latest` read them.
    superseded: list[str] = Field(default_factory=list)
    # The identity of each message that it has had, with its number.
    received: dict[str, int] = Field(default_factory=dict)
    # The keys of the open `receive` and `sleep` calls.
    waits: list[str] = Field(default_factory=list)
    # For each of those whose timer has fired: the claims whose keys may still hold a message.
    syncing: dict[str, list[str]] = Field(default_factory=dict)

    # The function's error, while it is parked on one.
    error: str | None = None
    resume_times: int = 1
    # Once the function has returned: {"value": what it returned}.
    returned: Json | None = None
    # Why it is cancelling.
    reason: str = ""

    # By key, how many more times each unanswered notification is sent.
    notifying: dict[str, int] = Field(default_factory=dict)
    # The keys of the claims whose release is not confirmed yet.
    releasing: list[str] = Field(default_factory=list)
    resend_times: int = 1
    # It can no longer cancel, and has told its children.
    is_committed: bool = False

    # For a child: the operation id of its parent's step, and what the two have told each other.
    parent: str | None = None
    has_told_parent: bool = False
    has_told_failure: bool = False
    is_cancelled_by_parent: bool = False
    is_released: bool = False

    # By name: the declared operations, and those that start the declared children.
    _operations: ClassVar[dict[str, Operation[Any, Any]]]

    @cached_property
    def _memory(self) -> _Memory:
        return _Memory()

    @property
    def _saga_plan(self) -> Plan:
        memory = self._memory
        if memory.plan is None:
            memory.plan = Plan(
                self._as_step(key, call)
                for key, call in self.calls.items()
                if call.kind in STEP_KINDS
            )
            for name, after in self.joins.items():
                memory.plan.add_join(name, after)
        return memory.plan

    def _as_step(self, key: str, call: FlowCall) -> Step:
        operation = self._operation_of(call)
        return Step(key, operation, call.after, call.point_of_no_return, call.harmless)

    def _operation_of(self, call: FlowCall) -> Operation[Any, Any]:
        if call.kind is CallKind.CORRELATE:
            return claim_on(self.definition.type, call.data or {})
        return self._operations[call.name]

    def _add_call(self, key: str, call: FlowCall) -> None:
        if call.kind in STEP_KINDS:
            self._saga_plan.add(self._as_step(key, call))
        self.calls[key] = call
        self._memory.changed["calls"].add(key)

    def _add_joins(self, joins: dict[str, tuple[str, ...]]) -> None:
        for name in [name for name in joins if name not in self.joins]:
            self._saga_plan.add_join(name, joins[name])
            self.joins[name] = joins[name]
            self._memory.changed["joins"].add(name)

    def _call_to_change(self, key: str) -> FlowCall:
        self._memory.changed["calls"].add(key)
        return self.calls[key]

    def _claims(self) -> list[str]:
        keys = self._steps_where(lambda progress: progress.is_saga)
        return [key for key in keys if self.calls[key].kind is CallKind.CORRELATE]

    def _may_have(self, key: str, claim: str) -> bool:
        """With one claim there is no need to walk back through what may be a long plan."""
        is_shared = not claim or len(self._claims()) == 1
        return is_shared or Branches(self.calls, self.joins).may_have(key, claim)

    def has_in_inbox(self, identity: str) -> bool:
        return any(message.identity == identity for message in self.inbox)

    def never_read(self) -> list[tuple[str, Json]]:
        """The type and data of each message that it accepted, and that its function will not get.

        What `latest` has returned counts as read, and so does all that this message superseded.
        """
        if not (self.received and (self.cancelling or self.returned is not None)):
            return []
        answered = [call for call in self.calls.values() if call.answer is not None]
        looked_at = [call.message() for call in answered if call.kind is CallKind.LATEST]
        unread: list[tuple[str, Json]] = []
        for message in self.inbox:
            unread.append((message.type, message.data))
            if unread[-1] in looked_at:
                unread = [one for one in unread if one[0] != message.type]
        taken = (call for call in answered if call.kind is CallKind.RECEIVE and not call.order)
        return [*(call.message() for call in taken), *unread]

    def _steps_where(self, test: Callable[[Any], object]) -> list[str]:
        # Sorted, so that commands go out in the same order whether or not the steps are indexed.
        if isinstance(self.steps, IndexedSteps):
            return sorted(chain.from_iterable(group.names for group in self.steps.groups(test)))
        return sorted(super()._steps_where(test))

    def _has_step(self, test: Callable[[Any], object]) -> bool:
        if isinstance(self.steps, IndexedSteps):
            return any(self.steps.groups(test))
        return super()._has_step(test)

    def _amount_where(self, test: Callable[[Any], object]) -> int:
        if isinstance(self.steps, IndexedSteps):
            return sum(group.amount_cents for group in self.steps.groups(test))
        return super()._amount_where(test)

    @classmethod
    def _from_instance(cls, saga_id: str, instance: Instance) -> Self:
        kept = instance.in_memory
        if type(kept) is cls and kept._memory.stored is instance.state:
            workflow: Self = kept
        else:
            workflow = super()._from_instance(saga_id, instance)
            if workflow._is_large() and instance.version == cls.definition.version:
                workflow._begin_patches(instance.state or "")
        workflow._memory.stored = None
        return workflow

    def _resume(self, saga_id: str, instance: Instance) -> None:
        for key, call in self.calls.items():
            if not (call.to and call.kind is not CallKind.CORRELATE):
                continue
            operation = self._operations.get(call.name)
            if not operation or (operation.participant, operation.undo) != (call.to, call.undo):
                where = "children" if call.kind is CallKind.CHILD else "operations"
                raise StateMismatch(
                    f"{self.definition.type} {saga_id} has sent {call.name} to {call.to} as "
                    f"{key!r}, and may have to send it again or undo it. Keep it in `{where}`, "
                    "with the same participant and undo, until such sagas are settled and pruned"
                )

    def _is_large(self) -> bool:
        return (
            len(self.calls) > lowered(SMALL_CALLS_MAX) or len(self.received) > _SMALL_MESSAGES_MAX
        )

    def _in_memory(self) -> Self | None:
        return self if self._memory.stored is not None else None

    def stored(self) -> str:
        memory = self._memory
        if not self._is_large():
            self._discard_execution()
            return self._whole()
        if memory.base and len(memory.base) < _GROWTH_MAX * memory.whole_length:
            memory.base = patched(memory.base, *self._changes())
        else:
            self._begin_patches(self._whole())
        if self.settled:
            self._discard_execution()
        memory.stored = memory.base
        return memory.stored

    def _discard_execution(self) -> None:
        if execution := self._memory.execution:
            self._memory.execution = None
            execution.discard()

    def _whole(self, without: Iterable[str] = ()) -> str:
        """The request keeps its defaults, which a later version of its model may change."""
        rest = self.__pydantic_serializer__.to_json(
            self, exclude={"request", *without}, exclude_defaults=True
        ).decode()
        return f'{{"request":{to_state(self.request)}{"}" if rest == "{}" else "," + rest[1:]}'

    def _begin_patches(self, whole: str) -> None:
        self.steps = IndexedSteps(dict(self.steps.items()))
        memory = self._memory
        memory.base, memory.whole_length, memory.fields = whole, len(whole), self._small_fields()
        for keys in memory.changed.values():
            keys.clear()

    def _small_fields(self) -> Json:
        fields: Json = from_json(
            self.__pydantic_serializer__.to_json(self, exclude={"request", *_TABLES})
        )
        return fields

    def _changes(self) -> tuple[Json, dict[str, Json]]:
        """The fields that have a new value, and by table the entries that have."""
        assert isinstance(self.steps, IndexedSteps)
        memory, before = self._memory, self._memory.fields
        memory.fields = self._small_fields()
        tables = [dict(sorted(self.steps.take_changed().items()))]
        for name, keys in memory.changed.items():
            tables.append({key: getattr(self, name)[key] for key in sorted(keys)})
            keys.clear()
        written = _write_tables(tuple(tables), mode="json", exclude_defaults=True)
        return (
            {name: value for name, value in memory.fields.items() if value != before[name]},
            {name: entries for name, entries in zip(_TABLES, written, strict=True) if entries},
        )
