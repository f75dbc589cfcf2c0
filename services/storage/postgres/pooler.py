"""Notices a pooler that lends a session for one transaction at a time.

A process owns its work through a lock that its session holds. Behind such a pooler the lock would
stay with a session that others use, and outlive the process, whose work nobody would then adopt.
"""

from collections.abc import Callable
from contextlib import closing
from selectors import EVENT_READ, DefaultSelector

from ....shared.errors import SagalabError
from .schema import Connection

_BACKEND = b"SELECT pg_backend_pid()"
_SECOND_SESSION_S = 1.0
_SHARED = (
    "database_url leads to a pooler in transaction mode, and a participant needs a session of its "
    "own: connect to PostgreSQL directly, or set the pool's mode to session"
)


def refuse_shared_sessions(db: Connection, connect: Callable[[], Connection]) -> int:
    """Return the id of the server process that serves `db`. Call it before taking any lock."""
    own = _backend_of(db)
    if own != db.info.backend_pid:  # A proxy announces an id of its own making.
        # A pool hands out either the session that was used last, or each in turn.
        with closing(connect()) as other:
            if _backend_if_free(other) == own:
                raise SagalabError(_SHARED)
        check_session(_backend_of(db), own)
        check_session(_backend_of(db), own)
    return own


def check_session(backend: int, own: int) -> None:
    """A busy pool can pass the first check by chance, so each transaction makes this one."""
    if backend != own:
        raise SagalabError(_SHARED)


def _backend_of(db: Connection) -> int:
    ((backend,),) = db.execute(_BACKEND, prepare=False)
    return int(backend)


def _backend_if_free(db: Connection) -> int | None:
    """None if the query waits, as it does when a pool in session mode has no session left."""
    db.pgconn.send_query(_BACKEND)
    with DefaultSelector() as selector:
        selector.register(db.fileno(), EVENT_READ)
        result = db.pgconn.get_result() if selector.select(_SECOND_SESSION_S) else None
    return int(result.get_value(0, 0) or 0) if result and result.ntuples else None
