"""What a run must keep to besides the audit, which sees only the effects that stand at its end.

Retries and timeouts mend many of the engine's faults before any ledger shows them. These checks
compare the stored histories with what a witness saw during the run, and with the faults that fired.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from ...coordinator import Verdict
from ...coordinator.steps.calls import CallKind
from ...coordinator.storage import queries
from ...coordinator.workflows.business_keys import CLAIM
from ...services.protocol.transitions import NEVER_RECEIVED
from ...shared.faults.board import Firing
from ...shared.values import Json
from ...shared.wire.messages import INQUIRE, OperationId, saga_addressed
from ..app import App
from ..reading.view import LabView, SagaDetails
from .followers import differences
from .pruned import replayed_otherwise
from .reading import read_claims
from .repeats import is_pruned, mistaken_repeat
from .tables import SagaKey
from .witness import Witness

# The count in a result. A run is checked if its scenario expects a value of it.
FAILED_CHECKS = "failed_checks"

NEVER_IDLE = "the lab never becomes idle"
CHANGED = "a settled saga has changed"
OTHER_VERSION = "a workflow has changed its version"
OTHER_ANSWER = "a question has changed its answer"
HANDLED_TWICE = "a record was handled twice"
REPEAT_UNKNOWN = "a repeat was not known as one"
REPLAY_DIFFERS = "a saga with pruned rounds would replay otherwise"
NOT_ERASED = "a journal keeps a pruned saga"
FOLLOWER_DIFFERS = "a follower differs from its holder"
MESSAGE_LOST = "an accepted message is neither read nor shown as unread"
NO_CAUSE = "a saga is cancelled without a cause"
COMMAND_LOST = "a command was decided and never sent"
KEY_KEPT = "a settled saga keeps a business key"
COPY_TAKEN = "a business key has taken a copy for a new claim"
TRACEBACK = "a process has ended on a traceback"

# For so long after an outage, a takeover or a back-off may still delay a command.
_AFTERMATH_S = 10.0
# These strike at one saga's message, and stop a whole process or saga type.
_HOLDING_UP_OTHERS = ("crash", "pause", "raise", "hang")
_CLAIMING = (CLAIM.name, INQUIRE)

Sagas = Mapping[SagaKey, SagaDetails]


class FailedCheck(NamedTuple):
    check: str
    saga: str | None
    detail: str


async def check_run(view: LabView, witness: Witness, *, is_idle: bool, has_next_app: bool) -> Json:
    """A part of the run's result. The lab must have stopped."""
    sagas = {
        (saga_type, saga_id): saga
        for saga_type in view.saga_types
        for saga_id in (await read_claims(view, saga_type, with_commands=False))["sagas"]
        if (saga := await view.saga(saga_type, saga_id, queries.ALL_ROUNDS))
    }
    firings = view.firings()
    failed = [FailedCheck(TRACEBACK, None, f"{name}: {line}") for name, line in witness.tracebacks]
    fired, decided_anew = {one.do for one in firings}, _decided_anew(firings, has_next_app)
    failed += changed_endings(sagas, witness, decided_anew)
    failed += changed_versions(sagas, witness, firings, view.app)
    failed += await changed_answers(view, sagas, witness, decided_anew)
    if "lose-tail" not in fired:  # Until that is noticed, a node may lack the first sending.
        failed += await mistaken_repeats(view, sagas, witness, decided_anew)
    if "deploy" not in fired:  # The view has only the earlier code.
        failed += await _replayed_otherwise(view, sagas)
    failed += [FailedCheck(NOT_ERASED, id, f"in {where}") for id, where in witness.left_in_journals]
    for saga_id, detail in await asyncio.to_thread(lambda: [*differences(view.directory)]):
        failed.append(FailedCheck(FOLLOWER_DIFFERS, saga_id, detail))
    failed += handled_twice(sagas)
    failed += cancelled_without_cause(sagas, firings)
    if is_idle:  # Otherwise what seems lost may be on its way.
        failed += lost_messages(sagas, witness, await _taken_earlier(view, sagas))
        failed += lost_commands(sagas, witness, firings, view.participants)
        failed += await _misused_keys(view, sagas)
    elif all(saga["archived"] for saga in sagas.values()):
        failed.append(FailedCheck(NEVER_IDLE, None, "every saga has settled, and work is left"))
    sent = {kind for _, kind in (*witness.commands, *_decided(sagas, view.participants))}
    operations = view.app.operations(view.saga_types)
    return {
        "checks": [one._asdict() for one in failed],
        FAILED_CHECKS: len(failed),
        "never_sent": sorted({kind for one in operations for kind in one.commands} - sent),
    }


