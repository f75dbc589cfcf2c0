"""The few facts about a saga that each row of its history has. state.py has the rest."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel, Field

# Keys of `Instance.marks`.
ROOT, STATE, INTENT = "#root", "#state", "#intent"


# The status of the small sagas that stand for business keys and for schedules. Lists and counts
# leave them out.
BUSINESS_KEY = "business key"

# So that SQLite can store and sum the amounts.
AT_RISK_CENTS_MAX = 10**13


class Verdict(StrEnum):
    """What a record meant to its saga. Handlers return one of the first five."""

    APPLIED = "applied"
    LATE = "late"
    DUPLICATE = "duplicate"
    REJECTED = "rejected"
    CONFLICT = "conflict"
    ORPHAN = "orphan"
    SKIPPED = "skipped"


class Standing(BaseModel):
    """Where a saga stands, in the terms that `list`, `show` and the inspector use."""

    status: str
    unknown: tuple[str, ...] = ()
    due: tuple[str, ...] = ()
    disputed: tuple[str, ...] = ()
    waiting_for: tuple[str, ...] = ()
    escalated: bool = False
    # How many messages a workflow has accepted that its function will never get.
    unread: int = 0
    # Where a plain `Saga` does not give it, the engine counts it. See money.py.
    at_risk_cents: int = Field(default=0, ge=-AT_RISK_CENTS_MAX, le=AT_RISK_CENTS_MAX)


class FunctionFailure(NamedTuple):
    """Why a workflow's function is parked. The rest of the saga goes on handling records."""

    error: str
    traceback: str
    # The time of the record at which it first failed.
    time_us: int


@dataclass(slots=True, kw_only=True)
class Instance:
    """A saga after some record. The core never changes one; it returns the next."""

    # The version of the code that last handled it.
    version: int
    # The version under which the saga started, where that is an earlier one.
    started_under: int | None = None
    # How often a workflow's function has been begun. `started_under` is that of this round.
    round: int = 1
    # Some effect stands for good, even if it ends as cancelled. Pruning leaves only this to say so.
    has_kept: bool = False
    standing: Standing
    ended: bool = False
    # Each declared deadline that is armed, with the multiple of its duration that it waits.
    deadlines: dict[str, float] = field(default_factory=dict)
    # How often each of those has been armed; a firing names the arming that it belongs to.
    armings: dict[str, int] = field(default_factory=dict)
    # The fingerprint of each starting message, to tell a repeat from a reuse of the id.
    starts: dict[str, str] = field(default_factory=dict)
    skipped: bool = False
    # The spans that later spans use as their parent or link to. The core does not read them.
    marks: dict[str, str] = field(default_factory=dict)
    failure: FunctionFailure | None = None
    # For a plain `Saga`: the sum of its stakes, once it is known. See money.py.
    at_stake_cents: int | None = None
    # A prune sets it on a cancelled child that never gave a result, whose parent may ask again.
    has_failed: bool = False
    # A prune sets it if an operator made a step or a compensation, which no ledger shows.
    has_handwork: bool = False
    # The operation id with which a schedule has started it.
    scheduled_by: str | None = None

    @property
    def plan_version(self) -> int:
        """The version whose steps this saga keeps."""
        return self.started_under or self.version

    @property
    def escalated(self) -> bool:
        return self.standing.escalated or self.skipped
