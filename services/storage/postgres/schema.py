"""Our tables live in a schema of their own; the participant's are wherever its SQL puts them."""

from hashlib import blake2b
from typing import Any

import psycopg

from ....shared.database import check_version
from ....shared.errors import SagalabError
from ....shared.outbox import application
from ....shared.settings import Settings
from ...api.participant import Participant
from ...migrations.postgres import EVENTS, RECORDS

Connection = psycopg.Connection[Any]

_NAME_LENGTH_MAX = 63
_SCHEMA = {"participant": RECORDS, "events": EVENTS}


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
    parts = {part: [one.format(ours=ours) for one in scripts] for part, scripts in _SCHEMA.items()}
    if participant.outbox:
        parts["application"] = [one.format(ours=ours) for one in application.POSTGRES_MIGRATIONS]
    parts["own"] = list(participant.postgres or ())
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", [lock_key(ours, " migration")])
        if db.execute("SELECT to_regclass(%s)", [f"{ours}.versions"]).fetchone() == (None,):
            if not create:
                raise SagalabError(f"PostgreSQL has no schema {ours}, and create_schema is off")
            # IF NOT EXISTS would need the right to create schemas even when this one is there.
            if db.execute("SELECT to_regnamespace(%s)", [ours]).fetchone() == (None,):
                db.execute(f"CREATE SCHEMA {ours}")
            db.execute(f"CREATE TABLE {ours}.versions (part text, version integer)")
        versions = _versions(db, ours)
        for part, migrations in parts.items():
            found = versions.get(part, 0)
            check_version(f"{ours} ({part})", found, len(migrations), may_migrate=create)
            for version, script in enumerate(migrations[found:], found + 1):
                db.execute(script)
                db.execute(f"INSERT INTO {ours}.versions VALUES (%s, %s)", [part, version])
        return identity_of(db, ours)


def identity_of(db: Connection, ours: str) -> str:
    ((identity,),) = db.execute(f"SELECT identity FROM {ours}.identity")
    return str(identity)


def check_is_migrated(db: Connection, ours: str) -> None:
    """For a reader, which changes nothing and so cannot migrate."""
    versions = _versions(db, ours)
    for part, scripts in _SCHEMA.items():
        if versions.get(part, 0) < len(scripts):
            raise SagalabError(f"the schema {ours} awaits a migration: start its participant once")
        check_version(f"{ours} ({part})", versions[part], len(scripts), may_migrate=False)


def _versions(db: Connection, ours: str) -> dict[str, int]:
    return dict(db.execute(f"SELECT part, max(version) FROM {ours}.versions GROUP BY 1"))
