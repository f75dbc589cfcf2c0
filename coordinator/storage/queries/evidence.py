"""Queries that other programs act on: the audit, a `hold` fault and a waiting client."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

from ....shared.database import fetch_rows
from ....shared.wire.messages import (
    OperationId,
    action_of_undo_inquiry,
    is_undo_id,
    operation_id,
    saga_addressed,
    step_in_round,
)
from ...steps.call_table import stored_calls
from ...steps.calls import KEPT, STEP_KINDS, CallKind, KeptSteps, Progress
from ...steps.moves import StepState, Word
from .. import history
from ..metadata import count_actions, read_metadata
from ..parked import PARKED_IDS
from ..schema import read_checkpoint
from ..workflow_plans import calls_of_all_rounds, steps_among
from . import merging, rounds
from .answers import Claim, Receipts, SentCommand, StepReport, TypeClaims
from .declaring import query
from .parking import all_sagas, parked_messages

_AFTER_ANY_ID = "\U0010ffff"
_PLAN_VERSIONS = """
    SELECT s.id, s.started_us,
        coalesce(json_extract(h.instance, '$.started_under'), json_extract(h.instance, '$.version'))
    FROM sagas s JOIN history h ON h.id = s.head WHERE s.id > ? AND s.id <= ?
"""
# The round is that of the row before, since the ruling may have let the next one begin.
_DONE_BY_HAND = """
    SELECT saga, fact.key, (SELECT instance ->> 'round' FROM history
        WHERE saga = h.saga AND id < h.id AND instance IS NOT NULL ORDER BY id DESC LIMIT 1)
    FROM history h, json_each(facts) fact
    WHERE saga > ? AND saga <= ? AND event = 'resolve' AND fact.value = 'by hand'
"""
_REMARKS = """
    SELECT s.id, s.status != 'completed' AND h.instance ->> 'has_kept' AS has_kept,
        h.instance ->> 'has_handwork' AS has_handwork
    FROM sagas s JOIN history h ON h.id = s.head
    WHERE s.id > ? AND s.id <= ? AND (has_kept OR has_handwork)
"""
_IS_TROUBLED = """
    SELECT escalated OR disputed
        OR id IN (SELECT saga FROM parked) OR id IN (SELECT saga FROM parked_functions)
    FROM sagas WHERE id = ?
