"""Our tables live in a schema of their own; the participant's are wherever its SQL puts them."""

from hashlib import blake2b
from typing import Any

import psycopg

from ....shared.database import check_version
from ....shared.errors import SagalabError
from ....shared.settings import Settings
from ...api.participant import Participant

Connection = psycopg.Connection[Any]

_NAME_LENGTH_MAX = 63
# `owner` is the session that is carrying out the work, or sending the message.
_MIGRATIONS = (
    """
    CREATE TABLE {ours}.identity AS SELECT left(md5(gen_random_uuid()::text), 12) AS identity;

    CREATE TABLE {ours}.operations (
        id text COLLATE "C" PRIMARY KEY,
        name text NOT NULL,
        action text NOT NULL,
        undo text NOT NULL,
        command text NOT NULL,
        outcome text NOT NULL,
        action_asked text,
        undo_asked text,
        received_us bigint NOT NULL,
        decided_us bigint,
        undone_us bigint,
        owner bigint
    );
    CREATE INDEX ON {ours}.operations (owner) WHERE action = 'under way' OR undo = 'under way';
    CREATE INDEX ON {ours}.operations (coalesce(undone_us, decided_us));

    CREATE TABLE {ours}.outbox (
        key text NOT NULL,
        subject text NOT NULL,
        message_id text NOT NULL,
        traceparent text,
        body bytea NOT NULL,
        id bigserial PRIMARY KEY,
        owner bigint
    );

    CREATE TABLE {ours}.spans (
        saga text NOT NULL,
        trace_id text NOT NULL,
        span_id text NOT NULL,
        parent_id text,
        service text NOT NULL,
        name text NOT NULL,
        start_us bigint NOT NULL,
        end_us bigint NOT NULL,
        attributes text NOT NULL,
        links text,
        id bigserial PRIMARY KEY
    );
    CREATE INDEX ON {ours}.spans (saga);

    CREATE TABLE {ours}.complaints (
        time_us bigint, saga text, message text, reason text, id bigserial PRIMARY KEY
    );
    """,
)
# Only a participant that publishes events has this part of the schema. Release 0.1.0 ignores it.
_EVENT_MIGRATIONS = (
    """
    CREATE TABLE {ours}.sent_events (
        message_id text NOT NULL,
        subject text NOT NULL,
        type text NOT NULL,
        saga text NOT NULL,
        operation_id text,
        sequence bigint,
        time_us bigint NOT NULL,
        id bigserial PRIMARY KEY
    );
    """,
    """
    CREATE TABLE {ours}.kept_events (
        subject text NOT NULL,
        message_id text NOT NULL UNIQUE,
        traceparent text,
        body bytea NOT NULL,
        sequence bigint NOT NULL,
        time_us bigint NOT NULL,
        id bigserial,
        PRIMARY KEY (subject, id)
    );
    """,
)


def schema_of(participant: Participant, settings: Settings) -> str:
    """The schema's name, quoted for SQL. Neither part of the name can contain a quote."""
    name = f"{settings.namespace}_{participant.name}"
    if len(name) > _NAME_LENGTH_MAX:
        raise SagalabError(
            f"the schema {name} is past PostgreSQL's {_NAME_LENGTH_MAX} characters: "
            "shorten the namespace"
        )
    return f'"{name}"'


def lock_key(ours: str, name: str) -> int:
    """Advisory locks are numbers, shared by the whole database."""
    return int.from_bytes(blake2b(f"{ours}{name}".encode(), digest_size=8).digest(), signed=True)


def migrate(db: Connection, ours: str, participant: Participant, *, create: bool) -> str:
    """Run all missing migrations in one transaction, and return the store's identity."""
    parts = {
        "participant": [script.format(ours=ours) for script in _MIGRATIONS],
        "events": [script.format(ours=ours) for script in _EVENT_MIGRATIONS if participant.events],
        "own": participant.postgres or (),
    }
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", [lock_key(ours, " migration")])
        if db.execute("SELECT to_regclass(%s)", [f"{ours}.versions"]).fetchone() == (None,):
            if not create:
                raise SagalabError(f"PostgreSQL has no schema {ours}, and create_schema is off")
            # IF NOT EXISTS would need the right to create schemas even when this one is there.
            if db.execute("SELECT to_regnamespace(%s)", [ours]).fetchone() == (None,):
                db.execute(f"CREATE SCHEMA {ours}")
            db.execute(f"CREATE TABLE {ours}.versions (part text, version integer)")
        versions = dict(db.execute(f"SELECT part, max(version) FROM {ours}.versions GROUP BY 1"))
        for part, migrations in parts.items():
            found = versions.get(part, 0)
            check_version(f"{ours} ({part})", found, len(migrations), may_migrate=create)
            for version, script in enumerate(migrations[found:], found + 1):
                db.execute(script)
                db.execute(f"INSERT INTO {ours}.versions VALUES (%s, %s)", [part, version])
        ((identity,),) = db.execute(f"SELECT identity FROM {ours}.identity")
    return str(identity)
