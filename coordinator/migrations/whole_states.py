"""Turns a history that has the whole saga in each row into one that has each record's changes.

Releases 0.1.0 and 0.2.0 stored the engine's state as fields of the saga's class. A large workflow's
rows have patches to it. This writes plain JSON, so that it stays right if today's classes change.
"""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from pydantic.alias_generators import to_snake
from pydantic_core import from_json, to_json

from ...shared.database import execute_rows
from ...shared.errors import describe
from ...shared.host import monotonic
from ...shared.values import Json
from ...shared.wire.messages import OperationId, label_of
from ..core.state import Changes, changes_text

_ROWS_A_COMMIT = 5000
_ROWS_AN_INSERT = 64
_REPORT_S = 2.0
# It comes before each patch, and JSON cannot contain it unescaped.
_SEPARATOR = "\x1e"
_STEP_SAGA_FIELDS = {"steps", "cancelling", "retrying", "escalated", "backoff_times", "settled"}
_CALL_FIELDS = (
    *("kind", "name", "data", "given", "amount_cents", "to", "undo", "after"),
    *("point_of_no_return", "harmless", "inquires"),
)
_MESSAGE_FIELDS = {"inbox", "latest"}
_STATES = {
    ("succeeded", "due"): "undo due",
    ("succeeded", "confirmed"): "undone",
    ("failed", "confirmed"): "failed and undone",
}
# The sagas of the oldest rows. In that order, both tables change at their ends.
_NEXT_SAGAS = """
    SELECT json_group_array(DISTINCT saga) FROM (SELECT saga FROM whole_history ORDER BY id LIMIT ?)
"""
_OF_SAGAS = "FROM whole_history WHERE saga IN (SELECT value FROM json_each(?))"
_ROWS = f"""
    SELECT id, position, time_us, committed_us, saga, event, message_id, verdict, note, facts, sent,
        message, instance, state
    {_OF_SAGAS} ORDER BY saga, id
"""

log = logging.getLogger("sagalab.migrations")

_without_alias = lru_cache(maxsize=1024)(to_snake)


def move_history(db: sqlite3.Connection) -> None:
    """Some sagas at a time, so a process that is killed goes on where it was."""
    code = "SELECT details ->> '$.setup.code.workflow' FROM control"
    has_workflows = db.execute(code).fetchone()[0] is not None
    (done,) = db.execute("SELECT count(*) FROM history").fetchone()
    total = done + db.execute("SELECT count(*) FROM whole_history").fetchone()[0]
    report_at = monotonic() + _REPORT_S
    while (sagas := db.execute(_NEXT_SAGAS, (_ROWS_A_COMMIT,)).fetchone()) != ("[]",):
        with db:
            db.execute("BEGIN IMMEDIATE")
            parts: list[tuple[str, str, str]] = []
            rows = _converted(db.execute(_ROWS, sagas), parts, has_workflows=has_workflows)
            while some := [*islice(rows, _ROWS_AN_INSERT)]:
                execute_rows(db, "INSERT INTO history VALUES {rows}", some)
            execute_rows(db, "INSERT INTO parts VALUES {rows}", parts)
            done += db.execute(f"DELETE {_OF_SAGAS}", sagas).rowcount
        if monotonic() > report_at:
            log.warning("migrating the history: %s of %s records", f"{done:,}", f"{total:,}")
            report_at = monotonic() + _REPORT_S


def _converted(
    rows: Iterable[tuple[Any, ...]], parts: list[tuple[str, str, str]], *, has_workflows: bool
) -> Iterator[tuple[Any, ...]]:
    """The rows of the new history. It adds each saga's last parts to `parts`."""
    for saga_id, its_rows in groupby(rows, itemgetter(4)):
        saga = OldSaga(is_workflow=has_workflows and not saga_id.startswith("key@"))
        for row in its_rows:
            try:
                instance, changes = saga.convert(row[5], row[7], *row[10:])
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise sqlite3.DataError(
                    f"row {row[0]} of the saga {saga_id} cannot be migrated ({describe(error)}). "
                    "Nothing is lost: mend that row, in the table `whole_history` once a "
                    "coordinator has begun the migration, and start again"
                ) from error
            yield (*row[:12], instance, changes_text(changes) if changes else None, None)
        parts += [(saga_id, *part) for part in saga.parts.items()]