def changed_endings(
    sagas: Sagas, witness: Witness, decided_anew: Set[str]
) -> Iterator[FailedCheck]:
    for key, (first, *later) in witness.endings.items():
        saga = sagas.get(key)
        if not (key[0] in decided_anew or (saga and saga["conflict"])):
            for status in (*later, saga["status"] if saga else "missing"):
                if status != first:
                    yield FailedCheck(CHANGED, key[1], f"it was {first}, and then {status}")
                    break


def changed_versions(
    sagas: Sagas, witness: Witness, firings: Sequence[Firing], app: App
) -> Iterator[FailedCheck]:
    deployed_s = min((one.time_us / 1e6 for one in firings if one.do == "deploy"), default=0)
    for key, saga in sagas.items():
        # A round that begins after the deploy is meant to have the new version.
        heard_s = witness.heard_at.get((key, saga["round"]), math.inf)
        if saga["workflow"] and saga["state"] and heard_s < deployed_s:
            first, now = app.sagas[key[0]].definition.version, saga["started_under"]
            if now != first:
                yield FailedCheck(OTHER_VERSION, key[1], f"it started under {first}, and has {now}")


async def changed_answers(
    view: LabView, sagas: Sagas, witness: Witness, decided_anew: Set[str]
) -> list[FailedCheck]:
    failed = []
    for (saga_type, saga_id, identity), given in witness.answers.items():
        found = await view.ask_saga(saga_type, queries.answer(id=saga_id, identity=identity))
        stored = found["answer"] if found else None
        saga = sagas.get((saga_type, saga_id))
        # A late copy of a pruned round's question is a new one, and may get another answer.
        if stored != given and not (saga_type in decided_anew or (saga and is_pruned(saga))):
            detail = f"a client got {given or 'no answer'}, and the saga has {stored or 'none'}"
            failed.append(FailedCheck(OTHER_ANSWER, saga_id, detail))
    return failed


def _decided_anew(firings: Sequence[Firing], has_next_app: bool) -> set[str]:
    """A reset gives the same decisions again, unless a deploy has changed the code."""
    return {one.saga_type for one in firings if one.do == "reset" and has_next_app}


async def mistaken_repeats(
    view: LabView, sagas: Sagas, witness: Witness, decided_anew: Set[str]
) -> list[FailedCheck]:
    failed = []
    for resent in witness.resent:
        saga_type, saga_id = resent.first.saga.definition.type, resent.first.receipt.id
        taker = None if saga_type in decided_anew else sagas.get((saga_type, saga_id))
        if taker and (detail := await mistaken_repeat(view, resent, taker)):
            failed.append(FailedCheck(REPEAT_UNKNOWN, saga_id, detail))
    return failed


async def _replayed_otherwise(view: LabView, sagas: Sagas) -> list[FailedCheck]:
    failed = []
    for saga_type in view.saga_types:
        of_type = (saga for key, saga in sagas.items() if key[0] == saga_type)
        if folded := {saga["id"] for saga in of_type if saga["state"] and is_pruned(saga)}:
            partitions = max((await view.ask_saga(saga_type, queries.progress()))["counts"])
            for one in replayed_otherwise(view, saga_type, partitions, folded):
                failed.append(FailedCheck(REPLAY_DIFFERS, one.saga, " ".join(str(one).split())))
    return failed


def handled_twice(sagas: Sagas) -> Iterator[FailedCheck]:
    """Most sagas take the second time for a duplicate, so no ledger shows it."""
    for (_, saga_id), saga in sagas.items():
        history = saga["history"]
        # Two copies of an orphan are both handled at the position of their start.
        orphans = {row["message_id"] for row in history if row["verdict"] == Verdict.ORPHAN}
        records = Counter(
            (row["position"], row["time"], row["message_id"])
            for row in history
            if row["position"] and row["message_id"] and row["message_id"] not in orphans
        )
        for (position, _, _), count in records.items():
            if count > 1:
                yield FailedCheck(HANDLED_TWICE, saga_id, f"record {position}, {count} times")


