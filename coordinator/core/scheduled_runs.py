"""A saga that a schedule has started tells it of its start and of its end, whatever its class."""

from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import Message, OperationId, saga_address
from .context import Command
from .instance import Instance, Verdict

# Followed by a schedule's name, it is the id of that schedule's own saga.
SCHEDULE_PREFIX = "sagalab.schedule:"
# Asks a run to report again.
INQUIRY = "schedule.inquiry"
OPEN, REJECTED = "open", "rejected"


class Reported(Message, type="schedule.reported"):
    due: int
    id: str
    # `OPEN`, `REJECTED`, or "ended as" and its status.
    outcome: str
    note: str = ""
    # When the run ended, in seconds since 1970. An answer to a start or an inquiry does not say.
    ended_s: int = 0


def start_in(message: Envelope) -> str | None:
    """The operation id of the start, if the message is from a schedule to one of its runs."""
    operation = message.operationid
    if not operation or SCHEDULE_PREFIX not in operation:
        return None
    sender = OperationId.parse(operation)
    is_schedule = sender.saga_id.startswith(SCHEDULE_PREFIX) and sender.label.isdecimal()
    return operation if is_schedule and message.subject != sender.saga_id else None


def answer_start(
    start: str, saga_id: str, after: Instance | None, verdict: Verdict, note: str
) -> Command:
    """Also notes in `after` that the schedule has started it."""
    if after and verdict is Verdict.APPLIED:
        after.scheduled_by = start
    if after and after.scheduled_by == start:
        return report(saga_id, after)
    return _to_schedule(start, saga_id, REJECTED, note or "this id was already started")


def report(saga_id: str, run: Instance, ended_s: int = 0) -> Command:
    assert run.scheduled_by, "no schedule has started it"
    if run.ended:
        outcome = f"ended as {run.standing.status}"
        return _to_schedule(run.scheduled_by, saga_id, outcome, ended_s=ended_s)
    return _to_schedule(run.scheduled_by, saga_id, OPEN)


def _to_schedule(
    start: str, saga_id: str, outcome: str, note: str = "", ended_s: int = 0
) -> Command:
    saga_type, schedule_id, due = OperationId.parse(start)
    data = Reported(due=int(due), id=saga_id, outcome=outcome, note=note[:500], ended_s=ended_s)
    address = saga_address(saga_type, schedule_id)
    return Command(Reported.message_type, address, start, data.model_dump())
