"""What a store knows about itself, as JSON in its one `control` row. New fields need defaults."""

import sqlite3

from pydantic import BaseModel

from ...shared.values import Json
from ..core.message_shapes import Shape
from ..core.records import Checkpoint
from ..core.state import SagaState
from .marks import Mark
from .workflow_plans import own_steps


class PlannedStep(BaseModel):
    participant: str
    command: str
    undo: str | None
    harmless: bool
    # Sagas that settled before this time never had the step; 0 if the plan always had it.
    since_us: int = 0
    # The message type of its success, if that is known.
    succeeded: str | None = None
    # Every step that it waits for, directly or not.
    after: list[str] = []
    point_of_no_return: bool = False


class RecordedPlan(BaseModel):
    """The steps of the sagas that were started under one version, after a record of that time."""

    version: int
    after_us: int = 0
    steps: dict[str, PlannedStep]


class RecordedCode(BaseModel):
    """What later code must be compatible with. See versions.py."""

    # Oldest first. New sagas get the last.
    plans: list[RecordedPlan]
    # By message type: the shape of each model that the code reads.
    messages: dict[str, Shape]
    starters: list[str]
    # The saga type, if the code is a workflow. Each of its sagas then stores a plan of its own.
    workflow: str | None = None
    # The shape of what a workflow's `run` returns.
    result: Shape | None = None
    # By message type: the versions from which the code upgrades it.
    upgrades: dict[str, list[int]] = {}
    # By command: the aliases of the fields that inspection reads, such as `amount_cents`.
    aliases: dict[str, dict[str, str]] = {}

    def unaliased(self, command: Json) -> Json:
        """A stored command, whose data also has those fields under their own names."""
        data, aliases = command["data"], self.aliases.get(command["type"], {})
        found = {field: data[alias] for field, alias in aliases.items() if alias in data}
        return command | {"data": data | found} if found else command

    def plan_of(self, version: int, started_us: int) -> RecordedPlan | None:
        """A version has several plans if its steps were edited while none of its sagas was open."""
        its = [plan for plan in self.plans if plan.version == version]
        return next((p for p in reversed(its) if p.after_us < started_us), its[0] if its else None)


class Setup(BaseModel):
    """The code and the partitions that a store is run under. The lease has a copy."""

    version: int = 0
    # None until a node has driven.
    code: RecordedCode | None = None
    # Every number of partitions that the type has had. The last decides which sagas are here.
    counts: list[int] = [1]
    # Only in partition 0, while a change is under way. See cluster/repartitioning.py.
    next_count: int | None = None
    # It handles nothing while sagas move out of it or into it.
    is_frozen: bool = False

    @property
    def announced_counts(self) -> list[int]:
        return [*self.counts, self.next_count] if self.next_count else self.counts

    @property
    def is_changing(self) -> bool:
        return self.is_frozen or self.next_count is not None


class Floor(BaseModel):
    """The earliest point to which the saga type can be reset, and why."""

    checkpoint: Checkpoint = Checkpoint()
    history_id: int = 0
    why: str = ""


class Stall(BaseModel):
    """Why a saga type cannot go on. `kind` is handler, record, log, journal or store."""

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
    # The id of another node's store, which has decisions that the holder's lacks.
    ahead: str | None = None


class StoreMetadata(BaseModel):
    setup: Setup = Setup()
    # The id of the store that last drove the partition.
    driver: str = ""
    # The journal's entries before this sequence do not lead to this store, so it takes a snapshot.
    journal_begins: int = 0
    # The other partitions that are known to have had an entry.
    begun: list[int] = []
    # An operator has given up what only other stores knew, up to these entries.
    abandoned: list[Mark] = []
    floor: Floor = Floor()
    # A reset is replaying, and the sagas' states are out of date, until the checkpoint is here.
    replay_until: int = 0
    # The time of that record, or 0 if it is not known.
    replay_until_us: int = 0
    # How many changes have pruned something. No pruned record is later than the floor.
    prunes: int = 0
    # The last history row after the latest repartitioning. Other partitions counted some of those.
    moved_through: int = 0
    # An event has come by the live path, so the log alone no longer explains the store.
    took_live: bool = False
    # The (saga, compensation) pairs that an operator made by hand. A replay does not send them.
    undone_by_hand: set[tuple[str, str]] = set()
    # A fingerprint of the code against which the stored sagas were last checked.
    checked_code: str = ""
    # A fingerprint of the program that last drove, for a workflow. See cluster/new_programs.py.
    program: str = ""
    # What migrations/first_start.py has yet to do. Only the migrations look inside.
    unconverted: Json = {}
    stall: Stall | None = None

    @property
    def replay_end(self) -> Checkpoint:
        return Checkpoint(self.replay_until, self.replay_until_us)

    @property
    def removals(self) -> tuple[int, Floor]:
        """It changes whenever data goes of which the journal or the WAL may have a copy.

        The floor rises when sagas move away, and when the log loses records that were forwarded.
        """
        return self.prunes, self.floor

    @property
    def steps(self) -> dict[str, PlannedStep]:
        """The steps of new sagas."""
        return self.setup.code.plans[-1].steps if self.setup.code else {}


def read_metadata(db: sqlite3.Connection) -> StoreMetadata:
    return StoreMetadata.model_validate_json(
        db.execute("SELECT details FROM control").fetchone()[0]
    )


def change_metadata(db: sqlite3.Connection, **changes: object) -> None:
    details = read_metadata(db).model_copy(update=changes)
    db.execute("UPDATE control SET details = ?", (details.model_dump_json(),))


def count_actions(db: sqlite3.Connection) -> int:
    """A reader of many pages compares it, since an action may have rewritten the history."""
    count: int = db.execute("SELECT count(*) FROM actions").fetchone()[0]
    return count


def steps_of(
    db: sqlite3.Connection, state: SagaState, started_us: int, saga_id: str | None = None
) -> dict[str, Json]:
    """The steps of one saga, for inspection, which must work without the saga's code."""
    metadata = read_metadata(db)
    code = metadata.setup.code
    if code and code.workflow:
        return own_steps(state.parts, code.workflow, saga_id)
    instance = state.instance
    plan = code.plan_of(instance.plan_version, started_us) if code and instance else None
    steps = (plan or metadata).steps
    return {name: {"kind": "step", **step.model_dump()} for name, step in steps.items()}
