"""What the queries answer. These keys are the JSON of the commands. Times are seconds since 1970.

`partition` and `partitions` are there only for a saga type that has had several.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired

from pydantic import SkipValidation
from typing_extensions import TypedDict

from ....shared.questions import Knowable
from ....shared.values import Json


class StallReport(TypedDict):
    """A `metadata.Stall`. The lab's status adds how old it is, and the command that mends it."""

    kind: str
    error: str
    since_us: int
    position: int | None
    saga: str | None
    event: str | None
    traceback: str | None
    remedy: str | None
    ahead: str | None
    partition: NotRequired[int]
    age_s: NotRequired[float]
    mend: NotRequired[str]


class _Progress(TypedDict):
    checkpoint: int
    checkpoint_time: float
    # How many resets, prunes and other actions there have been.
    generation: int
    # The journal's last entry that the store has applied.
    entry: int
    version: int
    floor: int
    replaying: bool
    replay_until: int
    stall: StallReport | None
    parked: int
    live_pending: int
    live_failed: int
    # Every number of partitions that the type has had.
    counts: list[int]
    repartitioning: bool
    partition: NotRequired[int]


class StoreProgress(_Progress):
    partitions: NotRequired[list["StoreProgress"]]


class NodeReport(TypedDict):
    node: str
    host: str
    pid: int
    role: str
    checkpoint: int
    obstacle: str | None
    # Those that it holds.
    partitions: NotRequired[list[int]]


class HolderStatus(_Progress):
    # None unless every partition has a holder.
    holder: Knowable[str]
    store: Knowable[str]
    unsent: Knowable[int]
    held: Knowable[int]
    problem: Knowable[str]
    driving: bool
    last: int
    lag: int
    nodes: list[NodeReport]
    partitions: NotRequired[list["HolderStatus"]]


class Summary(TypedDict):
    started: int
    statuses: dict[str, int]
    open: int
    oldest_open: float | None
    escalated: int
    disputed: int
    at_risk_cents: int
    events: dict[str, int]
    parked: int
    orphans: int


class RecordedAction(TypedDict):
    kind: str
    position: int
    who: str
    reason: str
    time: float
    # Those of the record that it skipped.
    saga: str | None
    event: str | None
    partition: NotRequired[int]


class Handled(TypedDict):
    # The last row of the history. It means something only within one store.
    until: int
    # The time, duration and status of each saga that ended.
    settled: list[tuple[float, float, str]]
    verdicts: dict[str, int]


class Publication(TypedDict):
    id: int
    time: float
    status: str
    error: str | None
    # Whatever is published on the live path is stored, so these can be anything.
    event: object
    subject: object


class ParkedOn(TypedDict):
    # It is "function" for a workflow that still handles its records.
    kind: str
    error: str
    traceback: str | None
    since: float
    attempts: int
    position: int | None
    event: str
    # How many records wait.
    records: int


class SagaFigures(TypedDict):
    """A key that is added here needs a value in `details._SAGA` and in `details.not_started`."""

    id: str
    status: str
    archived: bool
    escalated: bool
    disputed: bool
    waiting_for: list[str]
    at_risk_cents: int
    late: int
    duplicate: int
    rejected: int
    conflict: int
    parked: ParkedOn | None


class SagaRow(SagaFigures):
    started: float
    updated: float


class SagaPage(TypedDict):
    # These two cover all that match, whatever the limit.
    total: int
    at_risk_cents: int
    sagas: list[SagaRow]


class ProgressReport(TypedDict):
    """What a saga knows of a step that it has sent."""

    kind: str
    command: str
    outcome: str
    undo: str
    result: Json | None
    amount_cents: int
    attempt: int
    disputed: bool
    # Only an operator has given the outcome.
    attested: bool
    ruling: str | None
    fence: str


class CurrentSaga(SagaRow):
    labels: dict[str, str]
    # The fields of the saga's class.
    state: Json | None
    progress: dict[str, ProgressReport]
    # Once a workflow's function has returned: {"value": what it returned}.
    returned: Json | None
    round: int
    # The steps that commits have kept, or that a terminated saga has left standing.
    kept: list[str]
    pruned: bool
    # Why it is cancelling or terminating, or has ended that way.
    cause: str | None


class SentCommand(TypedDict):
    type: str
    to: str
    operation_id: str
    data: Json


class HistoryEntry(TypedDict):
    saga: str
    # None for an event from the live path.
    position: int | None
    time: float
    committed: float
    event: str
    message_id: str
    verdict: str
    note: str
    facts: Json
    sent: list[SentCommand]
    # A record that was skipped need not be a valid message.
    source: SkipValidation[str | None]
    operation_id: SkipValidation[str | None]
    data: Any
    status: str | None
    unknown: list[str]
    due: list[str]
    disputed: list[str]
    # A workflow's stale timer, or the echo of something that it or a relative sent again.
    routine: bool


class SagaAddress(TypedDict):
    type: str
    id: str


class Relative(SagaAddress):
    # The key of the parent's step that started the child.
    key: str


class PlannedChild(SagaAddress):
    earlier_ids: list[str]


class StepReport(TypedDict):
    participant: str
    command: str
    undo: str | None
    harmless: bool
    since_us: int
    # Only a workflow's steps have these.
    outcome: NotRequired[str | None]
    refused: NotRequired[bool]
    undone: NotRequired[bool]
    child: NotRequired[PlannedChild]


