"""Compares what a record did when it was stored with what it does under the given code."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from ...shared.values import Json, format_duration
from ...shared.wire.messages import INQUIRE
from ..core.context import Command
from ..core.decide import Decision
from ..core.instance import Instance
from ..core.saga import Saga
from ..core.state_patches import SEPARATOR
from ..steps.protocol import REMIND_AFTER, StepProtocol
from ..workflows.workflow import Workflow
from .report import Finding
from .rows import Row

_SHOWN_CHARACTERS = 80
_SHOWN_CHANGES = 3
_ABSENT = object()
# How soon the engine repeats a message is not up to the code that is being checked.
_PACING_FIELDS = ("backoff_times", "remind_times", "resend_times", "resume_times")


def compare(
    saga: type[Saga], row: Row, stored: Instance | None, decision: Decision
) -> list[Finding]:
    """`stored` is the row's instance, which the caller has already read."""
    replayed = decision.instance
    if replayed and replayed.failure:
        return [Finding("parked", f"its function would park: {replayed.failure.error}")]
    changes = {"commands": _command_changes(saga, row.sent, decision.commands)}
    if stored and replayed and (replayed.state is not None or stored.state is None):
        changes["state"] = _state_changes(saga, row, stored, replayed)
        changes["deadlines"] = _deadline_changes(saga, stored, replayed)
        changes["standing"] = _standing_changes(stored, replayed)
    elif stored:
        changes["state"] = ["the saga had started, and would not have"]
    elif replayed:
        changes["state"] = ["the saga had not started, and would have"]
    return [Finding(kind, _summarise(found)) for kind, found in changes.items() if found]


def code_changed_between(saga: type[Saga], saga_id: str, old: Instance, new: Instance) -> bool:
    """Whether two stored states of a saga were written by different versions of its class."""
    if old.version != new.version:
        return True
    old_fields, new_fields = (set(_unset_fields(_restore(saga, saga_id, i))) for i in (old, new))
    return bool(old_fields - new_fields)


def is_stored_alike(saga: type[Saga], stored: Instance, replayed: Instance) -> bool:
    """Whether a record has left the same text in both, given that they agreed before it.

    Two runs of a large workflow write their states whole at different records. Between those, it
    is enough to compare the latest patches.
    """
    if stored.state and replayed.state and not saga.definition.upgrades:
        start = stored.state.rfind(SEPARATOR)
        if start >= 0 and replayed.state.endswith(stored.state[start:]):
            return True
    return (stored.state, stored.version) == (replayed.state, replayed.version)


def _restore(saga: type[Saga], saga_id: str, instance: Instance) -> Saga | None:
    """A copy, so that a workflow which is kept in memory is not disturbed."""
    if not instance.state:
        return None
    return saga._class_for(saga_id)._from_instance(saga_id, replace(instance, in_memory=None))


def _comparable(saga: Saga | None) -> object:
    """A workflow stores no defaults, so a field that it did not store must be compared too.

    The data of its commands is compared where they are sent.
    """
    if isinstance(saga, StepProtocol):
        saga = saga.model_copy(update={name: 1 for name in _PACING_FIELDS if hasattr(saga, name)})
    if not isinstance(saga, Workflow):
        return saga
    state = {name: getattr(saga, name) for name in type(saga).model_fields}
    calls = {key: replace(call, data=None, given="") for key, call in saga.calls.items()}
    del state["latest"], state["latest_by_key"]  # They show in the answers of `latest`.
    return state | {"calls": calls, "steps": dict(saga.steps.items())}


def _unset_fields(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, BaseModel):
        for name, inner in value:
            if name in value.model_fields_set:
                yield from _unset_fields(inner, f"{path}.{name}")
            else:
                yield f"{path}.{name}"


def _state_changes(saga: type[Saga], row: Row, stored: Instance, replayed: Instance) -> list[str]:
    """States are compared as objects, so that upgrades apply and a set's order does not count."""
    if is_stored_alike(saga, stored, replayed) or stored.state is None:
        return []
    old, new = (_comparable(_restore(saga, row.saga, one)) for one in (stored, replayed))
    return list(_changes(old, new, ""))


def _deadline_changes(saga: type[Saga], stored: Instance, replayed: Instance) -> list[str]:
    if (stored.deadlines, stored.armings) == (replayed.deadlines, replayed.armings):
        return []

    def describe(instance: Instance, name: str) -> str:
        if name not in instance.deadlines:
            return "not armed"
        times, arming = instance.deadlines[name], instance.armings[name]
        if saga.definition.key_of(name):
            return f"armed for {format_duration(times)}"
        if name in saga.definition.backing_off:
            return f"armed (arming {arming})"
        return f"armed for {times:g} times its duration (arming {arming})"

    names = sorted({*stored.deadlines, *replayed.deadlines} - {REMIND_AFTER})
    pairs = ((name, describe(stored, name), describe(replayed, name)) for name in names)
    return [f"{name} was {old}, would be {new}" for name, old, new in pairs if old != new]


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