def cancelled_without_cause(sagas: Sagas, firings: Sequence[Firing]) -> Iterator[FailedCheck]:
    """A cancel, a refusal and an `Abort` are causes in themselves. A command that has not arrived
    by its timeout is not: some fault must have kept it back.
    """
    struck = {firing.saga for firing in firings}
    # The entry that ends a firing replaces that of its start.
    outages = {
        (one.number, one.time_us): (one.time_us / 1e6, (one.ended_us or math.inf) / 1e6)
        for one in firings
        if not one.saga or one.do in _HOLDING_UP_OTHERS
    }.values()
    for (_, saga_id), saga in sagas.items():
        history = saga["history"]
        fenced = next((row for row in history if NEVER_RECEIVED in row["note"]), None)
        if saga["status"] != "cancelled" or not fenced:
            continue
        has_timed_out = any(row["event"].startswith("timeout") for row in history)
        was_asked_to = any(row["event"].endswith("cancel") for row in history)
        receivers = {saga_addressed(sent["to"]) for row in history for sent in row["sent"]}
        is_struck = not struck.isdisjoint({saga_id, *(one[1] for one in receivers if one)})
        # An outage in an earlier month explains nothing.
        sendings = (
            row
            for row in history
            if any(sent["operation_id"] == fenced["operation_id"] for sent in row["sent"])
        )
        began_s, fenced_s = next(sendings, history[0])["time"] - _AFTERMATH_S, fenced["committed"]
        is_in_outage = any(start_s <= fenced_s and began_s <= end_s for start_s, end_s in outages)
        if has_timed_out and not (was_asked_to or is_struck or is_in_outage):
            detail = f"{fenced['operation_id']} was never received, and no fault struck it"
            yield FailedCheck(NO_CAUSE, saga_id, detail)


async def _taken_earlier(view: LabView, sagas: Sagas) -> dict[SagaKey, float]:
    """How many messages each saga's finished rounds have read. A prune may hide any number."""
    return {
        (saga_type, saga_id): math.inf
        if is_pruned(saga)
        else await view.ask_saga(saga_type, queries.taken_earlier(id=saga_id))
        for (saga_type, saga_id), saga in sagas.items()
        if saga["round"] > 1
    }


def lost_messages(
    sagas: Sagas, witness: Witness, taken_earlier: Mapping[SagaKey, float]
) -> Iterator[FailedCheck]:
    for key, accepted in witness.accepted.items():
        if not accepted or not (saga := sagas.get(key)) or saga["state"] is None:
            continue  # The audit reports a saga that is missing, and a pruned one shows nothing.
        if workflow := saga["workflow"]:
            if any(call["kind"] == CallKind.LATEST for call in workflow["calls"]):
                # A message that `latest` has returned or passed over counts as read.
                shown = workflow["messages"]
            else:
                waits = [call for call in workflow["calls"] if call["kind"] == CallKind.RECEIVE]
                shown = sum(call["state"] == "received" for call in waits)
                shown += len(workflow["never_read"])
        else:
            shown = sum(row["verdict"] == Verdict.APPLIED for row in saga["history"][1:])
        if (in_all := shown + taken_earlier.get(key, 0)) < accepted:
            yield FailedCheck(MESSAGE_LOST, key[1], f"it accepted {accepted}, and shows {in_all}")


def lost_commands(
    sagas: Sagas, witness: Witness, firings: Sequence[Firing], participants: Sequence[str]
) -> Iterator[FailedCheck]:
    if not witness.has_heard_all:
        return
    dropped = Counter((firing.saga, firing.message) for firing in firings if firing.do == "drop")
    missing = _decided(sagas, participants) - witness.commands - dropped
    for (saga_id, kind), count in missing.items():
        yield FailedCheck(COMMAND_LOST, saga_id, f"{count} of {kind} never reached the broker")


def _decided(sagas: Sagas, participants: Sequence[str]) -> Counter[tuple[str, str]]:
    return Counter(
        (saga_id, sent["type"])
        for (_, saga_id), saga in sagas.items()
        for row in saga["history"]
        for sent in row["sent"]
        if sent["to"] in participants and sent["type"] != INQUIRE
    )


async def _misused_keys(view: LabView, sagas: Sagas) -> list[FailedCheck]:
    """A key is a participant to its workflows, and has no ledger that the audit could read."""
    sendings = [
        sent
        for saga in sagas.values()
        for row in saga["history"]
        for sent in row["sent"]
        if sent["type"] in _CLAIMING
    ]
    times_sent = Counter(sent["operation_id"] for sent in sendings)
    keys = {saga_addressed(sent["to"]): None for sent in sendings if sent["type"] == CLAIM.name}
    failed = []
    for address in filter(None, keys):
        if not (key := await view.saga(*address)):
            continue
        decided = Counter(
            row["operation_id"] or ""
            for row in key["history"]
            if row["event"] in _CLAIMING and row["verdict"] == Verdict.APPLIED
        )
        # A key may decide a forgotten claim again, if a saga that still waits has resent it.
        for repeated in (one for one, count in decided.items() if count > times_sent[one] > 0):
            claimant = OperationId.parse(repeated).saga_id
            failed.append(FailedCheck(COPY_TAKEN, claimant, f"on {address[1]}"))
        if claim := key["state"] and key["state"].get("owner"):
            saga_type, saga_id, _ = OperationId.parse(claim)
            if (owner := sagas.get((saga_type, saga_id))) and owner["archived"]:
                failed.append(FailedCheck(KEY_KEPT, saga_id, f"it still holds {address[1]}"))
    return failed
