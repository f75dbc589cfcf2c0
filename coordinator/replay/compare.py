"""Compares what a record did when it was stored with what it does under the given code."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from ...shared.values import Json, format_duration
from ...shared.wire.messages import INQUIRE
from ..core.context import Command
from ..core.decide import Decision, class_for
from ..core.definition import STEP_TIMEOUT_PREFIX
from ..core.instance import Instance
from ..core.saga import Saga
from ..core.state import FIELDS, TIMERS, SagaState, changes_in
from ..steps.calls import CALLS, PROGRESS, TIMEOUT, CallKind, Progress
from ..steps.resending import INQUIRE_AFTER, REMIND_AFTER
from ..workflows.function import RESULT
from .report import Finding
from .rows import Row

_SHOWN_CHARACTERS = 80
_SHOWN_CHANGES = 3
_ABSENT = object()
_CALL_FIELDS = ("kind", "name", "after", "point_of_no_return", "harmless", "inquires")
_PROGRESS_FIELDS = ("outcome", "undo", "word", "attempt")


def compare(
    saga: type[Saga], row: Row, stored: SagaState, replayed: SagaState, decision: Decision
) -> list[Finding]:
    """Both states are after the record. They were alike before it, so its changes tell enough."""
    old, new = stored.instance, replayed.instance
    if new and new.failure:
        return [Finding("parked", f"its function would park: {new.failure.error}")]
    changes = {"commands": _command_changes(saga, row.sent, decision.commands)}
    if old and new and (replayed.has_started or not stored.has_started):
        names = sorted({*changes_in(row.changes), *decision.changes})
        changes["state"] = _state_changes(saga, row.saga, stored, replayed, names)
        changes["deadlines"] = _deadline_changes(saga, stored, replayed, names)
        changes["standing"] = _standing_changes(old, new)
    elif old:
        changes["state"] = ["the saga had started, and would not have"]
    elif new:
        changes["state"] = ["the saga had not started, and would have"]
    return [Finding(kind, _summarise(found)) for kind, found in changes.items() if found]


def code_changed_between(saga: type[Saga], saga_id: str, old: SagaState, new: SagaState) -> bool:
    """Whether two stored states of a saga were written by different versions of its class."""
    if not (old.instance and new.instance):
        return False
    if old.instance.version != new.instance.version:
        return True
    old_fields, new_fields = (set(_unset_fields(_fields(saga, saga_id, i))) for i in (old, new))
    return bool(old_fields - new_fields)


def is_stored_alike(stored: SagaState, replayed: SagaState) -> bool:
    versions = {state.instance and state.instance.version for state in (stored, replayed)}
    return len(versions) == 1 and stored.parts.get(FIELDS) == replayed.parts.get(FIELDS)


def _fields(saga: type[Saga], saga_id: str, state: SagaState) -> Saga | None:
    if not (state.instance and state.has_started):
        return None
    return class_for(saga, saga_id).restore(saga_id, state.parts[FIELDS], state.instance.version)


def _comparable(state: SagaState, names: Sequence[str]) -> Json:
    """What the code decides of these parts. A command's data is compared where it is sent."""
    found: Json = {"calls": {}, "steps": {}, "returned": RESULT.get(state.parts)}
    for name in names:
        key = name.partition(" ")[2]
        if not (
            name.startswith((CALLS.prefix, PROGRESS.prefix))
            and (call := CALLS.get(state.parts, key))
        ):
            continue
        if not call.is_declared:  # The check at a coordinator's start compares declared plans.
            found["calls"][key] = {field: getattr(call, field) for field in _CALL_FIELDS}
        if call.kind is not CallKind.NOTIFY:
            progress = PROGRESS.get(state.parts, key) or Progress()
            found["steps"][key] = {field: getattr(progress, field) for field in _PROGRESS_FIELDS}
    return found


def _unset_fields(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, BaseModel):
        for name, inner in value:
            if name in value.model_fields_set:
                yield from _unset_fields(inner, f"{path}.{name}")
            else:
                yield f"{path}.{name}"


def _state_changes(
    saga: type[Saga], saga_id: str, stored: SagaState, replayed: SagaState, names: Sequence[str]
) -> list[str]:
    """Fields are compared as objects, so that upgrades apply and a set's order does not count."""
    if not stored.has_started:
        return []
    changes: list[str] = []
    if not is_stored_alike(stored, replayed):
        changes += _changes(_fields(saga, saga_id, stored), _fields(saga, saga_id, replayed), "")
    if any(stored.parts.get(name) != replayed.parts.get(name) for name in names if name != FIELDS):
        changes += _changes(_comparable(stored, names), _comparable(replayed, names), "")
    return changes