"""
_IN_DOUBT = (Word.ATTESTED, Word.DISPUTED)

# The saga id before the first, and the last.
IdRange = tuple[str, str]


@query(merging.claims)
def claims(
    db: sqlite3.Connection,
    *,
    with_commands: bool = True,
    after: str = "",
    through: str = _AFTER_ANY_ID,
    limit: int = -1,
) -> TypeClaims:
    """For the audit: what the coordinator says of each saga, and the actions that it sent.

    It covers the first `limit` sagas by id, of those after `after` and up to `through`.
    """
    metadata = read_metadata(db)
    found: dict[str, Claim] = {
        saga: {"head": head, "status": status, "settled": settled, "since_us": at, "commands": {}}
        for saga, head, status, settled, at in db.execute(
            # A parked saga has records to come, whatever it has made of those so far.
            f"SELECT id, head, status, archived AND id NOT IN {PARKED_IDS}, updated_us"
            f" FROM {all_sagas(db)} WHERE id > ? AND id <= ? ORDER BY id LIMIT ?",
            (after, through, limit),
        )
    }
    ids = (after, max(found, default=after))
    code = metadata.setup.code
    plans = code.plans if code else []
    if code and code.workflow:
        _add_parents_and_rounds(db, ids, found)
        if with_commands:
            _add_own_plans(db, code.workflow, ids, found)
    elif code and with_commands:
        _add_declared_outcomes(db, found)
        for saga_id, started_us, version in db.execute(_PLAN_VERSIONS, ids):
            if saga_id in found and (plan := code.plan_of(version, started_us)):
                found[saga_id]["plan"] = next(n for n, one in enumerate(plans) if one is plan)
    if with_commands:
        for (saga_id,) in db.execute(
            "SELECT id FROM sagas WHERE id > ? AND id <= ? AND disputed", ids
        ):
            found[saga_id]["disputed"] = True
        for saga_id, has_kept, has_handwork in db.execute(_REMARKS, ids):
            if has_kept:
                found[saga_id]["has_kept"] = True
            if has_handwork:
                found[saga_id]["has_handwork"] = True
        for saga_id, fact, round in db.execute(_DONE_BY_HAND, ids):
            step = step_in_round(fact.removesuffix(" done"), round or 1)
            found[saga_id].setdefault("done_by_hand", []).append(step)
        for saga_id, event, sent, facts in db.execute(
            "SELECT saga, event, sent, facts FROM history"
            " WHERE saga > ? AND saga <= ? AND sent IS NOT NULL ORDER BY saga, id",
            ids,
        ):
            for command in json.loads(sent):
                kind, operation = command["type"], command["operation_id"]
                if action := action_of_undo_inquiry(kind, operation, command["data"]):
                    # A compensation is withdrawn because it was made by hand, because its action
                    # was ruled to have failed, or because the saga is terminating.
                    is_failure = "failed" in json.loads(facts or "{}").values()
                    withdrawn = found[saga_id].setdefault("undone_by_hand", {})
                    is_by_hand = event == "resolve" and not is_failure
                    withdrawn[action] = withdrawn.get(action, False) or is_by_hand
                if saga_addressed(command["to"]):
                    continue  # No ledger shows what one saga tells another.
                if command["type"] != "inquire" and not is_undo_id(command["operation_id"]):
                    found[saga_id]["commands"][operation] = (
                        cast(SentCommand, code.unaliased(command)) if code else command
                    )
    return {
        "sagas": found,
        "steps": {
            name: cast(StepReport, step.model_dump()) for name, step in metadata.steps.items()
        },
        "plans": [plan.model_dump()["steps"] for plan in plans],
        "is_workflow": bool(code and code.workflow),
        "replaying": read_checkpoint(db).position < metadata.replay_until,
        "generation": count_actions(db),
    }


def _add_parents_and_rounds(db: sqlite3.Connection, ids: IdRange, found: dict[str, Claim]) -> None:
    for saga_id, parent, round in db.execute(
        "SELECT id, (SELECT value ->> 'parent' FROM parts WHERE saga = s.id AND name = 'course'),"
        " (SELECT instance ->> 'round' FROM history WHERE history.id = head)"
        f" FROM sagas s WHERE id > ? AND id <= ? AND {history.HAS_STARTED}",
        ids,
    ):
        if saga_id in found:
            found[saga_id]["parent"] = parent
            if round:
                found[saga_id]["round"] = round


def _add_own_plans(
    db: sqlite3.Connection, saga_type: str, ids: IdRange, found: dict[str, Claim]
) -> None:
    for saga_id, parts in history.parts_of_each(
        db, "saga > ? AND saga <= ?", *ids, with_earlier=True
    ):
        if claim := found.get(saga_id):
            calls = calls_of_all_rounds(parts, _first_round(db, saga_id, claim))
            claim["steps"] = cast(dict[str, StepReport], steps_among(calls, saga_type, saga_id))
            _add_outcomes(db, saga_id, claim, parts, calls)
            for name, step in claim["steps"].items():
                # Only a cancel sends a compensation for a step that the function went on without.
                action = operation_id(saga_type, saga_id, name)
                if step["refused"] and step["undone"]:
                    is_earlier = OperationId.parse(action).round < claim.get("round", 1)
                    if is_earlier or claim["status"] not in ("cancelling", "cancelled"):
                        claim.setdefault("undone_by_hand", {})[action] = True


def _add_declared_outcomes(db: sqlite3.Connection, found: dict[str, Claim]) -> None:
    ids = [id for id, one in found.items() if not one["settled"] or one["status"] == "terminated"]
    for saga_id, parts in history.parts_of_each(db, f"saga IN {history.IDS}", json.dumps(ids)):
        if calls := stored_calls(parts):
            _add_outcomes(db, saga_id, found[saga_id], parts, calls)


def _add_outcomes(
    db: sqlite3.Connection,
    saga_id: str,
    claim: Claim,
    parts: Mapping[str, str],
    calls: Sequence[Progress],
) -> None:
    is_open = not claim["settled"]
    steps = [one for one in calls if one.call.kind in STEP_KINDS and not one.call.harmless]
    # An open saga is still finding out about these.
    certain = [one for one in steps if not (is_open and one.word in _IN_DOUBT)]
    committed = {
        one.key: one.stands
        for one in certain
        if one.is_committed or one.state is StepState.TERMINATED
    }
    round, (is_troubled,) = claim.get("round", 1), db.execute(_IS_TROUBLED, (saga_id,)).fetchone()
    has_committed = round > 1 or any(one.is_committed for one in calls)
    if not (is_open or committed or has_committed):
        return
    is_busy = len(certain) < len(steps) or any(map(_is_unfinished, steps))
    claim["outcomes"] = {
        "first_round": _first_round(db, saga_id, claim),
        "committed": committed,
        "listed": (KEPT.get(parts) or KeptSteps()).listed(),
        "succeeded": [one.key for one in certain if one.state is StepState.SUCCEEDED],
        "is_at_rest": claim["status"] == "pending"
        and has_committed
        and not (is_busy or is_troubled),
    }


def _first_round(db: sqlite3.Connection, saga_id: str, claim: Claim) -> int:
    return rounds.first_round(db, saga_id) if "round" in claim else 1


def _is_unfinished(step: Progress) -> bool:
    if step.state is StepState.UNKNOWN:
        return step.call.kind is not CallKind.CHILD  # A child that runs is judged by itself.
    return not step.is_clear


@query(merging.summed)
def seen(db: sqlite3.Connection, *, sagas: Sequence[str], kind: str) -> list[str]:
    """For `hold`: the sagas that have committed this event, or had this command acknowledged."""
    rows = db.execute(
        """
        SELECT DISTINCT saga FROM history WHERE saga IN (SELECT value FROM json_each(:sagas))
        AND (event GLOB :kind OR EXISTS (
            SELECT 1 FROM json_each(sent) command WHERE command.value ->> 'type' GLOB :kind
            AND NOT EXISTS (
                SELECT 1 FROM outbox WHERE CAST(body AS TEXT) ->> 'type' GLOB :kind
                -- A command to another saga has that saga's id as its key.
                AND (outbox.key = saga
                    OR CAST(body AS TEXT) ->> 'operationid' = command.value ->> 'operation_id'))))
        """,
        {"sagas": json.dumps(sagas), "kind": kind},
    )
    return [saga_id for (saga_id,) in rows]


@query(merging.summed)
def receipts(
    db: sqlite3.Connection, *, sagas: Sequence[str], messages: Mapping[str, Sequence[str]]
) -> Receipts:
    """For a client that has missed notifications: these sagas' statuses, and verdicts.

    `messages` has ids by saga. A resend is found by the id that it had when it was first sent.
    """
    rows = fetch_rows(
        db,
        4,
        "SELECT message_id, saga, verdict, note"
        " FROM json_each(?) its CROSS JOIN json_each(its.value) one"
        " CROSS JOIN history INDEXED BY history_by_sending"
        " WHERE saga = its.key AND sending = one.value ORDER BY history.id",
        json.dumps(messages),
    )
    verdicts: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for message_id, saga_id, verdict, note in rows:
        verdicts[saga_id][message_id] = verdict, note
    statuses = db.execute(
        "SELECT id, status, archived FROM sagas WHERE id IN (SELECT value FROM json_each(?))",
        (json.dumps(sagas),),
    )
    return {
        "checkpoint": read_checkpoint(db).position,
        "sagas": {saga_id: (status, bool(has_ended)) for saga_id, status, has_ended in statuses},
        "verdicts": verdicts,
        "parked": parked_messages(db, sagas),
        "stalled": {},
    }
