from contextlib import suppress

from depot import STORE, Slip, directory
from sqlalchemy import JSON, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sagalab.services import Effect, Participant, Refused

from . import DEADLOCK, is_first_try


class Base(DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "entries"
    id: Mapped[int] = mapped_column(primary_key=True)
    operation_id: Mapped[str | None]
    kind: Mapped[str | None]
    label: Mapped[str | None] = mapped_column(unique=True)
    details: Mapped[dict | None] = mapped_column(JSON)


depot = Participant("depot", postgres=[], orm="sqlalchemy")
depot.resource(directory)
app = [depot]


@depot.setup
def create_tables(session, settings):
    Base.metadata.create_all(session.connection())
    session.merge(Entry(id=-1, label="taken"))


@depot.action(STORE)
def store(order, call):
    session = call.tx
    session.add(entry := Entry(operation_id=call.operation_id, kind="store", details={"a": [1]}))
    session.flush()
    match order.how:
        case "raise":
            raise RuntimeError("a bug")
        case "commit":
            session.commit()
        case "commit below":
            session.connection().commit()
        case "deadlock" if is_first_try(call):
            session.execute(text(DEADLOCK))
        case "nested":
            with session.begin_nested():
                session.add(Entry())
            with suppress(IntegrityError), session.begin_nested():
                session.add(Entry(label="taken"))
        case "swallow" | "refuse":
            with suppress(IntegrityError):
                session.add(Entry(label="taken"))
                session.flush()
            return Refused("taken") if order.how == "refuse" else Slip(number=0)
    session.refresh(entry)
    assert entry.details == {"a": [1]}
    return Slip(number=entry.id)


@depot.undo(STORE)
def unstore(order, slip, call):
    call.tx.add(Entry(operation_id=call.operation_id, kind="unstore"))  # It is never flushed here.


@depot.ledger
def entries(view):
    for entry in view.tx.scalars(select(Entry).where(Entry.kind.is_not(None))):
        yield Effect(entry.operation_id, entry.kind)
