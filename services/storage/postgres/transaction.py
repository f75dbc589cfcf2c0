"""What one transaction reads and writes, beside other processes of the same participant.

Work under way and unsent messages have an owner: a random number, on which its session holds an
advisory lock. PostgreSQL frees the lock when the session ends, and only then can they be adopted.

Calls that have a limit are all made by the session that holds one further lock. The others record
them under an owner that is never alive, and so that session adopts them.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from psycopg.errors import DeadlockDetected

from ....shared.outbox.table import Outgoing
from ....shared.tracing.spans import EXPIRED_A_PASS, Span, now_us, span_of_row, span_row
from ...protocol.records import (
    EVENTS_KEY,
    RECORD_COLUMNS,
    Changes,
    EventCopy,
    OperationRecord,
    kept_event,
    kept_row,
)
from .schema import Connection, lock_key

# PostgreSQL's lock table has a fixed size, so a larger batch takes one exclusive lock, the gate.
_LOCKS_MAX = 512
_UNDER_WAY = "(action = 'under way' OR undo = 'under way')"
_NOBODY = -1
_RECORD = ", ".join(RECORD_COLUMNS)
_REPLACE_RECORD = """
    ON CONFLICT (id) DO UPDATE SET
        action = excluded.action, undo = excluded.undo, outcome = excluded.outcome,
        action_asked = excluded.action_asked, undo_asked = excluded.undo_asked,
        decided_us = excluded.decided_us, undone_us = excluded.undone_us,
        open_attempt = excluded.open_attempt, is_unwanted = excluded.is_unwanted,
        name = excluded.name, command = excluded.command, pruned = excluded.pruned,
        last_error = excluded.last_error, owner = coalesce(excluded.owner, operations.owner)
"""
# PostgreSQL's JSON operators refuse a text with \u0000 in it, which an error's words may have.
_OPERATION_OF_SPAN = """substring(attributes FROM '"saga.operation_id":"([^"]*)"')"""
_NOTE_RESENDING = """
    ON CONFLICT (message_id) DO UPDATE SET sequence = excluded.sequence, time_us = excluded.time_us
