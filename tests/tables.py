"""Reading stores directly, for tests that compare them."""

from sagalab.shared.database import reading


def rows(path, query):
    with reading(path) as db:
        return db.execute(query).fetchall()


def states(store):
    """All that a saga type's store knows, less what depends on when it was written."""
    sagas = rows(
        store,
        "SELECT s.id, s.status, s.archived, s.escalated, s.late, s.duplicate, s.rejected,"
        " (SELECT group_concat(name || value) FROM parts WHERE saga = s.id), h.instance"
        " FROM sagas s JOIN history h ON h.id = s.head ORDER BY s.id",
    )
    history = rows(store, "SELECT position, saga, event, verdict, sent FROM history ORDER BY id")
    return sagas, history, rows(store, "SELECT saga, name, arming FROM deadlines")


def ledgers(lab_dir):
    return (
        rows(lab_dir / "gateway.db", "SELECT * FROM entries"),
        rows(lab_dir / "reservation.db", "SELECT * FROM movements"),
        rows(lab_dir / "payment.db", "SELECT * FROM operations ORDER BY id"),
        rows(lab_dir / "reservation.db", "SELECT * FROM operations ORDER BY id"),
    )
