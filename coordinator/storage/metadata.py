"""What a store knows about itself, as JSON in its one `control` row. New fields need defaults."""

import sqlite3

from pydantic import BaseModel

from ...shared.values import Json
from ..core.records import Checkpoint


class Generation(BaseModel):
    """Within one generation, replaying the log rebuilds the store. See cluster/lease.py."""

    number: int = 0
    id: str = ""
    version: int = 0
    # The holder takes events that bypass the log, so no other store can follow it.
    takes_live: bool = False

    @property
    def name(self) -> str:
        """Its snapshot's name in the Object Store."""
        return f"{self.number}-{self.id}"


class Floor(BaseModel):
    """The earliest point to which the saga type can be reset, and why."""

    checkpoint: Checkpoint = Checkpoint()
    history_id: int = 0
    why: str = ""


class Stall(BaseModel):
    """Why a saga type cannot go on. `kind` is handler, record, log or store."""

    kind: str
    error: str
    since_us: int
    position: int | None = None
    time_us: int = 0
    saga: str | None = None
    event: str | None = None
    traceback: str | None = None
    # What mends it, where that is not the usual for its kind.
    remedy: str | None = None
    # The id of another node's store, which has records that the holder's lacks.
    ahead: str | None = None


class PlannedStep(BaseModel):
    participant: str
    command: str
    undo: str | None
    harmless: bool
    # When the code first had this step; 0 if it always has.
    since_us: int = 0


class StoreMetadata(BaseModel):
    generation: Generation = Generation()
    # The names of the latest generations that this one has come from.
    ancestors: list[str] = []
    # By store id: an operator has given up what only that store knew, up to this record's time.
    abandoned: dict[str, int] = {}
    floor: Floor = Floor()
    # A reset is replaying, and the sagas' states are out of date, until the checkpoint is here.
    replay_until: int = 0
    # The time of the checkpoint's record when the archive was last pruned.
    pruned_us: int = 0
    # An event has come by the live path, so the log alone no longer explains the store.
    took_live: bool = False
    # Another store's node has held the lease since this store's node last did.
    has_followed: bool = False
    # The (saga, compensation) pairs that an operator made by hand. A replay does not send them.
    undone_by_hand: set[tuple[str, str]] = set()
    # A fingerprint of the state's JSON Schema, as it was when the stored sagas were last checked.
    state_schema: str = ""
    # For inspection, which must work without the saga's code.
    steps: dict[str, PlannedStep] = {}
    stall: Stall | None = None


def read_metadata(db: sqlite3.Connection) -> StoreMetadata:
    return StoreMetadata.model_validate_json(
        db.execute("SELECT details FROM control").fetchone()[0]
    )


def change_metadata(db: sqlite3.Connection, **changes: object) -> None:
    details = read_metadata(db).model_copy(update=changes)
    db.execute("UPDATE control SET details = ?", (details.model_dump_json(),))


def steps_of(db: sqlite3.Connection, state: Json | None) -> dict[str, Json]:
    """The steps of the saga that has this state, for inspection."""
    return {name: step.model_dump() for name, step in read_metadata(db).steps.items()}
