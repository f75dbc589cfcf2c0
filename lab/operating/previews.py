"""What an operator's action would do, in the words that the commands and the inspector share."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ...coordinator import Cancel, Receipt, Resolve, Terminate
from ...coordinator.admin.reset import ResetPreview
from ...coordinator.storage.queries.answers import SentCommand, StallReport, StoreProgress
from ...services.api.ledger import Effect
from ...services.runtime import queries as participant_queries
from ...shared import Message, SagalabError
from ...shared.values import Json, format_amount
from ...shared.wire.messages import INQUIRE
from ..histories.calls import kept_in_words, key_named, named, own_step, round_mark
from ..histories.family import parent_of
from ..reading.view import LabView, SagaDetails
from ..wording import counted, saga_name
from .resolutions import step_named

# A participant that is down is the usual reason for a resolution, so it is not waited for long.
_LEDGER_S_MAX = 3.0
# The keys of a reset's difference that say what would come of it, however many records it replays.
_CONSEQUENCES = ("changed", "changed_total", "not_sent_again", "newly_sent", "objections")


class Preview(NamedTuple):
    details: Sequence[str] = ()
    # What the operator may not expect, or cannot take back.
    warnings: Sequence[str] = ()


async def preview_message(
    view: LabView,
    saga: SagaDetails | None,
    message: Message,
    receipt: Receipt,
    sent: list[SentCommand],
) -> Preview:
    """From the message's dry run. `saga` is None if its start is still waiting in the log."""
    if receipt.verdict == "rejected":
        return Preview()
    if receipt.verdict == "duplicate":
        return Preview([f"It changes nothing: {receipt.note or 'the saga has been told already'}."])
    if not (saga and receipt.status):
        return Preview(["It waits until the saga has started."])
    details = [_sending(saga, sent), f"It would then be {receipt.status}."]
    if isinstance(message, Cancel):
        kept = [f"What it has committed stays: {kept_in_words(saga)}."] if saga["kept"] else []
        return Preview([*details, *kept], await _about_parent(view, saga))
    if isinstance(message, Terminate):
        return Preview(details, _about_terminating(saga))
    if not isinstance(message, Resolve):
        return Preview(details)
    message = message.model_copy(update={"step": key_named(saga, message.step)})
    ruling, ledger = _about_ruling(saga, message), await against_ledger(view, saga, message, set())
    return Preview(
        [*details, *ledger.details, *ruling.details], [*ledger.warnings, *ruling.warnings]
    )


def _about_terminating(saga: SagaDetails) -> list[str]:
    standing = [
        key
        for key, step in saga["progress"].items()
        if step["outcome"] == "succeeded" and step["undo"] != "confirmed"
        if key in saga["steps"] and not saga["steps"][key]["harmless"]
        if "@" not in key and f"{key}{round_mark(saga)}" not in saga["kept"]
    ]
    warnings = ["Nothing is undone, and it cannot be cancelled or resumed afterwards."]
    if standing:
        at_risk = f" ({format_amount(cents)} at risk)" if (cents := saga["at_risk_cents"]) else ""
        warnings.append(f"It leaves standing: {named(standing, 6)}{at_risk}.")
    if saga["unknown"]:
        warnings.append(f"These may yet turn out to stand: {named(saga['unknown'], 6)}.")
    if any(step["kind"] == "child" for step in saga["progress"].values()):
        warnings.append("Its open children are terminated too.")
    return warnings


async def _about_parent(view: LabView, child: SagaDetails) -> list[str]:
    """To its parent, a cancelled child is a refused step."""
    if not (who := parent_of(child)):
        return []
    name, parent = saga_name(who), None
    with suppress(SagalabError):
        parent = await view.saga(who["type"], who["id"])
    if not (parent and parent["workflow"]):
        return [f"Its parent, {name}, cannot be read. It may cancel too, or start this again."]
    if parent["archived"] or parent["status"] in ("cancelling", "terminating"):
        return []
    if parent["workflow"]["can_be_cancelled"]:
        return [f"Its parent, {name}, cancels too, unless it handles the refusal of {who['key']}."]
    if child["kept"]:
        return [f"Its parent, {name}, needs {who['key']}, and will be disputed until you rule."]
    return [
        f"Its parent, {name}, is past its point of no return, and will start {who['key']} again "
        "as a new child."
    ]


def _sending(saga: SagaDetails, sent: list[SentCommand]) -> str:
    progress, words = saga["progress"], []
    for command in sent:
        step = own_step(saga, command["operation_id"]) or ""
        cents = progress[step]["amount_cents"] if step in progress else 0
        if command["type"] == INQUIRE:
            words.append(f"an inquiry to {command['to']}")
        else:
            amount = f" of {format_amount(cents)}" if cents else ""
            words.append(f"{command['type']}{amount} to {command['to']}")
    return f"It sends {named(words, 6) or 'no command now'}."


def latest_ruling(saga: SagaDetails, resolution: Resolve) -> str:
    """What an operator last ruled about the same step, as "outcome: evidence"; else empty."""
    progress = saga["progress"].get(key_named(saga, resolution.step))
    return (progress["ruling"] or "") if progress else ""


def _about_ruling(saga: SagaDetails, resolution: Resolve) -> Preview:
    step, progress = resolution.step, saga["progress"].get(resolution.step)
    if resolution.outcome == "confirmed":
        return Preview(warnings=["A confirmation cannot be taken back."])
    if progress is None:
        return Preview()
    warnings = []
    if earlier := latest_ruling(saga, resolution):
        warnings.append(f"It replaces an earlier ruling, that {step} {earlier}")
    if progress.get("disputed"):
        return Preview(warnings=[*warnings, "It closes a dispute, and cannot be corrected."])
    if _is_done_by_hand(saga, resolution):
        return Preview(warnings=[*warnings, "It ends the attempts, and cannot be corrected."])
    correction = "It can be corrected until the participant answers, but what is sent stays sent."
    return Preview([correction], warnings)


