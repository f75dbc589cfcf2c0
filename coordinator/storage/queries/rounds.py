"""One round of a workflow, as its history has it.

The record that ends a round also begins the next, so its row belongs to both.
"""

import json
import sqlite3
from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from ....shared.values import Json
from ....shared.wire.envelope import Envelope
from ....shared.wire.messages import OperationId
from ...core.state import EARLIER, FIELDS, Changes, SagaState, changes_in
from ...steps.call_table import stored_calls
from ...steps.calls import CALLS, PROGRESS
from ...steps.moves import StepState
from ...workflows.business_keys import FORWARD, Received
from ...workflows.mailbox import EARLIER_MESSAGES, MESSAGES
from ...workflows.rounds import EARLIER_STEPS
from .. import history

# In place of a round's number: the current round's state, with the history of all.
ALL_ROUNDS = 0
_NEXT_ROW = """
    SELECT id, coalesce(instance ->> 'round', 1) FROM history
    WHERE saga = ? AND id >= ? AND instance IS NOT NULL ORDER BY id LIMIT 1
"""


class Rows(NamedTuple):
    """The ids of the first and the last."""

    first: int
    last: int


ALL_ROWS = Rows(0, 2**63 - 1)


class Round(NamedTuple):
    number: int
    rows: Rows
    # The saga's rounds that are stored.
    earliest: int
    current: int


def first_round(db: sqlite3.Connection, saga: str) -> int:
    """The earliest that is not pruned."""
    rows = db.execute(
        "SELECT iif(message IS NULL, instance ->> 'round', 1) FROM history"
        " WHERE saga = ? AND instance IS NOT NULL ORDER BY id LIMIT 1",
        (saga,),
    )
    return next((round for (round,) in rows if round), 1)


def find(db: sqlite3.Connection, saga: str, wanted: int | None) -> Round:
    """The stored round that is nearest to the one wanted, which by default is the current one."""
    head, current = db.execute(
        "SELECT head, coalesce(instance ->> 'round', 1) FROM sagas s"
        " JOIN history h ON h.id = head WHERE s.id = ?",
        (saga,),
    ).fetchone() or (0, 1)
    if current == 1:
        return Round(1, ALL_ROWS, 1, 1)

    def row_that_began(round: int) -> int:
        def next_row(row: int) -> tuple[int, int]:
            found: tuple[int, int] = db.execute(_NEXT_ROW, (saga, row)).fetchone()
            return found

        return next_row(bisect_left(range(head), round, key=lambda row: next_row(row)[1]))[0]

    earliest = first_round(db, saga)
    if wanted == ALL_ROUNDS:
        return Round(current, ALL_ROWS, earliest, current)
    number = current if wanted is None else min(max(wanted, earliest), current)
    first = row_that_began(number) if number > 1 else 0
    last = row_that_began(number + 1) if number < current else ALL_ROWS.last
    return Round(number, Rows(first, last), earliest, current)


def split_facts(facts: Json) -> tuple[Json, Json]:
    """Of a row between two rounds: the facts of the round that it ends, and those of the next."""
    pairs = [*facts.items()]
    turn = [*facts].index("round") if "round" in facts else 0
    return dict(pairs[: turn + 1]), dict(pairs[turn:])


def finished_state(db: sqlite3.Connection, saga: str, round: Round, now: SagaState) -> SagaState:
    """The saga as it was at the end of that round, with all that it has learnt of its steps since.

    The record that ended the round also cleared its calls, so no row has them in that state.
    """
    state, written = _before_its_last_record(db, saga, round, now), Changes()
    query = "SELECT message, facts, changes FROM history WHERE id = ?"
    body, facts, changes = db.execute(query, (round.rows.last,)).fetchone()
    calls = {one.step: one for one in stored_calls(state.parts)}
    names = {EARLIER_STEPS.prefix + step for step in calls}
    names |= {name for name in changes_in(changes) if name.startswith(EARLIER_STEPS.prefix)}
    earlier = [one for _, one in EARLIER_STEPS.all_in(_parts(db, saga, sorted(names)))]
    latest = [*(replace(one.progress, call=one.call) for one in earlier), *stored_calls(now.parts)]
    for step in latest:
        made = OperationId("", "", step.step)
        if (then := calls.get(step.step)) and step.call.to:
            calls[step.step] = replace(step, key=then.key, call=then.call, result=then.result)
        elif made.round == round.number and step.call.to:
            calls[step.step] = replace(step, key=made.key)

    ending, _ = split_facts(json.loads(facts or "{}"))
    for one in calls.values():
        if one.state is StepState.UNKNOWN and not one.call.to:
            one.state = StepState.SUCCEEDED
            if ending.get(one.key) == "received":
                last = _received(Envelope.model_validate_json(body))
                one.question, one.result = last.identity, one.call.answer_for(last.type, last.data)
        CALLS.put(written, one.key, one.call)
        PROGRESS.put(written, one.key, one)
        kinds = (MESSAGES, EARLIER_MESSAGES) if one.question else ()
        for text in _parts(db, saga, [kind.prefix + one.question for kind in kinds]).values():
            written[MESSAGES.prefix + one.question] = text
    state.apply(state.instance, written)
    return state


def _before_its_last_record(
    db: sqlite3.Connection, saga: str, round: Round, now: SagaState
) -> SagaState:
    assert now.instance
    state = SagaState(replace(now.instance, round=round.number), {FIELDS: "null"})
    before = db.execute(
        "SELECT instance FROM history WHERE saga = ? AND id < ? AND instance IS NOT NULL"
        " ORDER BY id DESC LIMIT 1",
        (saga, round.rows.last),
    ).fetchone()
    # Otherwise one record began and ended it, and only its notifications are known.
    if before and (instance := history.instance_of(before[0])).round == round.number:
        changes = db.execute(
            "SELECT key, value FROM history, json_each(changes)"
            " WHERE saga = ? AND history.id < ? AND key < ? ORDER BY history.id",
            (saga, round.rows.last, EARLIER),
        )
        state.apply(instance, dict(changes))
    return state


def _received(message: Envelope) -> Received:
    return Received(**message.data) if message.type == FORWARD else Received.of(message)


def _parts(db: sqlite3.Connection, saga: str, names: list[str]) -> dict[str, str]:
    query = f"SELECT name, value FROM parts WHERE saga = ? AND name IN {history.IDS}"
    return dict(db.execute(query, (saga, json.dumps(names))))