class OldSaga:
    """Follows one saga through its rows."""

    def __init__(self, *, is_workflow: bool) -> None:
        self.parts: dict[str, str] = {}
        self._is_workflow = is_workflow
        self._state: Json = {}
        self._changes = Changes()
        # What the old state did not keep. By key: each call's deadline and number, what a
        # `StepSaga` sent, a notification's outcome, and the place of an answer that is waiting.
        self._calls: dict[str, Json] = {}
        self._sent: dict[str, Json] = {}
        self._notified: dict[str, str] = {}
        self._turns: dict[str, int] = {}
        self._last_turn = 0
        self._released: set[str] = set()
        self._point_of_no_return = ""
        self._timers: set[str] = set()
        self._messages_with_data: set[str] = set()

    def convert(
        self,
        event: str,
        verdict: str,
        sent: str | None,
        message: bytes | None,
        stored_instance: str | None,
        state: str | None,
    ) -> tuple[str | None, Changes]:
        """The row's instance, and its changes."""
        if stored_instance is None:
            return None, {}
        instance: Json = from_json(stored_instance)
        self._changes = {}
        stakes = instance.pop("stakes", None)
        for action, stake in (stakes or {}).items():
            self._put(f"stake {action}", stake)
        if stakes is not None:
            at_stake = (
                cents for cents, fate in stakes.values() if fate in ("unknown", "succeeded")
            )
            instance["at_stake_cents"] = sum(at_stake)
        if state is not None and self._is_workflow:
            self._convert_workflow(state, self._notification(event, verdict, message))
        elif state is not None:
            self._convert_other(state, from_json(sent or "[]"), instance)
        self._move_timers(instance)
        return to_json(instance).decode(), self._changes

    def _put(self, name: str, value: object) -> None:
        self._put_text(name, None if value is None else to_json(value).decode())

    def _put_text(self, name: str, text: str | None) -> None:
        if text == self.parts.get(name):
            return
        self._changes[name] = text
        if text is None:
            del self.parts[name]
        else:
            self.parts[name] = text

    def _move_timers(self, instance: Json) -> None:
        deadlines, timers = instance.get("deadlines", {}), set()
        for name in [*deadlines]:
            kind, _, key = name.partition(".")
            if kind in ("timeout", "timer") and key in self._calls:
                timers.add(name)
                arming = deadlines.pop(name), instance["armings"].pop(name)
                if name not in self._timers:
                    self._put(f"deadline {name}", arming)
        for name in sorted(self._timers - timers):
            self._put(f"deadline {name}", None)
        self._timers = timers

    def _convert_other(self, text: str, sent: list[Json], instance: Json) -> None:
        for command in sent:
            if command["type"] != "inquire" and command["operation_id"].count("/") == 2:
                self._sent.setdefault(OperationId.parse(command["operation_id"]).label, command)
        fields = from_json(text)
        # A class with an alias generator stored the engine's fields under aliases too.
        stored_as = {_without_alias(name): name for name in fields}
        if not stored_as.keys() >= _STEP_SAGA_FIELDS:
            self._put_text("fields", text)
            return
        before = self._state
        state = self._state = {name: fields.pop(stored_as[name]) for name in _STEP_SAGA_FIELDS}
        self._put("fields", fields)
        unchanged = before["steps"] if before.get("retrying") == state["retrying"] else {}
        for key, step in state["steps"].items():
            if step != unchanged.get(key):
                plain = {_without_alias(name): value for name, value in step.items()}
                self._convert_declared_step(key, plain, instance)
        self._put("course", _course(state, is_past_return=False) or None)

    def _convert_declared_step(self, key: str, step: Json, instance: Json) -> None:
        own_timeout = f"timeout.{key}"
        deadline = own_timeout if own_timeout in instance.get("deadlines", ()) else "timeout"
        first = self._calls.setdefault(key, {"deadline": deadline, "number": len(self._calls)})
        if (command := self._sent.get(label_of(key, step["attempt"]))) is None:
            raise LookupError(f"its history has no command for the step {key!r}")
        call = {"name": command["type"], "data": command["data"], "to": command["to"]}
        call |= {"amount_cents": step["amount_cents"], "is_declared": True}
        self._put(f"call {key}", call | first)
        step["overdue"] = self._state["retrying"] and step["outcome"] != "succeeded"
        self._put(f"progress {key}", _step(step) or None)

    def _notification(self, event: str, verdict: str, message: bytes | None) -> set[str]:
        """Only the history knew how a notification had ended. Returns the key that this answers."""
        if not message or verdict not in ("applied", "duplicate") or event.endswith(".pending"):
            return set()
        key = OperationId.parse(from_json(message).get("operationid")).step
        is_notification = self._state.get("calls", {}).get(key, {}).get("kind") == "notify"
        if not is_notification or event.startswith("child.") or event == "inquire":
            return set()
        self._notified.setdefault(key, "failed" if event.endswith(".failed") else "succeeded")
        return {key}

    def _convert_workflow(self, text: str, touched: set[str]) -> None:
        before = dict(self._state)
        whole, *patches = text.split(_SEPARATOR)
        if whole:
            self._state = from_json(whole)
        elif not before:
            raise LookupError("it is a patch, and no whole state comes before it")
        state = self._state
        fields, tables = dict(state) if whole else {}, dict[str, Json]()
        for name in ("calls", "steps", "joins", "received"):
            tables[name] = dict(state.get(name, {})) if whole else {}
        for new_fields, entries in map(from_json, patches):
            state |= new_fields
            fields |= new_fields
            for name, its in entries.items():
                state.setdefault(name, {}).update(its)
                tables[name] |= its
        if whole:
            self._put("fields", {"request": state["request"]})
        for name, after in tables["joins"].items():
            self._put(f"join {name}", after)
        self._convert_calls(before, tables, touched)
        self._convert_messages(tables["received"], bool(whole or fields.keys() & _MESSAGE_FIELDS))
        if "returned" in fields:
            self._put("result", state["returned"])
        step = state.get("steps", {}).get(self._point_of_no_return, {})
        is_past_return = step.get("outcome") == "succeeded" and not step.get("passed_over")
        self._put("course", _course(state, is_past_return=is_past_return) or None)

    def _convert_calls(self, before: Json, tables: dict[str, Json], touched: set[str]) -> None:
        state = self._state
        calls, steps = state.get("calls", {}), state.get("steps", {})
        # A patch lists its calls by key, and only the list of waits has their order.
        waits = {key: place for place, key in enumerate(state.get("waits", ()))}
        new = [key for key in tables["calls"] if key not in self._calls]
        new_waits = iter(sorted(waits.keys() & new, key=waits.__getitem__))
        for key in [next(new_waits) if key in waits else key for key in new]:
            call = {name: calls[key][name] for name in _CALL_FIELDS if name in calls[key]}
            deadline = steps.get(key, {}).get("deadline", "timeout")
            self._calls[key] = {"deadline": deadline, "number": len(self._calls)}
            self._put(f"call {key}", call | self._calls[key])
            if call.get("point_of_no_return"):
                self._point_of_no_return = key
        touched |= {*tables["calls"], *tables["steps"]}
        touched |= {*before.get("notifying", ()), *state.get("notifying", ())}
        for name in ("ready", "releasing"):
            touched |= {*before.get(name, ())} ^ {*state.get(name, ())}
        if any(
            bool(before.get(name)) != bool(state.get(name)) for name in ("settled", "is_committed")
        ):
            touched |= calls.keys()
        ready = {key: place for place, key in enumerate(state.get("ready", ()))}
        releasing = {*state.get("releasing", ())}
        # Waiting answers get their turns in their old order.
        for key in sorted(touched, key=lambda key: (ready.get(key, -1), key)):
            progress = self._progress(key, calls[key], steps.get(key), key in ready)
            if key in releasing:
                progress["hold"] = "releasing"
            self._put(f"progress {key}", progress or None)

    def _progress(self, key: str, call: Json, step: Json | None, is_ready: bool) -> Json:
        state, answer, kind = self._state, call.get("answer"), call.get("kind")
        progress: Json = {}
        if step is not None:
            progress = _step(step)
            has_succeeded = step.get("outcome") == "succeeded"
            # A step that is being tried again no longer waits among the answers.
            is_ready &= has_succeeded or (
                step.get("outcome") == "failed" and not step.get("overdue")
            )
            if call.get("refused") or not call.get("order"):
                progress["answer"] = answer
            elif answer != step.get("result"):
                progress["answer"] = answer or {}
            is_let_go = state.get("is_committed" if kind == "child" else "settled")
            if has_succeeded and is_let_go and kind in ("child", "correlate"):
                self._released.add(key)
            progress["hold"] = "released" if key in self._released else None
        elif kind == "notify":
            progress = {
                "state": self._notified.get(key),
                "tries": state.get("notifying", {}).get(key),
            }
        elif is_ready or call.get("order") or answer is not None:
            progress = {"state": "succeeded", "result": answer}
        if call.get("order"):
            progress |= {
                "told": "refusal" if call.get("refused") else "result",
                "turn": call["order"],
            }
        elif is_ready:
            self._last_turn += 1
            progress["turn"] = self._turns.setdefault(key, self._last_turn)
        else:
            self._turns.pop(key, None)
        return {name: value for name, value in progress.items() if value is not None}

    def _convert_messages(self, new: dict[str, int], have_changed: bool) -> None:
        state = self._state
        numbers = state.get("received", {})
        kept: dict[str, Json] = {}
        if have_changed:
            for message_type, data in state.get("latest", {}).items():
                # Which message this was is not known, so it gets an identity that none has.
                kept[f"latest-{message_type}"] = {"type": message_type, "data": data}
                self._put(f"latest {message_type} ", [f"latest-{message_type}"])
            kept |= {one["identity"]: one | {"is_waiting": True} for one in state.get("inbox", ())}
            spent, self._messages_with_data = self._messages_with_data - kept.keys(), set(kept)
            new = new | {identity: numbers[identity] for identity in spent}
        for identity in sorted(new.keys() - self._messages_with_data):
            self._put(f"message {identity}", {"number": new[identity]})
        for identity, message in kept.items():
            fields = {name: value for name, value in message.items() if name != "identity"}
            self._put(f"message {identity}", {"number": numbers.get(identity, 0)} | fields)