def _is_done_by_hand(saga: SagaDetails, resolution: Resolve) -> bool:
    """Whether it takes the place of a step's next attempt, past the point of no return."""
    progress = saga["progress"][resolution.step]
    is_refused = progress.get("outcome") == "failed" and resolution.step in saga["waiting_for"]
    is_open = progress.get("attested") or progress.get("disputed")
    return is_refused and not is_open and resolution.outcome == "succeeded"


async def against_ledger(
    view: LabView, saga: SagaDetails, resolution: Resolve, unreadable: set[str]
) -> Preview:
    """Compares a resolution with what the participant's ledger says has happened.

    `unreadable` collects the participants that gave no ledger, so that a batch asks each once.
    """
    name = step_named(saga, resolution.step)
    step = saga["steps"].get(name or "")
    if not step or step["participant"] not in view.participants:
        return Preview()
    participant, effects = step["participant"], None
    if participant not in unreadable:
        with suppress(SagalabError, TimeoutError):
            asking = view.ask_participant(
                participant, participant_queries.books(prefix=f"{saga['type']}/{saga['id']}/")
            )
            effects = (await asyncio.wait_for(asking, _LEDGER_S_MAX))["effects"]
    if effects is None:
        unreadable.add(participant)
        return Preview([f"The ledger of {participant} cannot be read, so this is not checked."])
    kind = step["undo"] if resolution.outcome == "confirmed" else step["command"]
    found = [
        effect
        for effect in (Effect(*fields) for fields in effects)
        if effect.kind == kind and own_step(saga, effect.operation_id) == name
    ]
    if not found and (step["harmless"] or not kind):
        return Preview()  # Neither a harmless step nor an undoing by hand has to show in a ledger.
    cents = sum(effect.amount_cents or 0 for effect in found)
    amount = f" of {format_amount(cents)}" if cents else ""
    has = f"it has the {kind}{amount}" if found else f"it has no {kind}"
    if bool(found) == (resolution.outcome != "failed"):
        return Preview([f"The ledger of {participant} agrees: {has}."])
    if resolution.outcome == "confirmed" or _is_done_by_hand(saga, resolution):
        advice = "Confirm it only if it was made in some other way."
        return Preview(warnings=[f"The ledger of {participant} has no {kind}. {advice}"])
    return Preview(warnings=[f"The ledger of {participant} contradicts this: {has}."])


def preview_repartition(progress: StoreProgress, count: int) -> Preview:
    if (now := progress["counts"][-1]) == count:
        return Preview([f"It has {counted(now, 'partition')} already, so nothing changes."])
    return Preview(
        [f"It has {counted(now, 'partition')} now.", "Clients can go on sending meanwhile."],
        ["It pauses while its sagas move, and no reset will go back past this point."],
    )


def preview_skip(log: str, stall: StallReport | None, at: int) -> Preview:
    if not stall or stall["position"] is None:
        raise SagalabError(f"{log} is not stalled on a record, so there is none to skip")
    if stall["position"] != at:
        raise SagalabError(f"{log} is stalled at {stall['position']}, not at {at}")
    return _about_skipping(stall["event"], stall["saga"], stall["error"])


def preview_skip_parked(saga: SagaDetails) -> Preview:
    if not (parked := saga["parked"]):
        raise SagalabError(f"{saga['id']} is not parked")
    if parked["kind"] == "function":
        raise SagalabError(f"{saga['id']} is parked in its function, so there is no record to skip")
    event = f"{parked['event']} at record {parked['position']}"
    return _about_skipping(event, saga["id"], parked["error"])


def _about_skipping(event: str | None, saga_id: str | None, error: str) -> Preview:
    if not saga_id:
        return Preview([f"It belongs to no saga: {error}"], ["It will never be handled."])
    return Preview(
        [f"It is {event} for {saga_id}, and fails with {error}"],
        [f"It will never be handled, and {saga_id} is escalated."],
    )


def preview_reset(difference: ResetPreview) -> Preview:
    """All but the changes to single sagas, which the difference lists as `changed`."""
    records, sagas = counted(difference["records"], "record"), counted(difference["sagas"], "saga")
    commands = counted(difference["commands"], "command")
    details = [
        f"{records} of {sagas} run{'s' if difference['records'] == 1 else ''} again.",
        f"It sends {commands}, under the old operation ids.",
    ]
    warnings = [f"{objection[0].upper()}{objection[1:]}." for objection in difference["objections"]]
    if difference["changed_total"] > len(difference["changed"]):
        warnings.append(f"{difference['changed_total']:,} sagas change; the first are listed.")
    lists = {"Not sent again": difference["not_sent_again"], "Newly sent": difference["newly_sent"]}
    for label, changed in lists.items():
        warnings += [f"{label}: {sent['command']} for {sent['saga']}." for sent in changed]
    if not (warnings or difference["changed"]):
        details.append(
            "Every saga comes to the same status, disputes, escalation and money at risk."
        )
    return Preview(details, warnings)


LATER_RECORDS = (
    "Records that arrive before you go ahead run again too, provided that they change none of this."
)


def reset_terms(difference: ResetPreview, *, with_later_records: bool) -> Json:
    """What must still hold when the operator goes ahead.

    A busy log grows between any preview and its reset, so a second preview allows for that.
    """
    keys = _CONSEQUENCES if with_later_records else ("from", *_CONSEQUENCES)
    return {key: value for key, value in difference.items() if key in keys}