def _deadline_changes(
    saga: type[Saga], stored: SagaState, replayed: SagaState, parts: Sequence[str]
) -> list[str]:
    def describe(state: SagaState, name: str) -> str:
        if (arming := state.arming_of(name)) is None:
            return "not armed"
        if saga.definition.key_of(name):
            return f"armed for {format_duration(arming.times)}"
        if name in saga.definition.backing_off:
            return f"armed (arming {arming.number})"
        return f"armed for {arming.times:g} times its duration (arming {arming.number})"

    old, new = stored.instance, replayed.instance
    assert old and new
    names = {name.removeprefix(TIMERS.prefix) for name in parts if name.startswith(TIMERS.prefix)}
    if (old.deadlines, old.armings) != (new.deadlines, new.armings):
        names |= {*old.deadlines, *new.deadlines} - {REMIND_AFTER}
    if saga.definition.plans and (
        old.standing.status != "pending" or INQUIRE_AFTER in old.deadlines
    ):
        # Once a `StepSaga` has given up, a timeout changes nothing, whether it is armed or not.
        names = {n for n in names if n != TIMEOUT and not n.startswith(STEP_TIMEOUT_PREFIX)}
    pairs = ((name, describe(stored, name), describe(replayed, name)) for name in sorted(names))
    return [f"{name} was {was}, would be {now}" for name, was, now in pairs if was != now]


def _standing_changes(stored: Instance, replayed: Instance) -> list[str]:
    old, new = (
        {**vars(one.standing), "ended": one.ended, "skipped": one.skipped, "unread": None}
        for one in (stored, replayed)
    )
    return list(_changes(old, new, ""))


def _command_changes(saga: type[Saga], sent: str | None, commands: Sequence[Command]) -> list[str]:
    stored: list[Json] = from_json(sent) if sent else []
    old = [(one["type"], one["to"], one["operation_id"]) for one in stored]
    new = [(one.type, one.participant, one.operation_id) for one in commands]
    if old != new:
        return [f"it sent {_name_commands(old)}, and would send {_name_commands(new)}"]
    changes: list[str] = []
    for one, command in zip(stored, commands, strict=True):
        if command.type == INQUIRE:
            continue  # The engine writes its data, so that shows no change of the saga's code.
        if one["data"] != command.data and not _means_the_same(saga, one["data"], command):
            changes += _changes(one["data"], command.data, command.type)
    return changes


def _means_the_same(saga: type[Saga], stored: Json, command: Command) -> bool:
    """Whether the data differs only in fields added with a default, or in the order of a set."""
    definition = saga.definition
    for operation in (*definition.operations, *(c._as_child for c in definition.children.values())):
        recipient = operation.recipient(command.operation_id)
        if (operation.name, recipient) == (command.type, command.participant):
            try:
                return bool(
                    operation.command.model_validate_json(json.dumps(stored), extra="forbid")
                    == operation.command.model_validate_json(json.dumps(command.data))
                )
            except ValidationError:
                return False
    return False


def _name_commands(commands: list[tuple[str, str, str]]) -> str:
    return ", ".join(f"{kind} to {to} as {id}" for kind, to, id in commands) or "nothing"


def _changes(old: Any, new: Any, path: str) -> Iterator[str]:
    """One sentence for each value that differs. A field that `old` did not store is passed over."""
    if old == new:
        return
    inner: Mapping[Any, tuple[Any, Any]] | None = None
    if type(old) is type(new):
        if isinstance(old, BaseModel):
            names = [name for name, _ in old if name in old.model_fields_set]
            inner = {name: (getattr(old, name), getattr(new, name, _ABSENT)) for name in names}
        elif is_dataclass(old):
            inner = {f.name: (getattr(old, f.name), getattr(new, f.name)) for f in fields(old)}
        elif isinstance(old, dict):
            inner = {key: (old.get(key, _ABSENT), new.get(key, _ABSENT)) for key in old | new}
        elif isinstance(old, list | tuple) and len(old) == len(new):
            inner = dict(enumerate(zip(old, new, strict=True)))
    if inner is None:
        yield f"{path or 'it'} was {_show(old)}, would be {_show(new)}"
        return
    for key, pair in inner.items():
        yield from _changes(*pair, f"{path}.{key}" if path else str(key))


def _show(value: object) -> str:
    if value is _ABSENT:
        return "absent"
    # A set is sorted, so that processes with different hash seeds describe it alike.
    plain = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
    text = to_json(plain, bytes_mode="base64", fallback=repr).decode()
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _summarise(changes: list[str]) -> str:
    more = len(changes) - _SHOWN_CHANGES
    return "; ".join([*changes[:_SHOWN_CHANGES], *([f"and {more} more"] if more > 0 else [])])
