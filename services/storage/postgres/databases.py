"""For a lab: creates, recognises and drops databases on the server that `database_url` names."""

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.errors import UndefinedTable
from psycopg.sql import SQL, Identifier
from pydantic import SecretStr

from ....shared.errors import SagalabError
from ....shared.settings import Settings
from ...api.participant import Participant
from .schema import identity_of, schema_of
from .session import connect, one_line


def create(settings: Settings, name: str) -> None:
    _execute(settings, "CREATE DATABASE {}", name, "cannot create a database for the run")


def drop(settings: Settings, name: str) -> None:
    _execute(settings, "DROP DATABASE {} WITH (FORCE)", name, f"cannot drop the database {name}")


def store_identity(participant: Participant, settings: Settings) -> str | None:
    """None if the participant has never started on this database."""
    ours = schema_of(participant, settings)
    try:
        with connect(settings) as db:
            return identity_of(db, ours)
    except UndefinedTable:
        return None
    except psycopg.Error as error:
        raise SagalabError(f"cannot open PostgreSQL: {one_line(error)}") from None


def url_of(settings: Settings, name: str) -> SecretStr:
    """A URL stays one, since an application's own settings may read it too."""
    assert settings.database_url
    given = settings.database_url.get_secret_value()
    if not given.startswith(("postgresql://", "postgres://")):
        return SecretStr(make_conninfo(given, dbname=name))
    address, _, query = given.partition("?")
    scheme, _, rest = address.partition("://")
    kept = "&".join(pair for pair in query.split("&") if not pair.startswith("dbname="))
    return SecretStr(f"{scheme}://{rest.partition('/')[0]}/{name}{'?' if kept else ''}{kept}")


def _execute(settings: Settings, statement: str, name: str, failure: str) -> None:
    try:
        with connect(settings) as db:
            db.execute(SQL(statement).format(Identifier(name)))
    except psycopg.Error as error:
        raise SagalabError(f"{failure}: {one_line(error)}") from None
