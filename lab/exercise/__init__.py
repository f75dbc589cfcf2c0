"""The exercise: a purchase saga to finish, graded against the shipped one on the drill cases."""

from importlib.resources import files
from typing import NamedTuple

from ...coordinator import Saga
from ...coordinator.sagas import Purchase
from ...shared.errors import SagalabError
from ...shared.wire.messages import INQUIRE
from ..drill import Drill, DrillStep, HandlerFailed, orderings

REPEATS_AND_CONFLICTS = (
    "timeout payment.succeeded payment.succeeded refund.confirmed refund.confirmed"
    " payment.succeeded reservation.failed reservation.failed",
    "reservation.succeeded payment.succeeded cancel timeout payment.succeeded",
    "cancel timeout reservation.failed payment.failed",
    "refund.confirmed timeout refund.confirmed payment.succeeded",
    "payment.failed payment.succeeded reservation.failed",
    "reservation.failed payment.failed payment.succeeded",
    "payment.succeeded payment.failed reservation.succeeded timeout refund.confirmed"
    " release.confirmed",
)
_UNDONE = {"refund": "payment", "release": "reservation"}


class FailedOrdering(NamedTuple):
    """`events` follow the start, and end with the one that went wrong."""

    events: list[str]
    problem: str
    why: str


class Grade(NamedTuple):
    cases: int
    # Shortest first.
    failures: list[FailedOrdering]


def template() -> str:
    return (files(__package__) / "template.py.txt").read_text(encoding="utf-8")


def cases() -> list[list[DrillStep]]:
    repeats = [Drill(Purchase, c.split()).steps for c in REPEATS_AND_CONFLICTS]
    return [*orderings(Purchase), *repeats]


def grade(saga: type[Saga]) -> Grade:
    if saga.definition.type != "purchase":
        raise SagalabError(f"`check` grades a purchase saga, not {saga.definition.type}")
    known = {*saga.definition.handlers, *saga.definition.deadlines}
    all_cases = cases()
    failures = [failure for case in all_cases if (failure := _try(saga, known, case))]
    return Grade(len(all_cases), sorted(failures, key=lambda failure: len(failure.events)))


def _try(saga: type[Saga], known: set[str], case: list[DrillStep]) -> FailedOrdering | None:
    events: list[str] = []
    try:
        drill = Drill(saga)
        if sorted(drill.start.sent) != ["charge", "reserve"]:
            problem = f"it sent {_listed(drill.start.sent)}"
            return FailedOrdering(
                [], problem, "a purchase starts by sending reserve and charge together"
            )
        for right in case:
            events.append(right.event)
            if right.event not in known:
                return FailedOrdering(
                    events, f"it has no handler for {right.event}", "that can arrive"
                )
            if wrong := _compare(drill.play(right.event), right):
                return FailedOrdering(events, *wrong)
    except HandlerFailed as error:
        return FailedOrdering(events, str(error), "a handler that raises stalls every purchase")
    return None


def _compare(own: DrillStep, right: DrillStep) -> tuple[str, str] | None:
    """An inquiry is always safe, and so is sending again a compensation that is still due."""
    for command in own.sent:
        if command != INQUIRE and command not in right.standing.due:
            return f"it sent {command}", _why_not(command, right)
    for command in right.sent:
        if command not in own.sent:
            why = (
                f"{_UNDONE[command]} has succeeded and the purchase is to be cancelled, "
                f"so {command} is due, whichever of the two came first"
            )
            return f"it did not send {command}", why
    if own.standing.status != right.standing.status:
        return f"it is {own.standing.status}, not {right.standing.status}", _why_status(right)
    return None


def _why_not(command: str, right: DrillStep) -> str:
    if command not in _UNDONE:
        return "the commands went out at the start, and nothing has asked for them again"
    if _UNDONE[command] in right.standing.unknown:
        return f"the outcome of {_UNDONE[command]} is unknown, and only a success is compensated"
    if right.standing.status in ("pending", "completed"):
        return f"the purchase is {right.standing.status}, with no intent to cancel"
    return f"{_UNDONE[command]} has failed or is compensated already, so nothing is left to undo"


def _why_status(right: DrillStep) -> str:
    standing = right.standing
    open_points = [
        *(f"the outcome of {step} is unknown" for step in standing.unknown),
        *(f"{command} is not confirmed" for command in standing.due),
        *(f"{step} has reported both outcomes" for step in standing.disputed),
    ]
    match standing.status:
        case "pending":
            return f"nothing has set the intent to cancel, and {_listed(open_points)}"
        case "cancelling":
            return (
                "a timeout, a cancel or a failure sets the intent to cancel, "
                f"but it cannot settle while {_listed(open_points)}"
            )
        case "completed":
            return "both succeeded before any intent to cancel, and nothing later undoes that"
        case _:
            return "both outcomes are known, and every compensation that was due is confirmed"


def _listed(items: list[str]) -> str:
    return " and ".join(items) or "nothing"
