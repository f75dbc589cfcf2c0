"""A query that sums up how each saga went, so that runs can be compared."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from typing import NamedTuple

from typing_extensions import TypedDict

from ....shared.values import Json
from ....shared.wire.envelope import data_in
from ....shared.wire.messages import INQUIRE, is_undo_id, saga_addressed
from ...core.instance import Verdict
from ..metadata import read_metadata
from . import merging
from .declaring import query
from .parking import all_sagas

# The reason that the wire format gives to the failure of a fenced command.
_FENCED = "never received"
_ROWS = """
    SELECT committed_us / 1e6, event, verdict, sent, message, instance FROM history
    WHERE saga = ? AND instance IS NOT NULL ORDER BY id
"""


class _Record(NamedTuple):
    time: float
    event: str
    verdict: str
    sent: list[Json]
    message: Json
    instance: Json

    @property
    def is_fence(self) -> bool:
        is_reply = bool(self.message.get("operationid"))
        return is_reply and data_in(self.message).get("reason") == _FENCED


class CourseOfAction(TypedDict):
    type: str
    moves_money: bool
    sent: float
    answered: float | None
    # "succeeded", "refused" or "fenced".
    outcome: str | None
    # The type of the message that gave the outcome.
    reply: str | None


class Course(TypedDict):
    id: str
    status: str
    started: float
    settled: float | None
    # The operation id under which another saga started it.
    parent: str | None
    # Each action that it sent to a participant.
    commands: list[CourseOfAction]
    # The type of each one that a participant has confirmed.
    compensations: list[str]
    # Each change in its money at risk, as (time, cents).
    at_risk: list[tuple[float, int]]
    # What first turned it back: "timeout", "relative" for its parent or a child, or "other".
    gave_up_on: str | None


@query(merging.summed)
def courses(
    db: sqlite3.Connection, *, successes: Collection[str], failures: Collection[str]
) -> list[Course]:
    """The arguments are the message types of participants' outcomes."""
    found: list[Course] = []
    code = read_metadata(db).setup.code

    def commands_in(sent: str | None) -> list[Json]:
        commands: list[Json] = json.loads(sent or "[]")
        return [*map(code.unaliased, commands)] if code else commands

    for saga, status, is_settled, started, updated in db.execute(
        f"SELECT id, status, archived, started_us / 1e6, updated_us / 1e6 FROM {all_sagas(db)}"
    ):
        records = [
            _Record(time, event, verdict, commands_in(sent), *map(_decoded, stored))
            for time, event, verdict, sent, *stored in db.execute(_ROWS, (saga,))
        ]
        is_child = records and records[0].event.startswith("child.")
        found.append(
            {
                "id": saga,
                "status": status,
                "started": started,
                "settled": updated if is_settled else None,
                "parent": records[0].message.get("operationid") if is_child else None,
                "commands": _commands(records, successes, failures),
                "compensations": _compensations(records),
                "at_risk": _changes_in_risk(records),
                "gave_up_on": _gave_up_on(records),
            }
        )
    return found


def _decoded(stored: bytes | str | None) -> Json:
    """Empty for the message of a pruned record."""
    return dict(json.loads(stored or "{}"))


def _to_participants(record: _Record) -> Iterable[Json]:
    return (c for c in record.sent if c["type"] != INQUIRE and not saga_addressed(c["to"]))


def _is_undo(command: Json) -> bool:
    return is_undo_id(command["operation_id"])


def _commands(
    records: list[_Record], successes: Collection[str], failures: Collection[str]
) -> list[CourseOfAction]:
    commands: dict[str, CourseOfAction] = {}
    for record in records:
        asked = commands.get(record.message.get("operationid", ""))
        if asked and not asked["outcome"] and record.event in (*successes, *failures):
            failure = "fenced" if record.is_fence else "refused"
            outcome = "succeeded" if record.event in successes else failure
            asked |= {"outcome": outcome, "reply": record.event, "answered": record.time}
        for command in _to_participants(record):
            if not _is_undo(command) and command["operation_id"] not in commands:
                commands[command["operation_id"]] = {
                    "type": command["type"],
                    "moves_money": bool(command["data"].get("amount_cents")),
                    "sent": record.time,
                    "answered": None,
                    "outcome": None,
                    "reply": None,
                }
    return list(commands.values())


def _compensations(records: list[_Record]) -> list[str]:
    sent = {
        c["operation_id"]: c["type"] for r in records for c in _to_participants(r) if _is_undo(c)
    }
    confirmed = {r.message.get("operationid") for r in records if r.event.endswith(".confirmed")}
    return [kind for operation, kind in sent.items() if operation in confirmed]


def _changes_in_risk(records: list[_Record]) -> list[tuple[float, int]]:
    changes, before = [], 0
    for record in records:
        if (cents := record.instance["standing"].get("at_risk_cents", 0)) != before:
            changes.append((record.time, cents - before))
            before = cents
    return changes


def _gave_up_on(records: list[_Record]) -> str | None:
    for record in records:
        # A plain `Saga` names its own statuses, so its turn may show only in what it sends.
        has_turned = record.instance["standing"]["status"] in ("cancelling", "cancelled")
        is_asked_to = (record.event, record.verdict) == ("cancel", Verdict.APPLIED)
        if not (has_turned or is_asked_to or any(map(_is_undo, _to_participants(record)))):
            continue
        if record.event == INQUIRE or record.event.startswith("child."):
            return "relative"
        # A fence or a late outcome comes only to a saga that has stopped waiting.
        is_deadline = record.message.get("arming") is not None
        is_timeout = is_deadline or record.is_fence or record.verdict == Verdict.LATE
        return "timeout" if is_timeout else "other"
    return None