class CallReport(TypedDict):
    """The keys after `state` depend on its `kind`."""

    key: str
    kind: str
    name: str
    undo: str | None
    state: str
    attempt: NotRequired[int]
    fence: NotRequired[str | None]
    by_hand: NotRequired[bool]
    children: NotRequired[list[SagaAddress]]
    business_key: NotRequired[Json]
    answer: NotRequired[object]
    # For a `receive` that got a question: what the function has replied.
    reply: NotRequired[object]


class KeptMessage(TypedDict):
    type: str
    data: object


class WorkflowReport(TypedDict):
    calls: list[CallReport]
    # How many it has accepted.
    messages: int
    inbox: list[KeptMessage]
    never_read: list[KeptMessage]
    can_be_cancelled: bool
    has_returned: bool
    result: object
    reason: str | None
    parent: Relative | None


class KnownFact(TypedDict):
    fact: str
    value: object
    event: str
    position: int | None
    note: str


class ArmedDeadline(TypedDict):
    name: str
    due: float
    fired: int


class WaitingRecord(TypedDict):
    event: str | None
    position: int | None
    partition: NotRequired[int | None]
    starts: NotRequired[bool]


class StoredSaga(SagaFigures):
    # A saga that is "not started" lacks these two.
    started: NotRequired[float]
    updated: NotRequired[float]
    unknown: list[str]
    due: list[str]
    disputes: list[str]
    skipped: bool
    version: int | None
    # That of the round that is shown.
    started_under: int | None
    labels: dict[str, str]
    round: int
    # The rounds before this one are pruned.
    first_round: int
    # The round that the state, the steps, the calls and the history below are of.
    shown_round: int
    # The steps that commits have kept, or that a terminated saga has left standing.
    kept: list[str]
    # The fields of the saga's class.
    state: Json | None
    progress: dict[str, ProgressReport]
    steps: dict[str, StepReport]
    workflow: WorkflowReport | None
    known: list[KnownFact]
    deadlines: list[ArmedDeadline]
    parked_records: list[WaitingRecord]
    history: list[HistoryEntry]
    partition: NotRequired[int]


class Outcomes(TypedDict):
    """What a saga knows that its status does not tell. Steps are named as in operation ids."""

    # The rounds before this one are pruned.
    first_round: int
    # The steps that a commit or a termination has made final, each with whether it stands.
    committed: dict[str, bool]
    # The list that `show` and the client give of those that stand.
    listed: list[str]
    # Successes that it may still undo, and has not begun to.
    succeeded: list[str]
    # It is open, and has committed all that it has done.
    is_at_rest: bool


class Claim(TypedDict):
    head: int
    status: str
    settled: bool
    since_us: int
    # The actions that it sent, by operation id.
    commands: dict[str, SentCommand]
    disputed: NotRequired[bool]
    undone_by_hand: NotRequired[dict[str, bool]]
    # The steps that were refused past the point of no return, and that an operator has done.
    done_by_hand: NotRequired[list[str]]
    # An index into the `plans` of its type. A saga that has none goes by the type's `steps`.
    plan: NotRequired[int]
    # A workflow has steps of its own until it is pruned. Its parent is an operation id.
    steps: NotRequired[dict[str, StepReport]]
    parent: NotRequired[str | None]
    # For a saga of steps that is open or has committed, until it is pruned.
    outcomes: NotRequired[Outcomes]
    has_kept: NotRequired[bool]
    # It is pruned, and had steps that were done or undone by hand.
    has_handwork: NotRequired[bool]
    # Of a workflow that has continued.
    round: NotRequired[int]


class TypeClaims(TypedDict):
    sagas: Mapping[str, Claim]
    steps: dict[str, StepReport]
    plans: list[dict[str, StepReport]]
    is_workflow: bool
    replaying: bool
    generation: int | None


class Arrivals(TypedDict):
    # The message id, type and operation id of each.
    events: list[tuple[Any, str, Any]]
    read_to: int
    # None if there has been no prune.
    pruned_to: int | None
    first_live: int | None
    # Every number of partitions that the type has had.
    counts: list[int]
    partitions: NotRequired[list["Arrivals"]]


class Receipts(TypedDict):
    checkpoint: int
    # By saga id: its status, and whether it has ended.
    sagas: dict[str, tuple[str, bool]]
    # By saga id and message id: the verdict and its note.
    verdicts: dict[str, dict[str, tuple[str, str]]]
    # By message id, for those that wait with a parked saga: the error that it is parked on.
    parked: dict[str, str]
    # By saga id: the error that its partition is stalled on. The holder fills this in.
    stalled: dict[str, str]


class AnswerReport(TypedDict):
    """At most one of the first two is given. With neither, the answer may still come."""

    answer: Json | None
    never: str | None
    # What it is waiting for.
    obstacle: str


class Sending(NamedTuple):
    """One sending of a message that has reached its saga."""

    id: str
    # "queued" while it waits with a parked saga.
    verdict: str
    note: str
    # The fingerprint of the message's type and data.
    content: str


class Sendings(NamedTuple):
    sendings: Sequence[Sending] = ()
    status: str | None = None
    # For a business key: the operation id of the claim to which it last passed the message on.
    forwarded_to: str | None = None
    is_in_inbox: bool = False
    # Only then does the saga know which messages it has had. A pruned one does not.
    has_state: bool = False