def _step(step: Json) -> Json:
    outcome = step.get("outcome", "unknown")
    state = _STATES.get((outcome, step.get("undo", "")), outcome)
    word = next((word for word in ("disputed", "ruled", "attested") if step.get(word)), None)
    kept = ("fence", "overdue", "ruling", "undo_evidence")
    progress = {"state": None if state == "unknown" else state, "word": word}
    progress |= {name: step[name] for name in kept if step.get(name)}
    progress["attempt"] = step["attempt"] if step.get("attempt", 1) > 1 else None
    progress["result"] = step.get("result")
    return {name: value for name, value in progress.items() if value is not None}


def _course(state: Json, *, is_past_return: bool) -> Json:
    """Only its code knows a `StepSaga`'s point of no return, and that is read when it is opened."""
    is_cancelling = state.get("cancelling")
    phases = {
        state.get("settled"): state.get("settled"),
        "cancelling": is_cancelling,
        "retrying": state.get("retrying"),
        "past its point of no return": is_past_return,
    }
    has_returned, has_failed = state.get("has_told_parent"), state.get("has_told_failure")
    answers = {
        "failure after result": has_returned and has_failed,
        "result": has_returned,
        "failure": has_failed,
    }
    was_cancelled = state.get("is_cancelled_by_parent")
    orders = {
        "release": state.get("is_released") and not (was_cancelled and is_cancelling),
        "cancel": was_cancelled,
    }
    course = {
        "phase": _first(phases),
        "escalated": state.get("escalated"),
        "reason": is_cancelling and state.get("reason"),
        "parent": state.get("parent"),
        "answer": _first(answers),
        "order": _first(orders),
    }
    for name in ("inquire_times", "resend_times", "resume_times"):
        times = state.get("backoff_times" if name == "inquire_times" else name, 1)
        course[name] = times if times > 1 else None
    return {name: value for name, value in course.items() if value}


def _first(holds: dict[Any, Any]) -> Any:
    return next((name for name, does_hold in holds.items() if does_hold), None)