"""


class PostgresTransaction:
    def __init__(
        self,
        db: Connection,
        ours: str,
        owner: int = 0,
        limited: Sequence[str] = (),
        *,
        alone: bool = False,
    ) -> None:
        """`limited` names the operations that have a limit.

        A batch that is to run `alone` waits until no other is open, and keeps them out.
        """
        self._limited = limited
        self.tx = db
        self._ours = ours
        self._owner = owner
        self._alone = alone

    def is_ended_by(self, error: Exception) -> bool:
        """After a deadlock, the rest of the batch would wait a second for each of its locks."""
        return isinstance(error, DeadlockDetected)

    def lock(self, operation_ids: Collection[str]) -> dict[str, OperationRecord]:
        if not operation_ids:
            return {}
        gate = lock_key(self._ours, " gate")
        if self._alone or len(operation_ids) > _LOCKS_MAX:
            self.tx.execute("SELECT pg_advisory_xact_lock(%s)", [gate])
        else:
            self.tx.execute("SELECT pg_advisory_xact_lock_shared(%s)", [gate])
            # Every process locks in the same order, so that two batches cannot deadlock.
            keys = sorted(lock_key(self._ours, operation) for operation in operation_ids)
            self.tx.execute("SELECT pg_advisory_xact_lock(unnest(%s::bigint[]))", [keys])
        # This is a separate statement, so that it sees what the locks' last holders committed.
        return {r.id: r for r in self._select("id = ANY(%s)", list(operation_ids))}

    def may_call(self, operation: str) -> bool:
        return operation not in self._limited or self._makes_limited_calls

    @cached_property
    def _makes_limited_calls(self) -> bool:
        """The lock outlasts the transaction, and a session that has it gets it again."""
        key = lock_key(self._ours, " limited calls")
        return self.tx.execute("SELECT pg_try_advisory_lock(%s)", [key]).fetchone() == (True,)

    def save(self, changes: Changes) -> list[Outgoing]:
        def new_owner(record: OperationRecord) -> int | None:
            if record.id not in changes.begun:
                return None
            return self._owner if self.may_call(record.name) else _NOBODY

        records = [(*record.as_row(), new_owner(record)) for record in changes.records.values()]
        self._insert(f"operations ({_RECORD}, owner)", records, _REPLACE_RECORD)
        self._insert("spans", [span_row(span) for span in changes.spans])
        self._insert(
            "complaints", [(*c[:3], c[3].replace("\0", "")) for c in changes.message_problems]
        )
        self._insert("sent_events", [(*event, now_us()) for event in changes.sent_events])
        if changes.forgotten:
            self._forget(changes)
        has_events = any(m.key == EVENTS_KEY for m in (*changes.outgoing, *changes.sent))
        if has_events:
            self._lock_events()
        self._insert("kept_events", [*map(kept_row, changes.kept_events)], _NOTE_RESENDING)
        if changes.sent:
            rows = [message.row for message in changes.sent]
            self.tx.execute(f"DELETE FROM {self._ours}.outbox WHERE id = ANY(%s)", [rows])
        self._store_outgoing(changes.outgoing)
        replies = [message for message in changes.outgoing if message.key != EVENTS_KEY]
        return replies + self._claim_events() if has_events else replies

    def adopt(self) -> tuple[list[OperationRecord], list[Outgoing]]:
        barred = [name for name in self._limited if not self.may_call(name)]
        calls = f"{_UNDER_WAY} AND name <> ALL(%s)"
        # Another process may have taken the inquiry that said so.
        unwanted = self._select(f"owner = %s AND is_unwanted AND {calls}", self._owner, barred)
        found = self.tx.execute(
            f"""
            WITH owners AS MATERIALIZED (
                SELECT owner FROM {self._ours}.outbox
                UNION SELECT owner FROM {self._ours}.operations WHERE {calls}
            ) SELECT owner FROM owners WHERE owner <> %s AND pg_try_advisory_xact_lock(owner)
            """,
            [barred, self._owner],
        )
        dead = [owner for (owner,) in found]
        if not dead:
            return unwanted, []
        self._lock_events()
        records = self._take("operations", _RECORD, f"owner = ANY(%s) AND {calls}", dead, barred)
        unsent = self._take_outgoing("owner = ANY(%s)", dead) + self._claim_events()
        return unwanted + [OperationRecord.of_row(row) for row in records], unsent

    def kept_subjects(self) -> list[str]:
        query = f"SELECT DISTINCT subject FROM {self._ours}.kept_events"
        return [subject for (subject,) in self.tx.execute(query)]

    def kept_events(self, subject: str, limit: int | None) -> list[Outgoing]:
        query = f"SELECT * FROM {self._ours}.kept_events WHERE subject = %s ORDER BY id DESC"
        rows = self.tx.execute(f"{query} LIMIT %s", [subject, limit])
        return [kept_event(row) for row in rows][::-1]

    def forget_events(self, subject: str, before_us: int) -> None:
        events = f"FROM {self._ours}.kept_events WHERE subject = %(subject)s"
        first_to_stay = f"SELECT id {events} AND time_us >= %(before)s ORDER BY id LIMIT 1"
        end = f"coalesce(({first_to_stay}), (SELECT max(id) + 1 {events}))"
        self._lock_events()
        self.tx.execute(
            f"DELETE {events} AND id < {end}", {"subject": subject, "before": before_us}
        )

    def expire(self, before_us: int) -> int:
        self.tx.execute(f"DELETE FROM {self._ours}.complaints WHERE time_us < %s", [before_us])
        events = self._expire("sent_events", "time_us", before_us)
        return events + self._expire("spans", "end_us", before_us)

    def sent_events(self) -> list[EventCopy]:
        rows = self.tx.execute(f"SELECT * FROM {self._ours}.sent_events")
        return [EventCopy(*row[:-2]) for row in rows]

    def unsent_events(self) -> list[EventCopy]:
        rows = self.tx.execute(f"SELECT * FROM {self._ours}.outbox WHERE key = %s", [EVENTS_KEY])
        return [EventCopy.of(Outgoing(*row[:6])) for row in rows]

    def operations(self, prefix: str, containing: str = "") -> list[OperationRecord]:
        where = "id BETWEEN %s AND %s AND strpos(id, %s) > 0"
        return self._select(where, prefix, f"{prefix}\x7f", containing)

    def operations_after(self, id: str, limit: int) -> list[OperationRecord]:
        return self._select("id > %s ORDER BY id LIMIT %s", id, limit)

    def spans(self, saga_id: str, containing: str = "") -> list[Span]:
        query = f"SELECT * FROM {self._ours}.spans WHERE saga = %s AND strpos(attributes, %s) > 0"
        return [span_of_row(row) for row in self.tx.execute(query, [saga_id, containing])]

    def message_problems(self, limit: int) -> list[tuple[int, str, str, str]]:
        query = f"SELECT * FROM {self._ours}.complaints ORDER BY id DESC LIMIT %s"
        return [row[:4] for row in self.tx.execute(query, [limit])]

    def last_decided_us(self) -> int | None:
        query = f"SELECT max(coalesce(undone_us, decided_us)) FROM {self._ours}.operations"
        moment: int | None = self.tx.execute(query).fetchall()[0][0]
        return moment

    def _forget(self, changes: Changes) -> None:
        sagas = changes.forgotten_sagas
        self.tx.execute(
            f"DELETE FROM {self._ours}.spans WHERE saga = ANY(%s)"
            f" AND {_OPERATION_OF_SPAN} = ANY(%s)",
            [sagas, changes.forgotten_operations],
        )
        self.tx.execute(f"DELETE FROM {self._ours}.complaints WHERE saga = ANY(%s)", [sagas])

    def _expire(self, table: str, column: str, before_us: int) -> int:
        table = f"{self._ours}.{table}"
        oldest = f"id < (SELECT min(id) FROM {table}) + %s"
        delete = f"DELETE FROM {table} WHERE {column} < %s AND {oldest}"
        return self.tx.execute(delete, [before_us, EXPIRED_A_PASS]).rowcount

    def _store_outgoing(self, messages: Sequence[Outgoing]) -> None:
        if not messages:
            return
        draw = f"SELECT nextval('{self._ours}.outbox_id_seq') FROM generate_series(1, %s)"
        rows = []
        for m, (row,) in zip(messages, self.tx.execute(draw, [len(messages)]), strict=True):
            m.row, owner = row, None if m.key == EVENTS_KEY else self._owner
            rows.append((m.key, m.subject, m.message_id, m.traceparent, m.body, row, owner))
        self._insert("outbox", rows)

    def _lock_events(self) -> None:
        """The lock is held until the commit, so that events get their ids in commit order."""
        self.tx.execute("SELECT pg_advisory_xact_lock(%s)", [lock_key(self._ours, " events")])

    def _claim_events(self) -> list[Outgoing]:
        """Claim unsent events. Each subject has one sender at a time, which keeps its events in
        order.

        A process that still has events to send to a subject also takes the new ones for it.
        """
        others = f"SELECT subject FROM {self._ours}.outbox WHERE key = %s AND owner <> %s"
        claimable = f"owner IS NULL AND subject NOT IN ({others})"
        return self._take_outgoing(claimable, EVENTS_KEY, self._owner)

    def _take_outgoing(self, where: str, *values: object) -> list[Outgoing]:
        taken = (Outgoing(*row[:6]) for row in self._take("outbox", "*", where, *values))
        return sorted(taken, key=lambda message: message.row)

    def _take(self, table: str, columns: str, where: str, *values: object) -> list[Any]:
        chosen = f"SELECT id FROM {self._ours}.{table} WHERE {where} FOR UPDATE SKIP LOCKED"
        update = f"UPDATE {self._ours}.{table} SET owner = %s WHERE id IN ({chosen})"
        return self.tx.execute(f"{update} RETURNING {columns}", [self._owner, *values]).fetchall()

    def _insert(self, table: str, rows: Sequence[Sequence[Any]], clause: str = "") -> None:
        if rows:
            places = ", ".join(["%s"] * len(rows[0]))
            insert = f"INSERT INTO {self._ours}.{table} VALUES ({places}) {clause}"
            self.tx.cursor().executemany(insert, rows)

    def _select(self, where: str, *values: object) -> list[OperationRecord]:
        rows = self.tx.execute(
            f"SELECT {_RECORD} FROM {self._ours}.operations WHERE {where}", values
        )
        return [OperationRecord.of_row(row) for row in rows]
