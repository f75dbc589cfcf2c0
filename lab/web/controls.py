"""What the inspector's forms do. Each returns what to tell the operator."""

import asyncio
import getpass
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import cast, get_args

from ...coordinator import Checkpoints
from ...coordinator.admin.repairs import Unparked
from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import SagaAddress
from ...shared import OutcomeUnknown, Question, SagalabError
from ...shared.input_limits import parse_json
from ...shared.jetstream.rpc import NoAnswer
from ...shared.partitions import PARTITIONS_MAX, partition_of
from ...shared.values import Json
from ..faults import arming
from ..faults.spent import clear_spent_faults
from ..histories.calls import as_text, where_parked
from ..operating import actions, previews
from ..operating.previews import Preview
from ..operating.resolutions import resolution_of
from ..operating.schedules import Action, steer
from ..reading.view import LabView
from ..status.status import labelled_partitions
from ..wording import counted, log_name
from .fault_form import rule_of
from .forms import Form
from .starting import purchase, start
from .told import Told, refuse_if_rejected, told_of

# A cancel can wait in the log for a coordinator, so its preview does not wait for one for long.
_REHEARSAL_S_MAX = 5.0
_ANSWER_S_MAX = 10.0
_FAULT_QUESTIONS = {
    "crash": "Kill {}?",
    "pause": "Freeze {}?",
    "partition": "Cut off {}?",
    "wipe": "Kill {} and delete its directory?",
    "restore": "Kill {} and put older stores in place of its own?",
    "fail-disk": "Make the disk of {} fail?",
    "deploy": "Restart the coordinators under the next version?",
    "prune": "Prune the settled sagas of {}?",
    "unpark": "Try the parked sagas of {} again?",
    "resolve": "Confirm the compensations that are due, as if made by hand?",
    "resend": "Send some earlier starts and messages again?",
    "trim": "Trim the log of {}?",
    "reset": "Reset {}?",
    "fill": "Leave no room in the stream of {}?",
    "delete": "Delete the {} bucket?",
    "repartition": "Repartition {}?",
}


async def cancel(view: LabView, form: Form) -> Told:
    saga_type = await actions.type_of(view, form["id"], form["type"])
    (telling,) = actions.cancellations([{"type": saga_type, "id": form["id"]}], form.reason)
    if form.needs_preview:
        details, warnings = await _preview_of_stopping(view, telling)
        details = ["What it has done and not committed is undone.", *details]
        form.ask_first(f"Cancel {form['id']}?", Preview(details, warnings), why=True)
    return told_of(await actions.tell(view, [telling]))


async def terminate(view: LabView, form: Form) -> Told:
    saga_type = await actions.type_of(view, form["id"], form["type"])
    sagas: list[SagaAddress] = [{"type": saga_type, "id": form["id"]}]
    if form.needs_preview:
        # The reason is asked for together with the preview, and does not change it.
        preview = await _preview_of_stopping(view, *actions.terminations(sagas, "a preview"))
        form.ask_first(f"Terminate {form['id']}?", preview, why=True)
    return told_of(await actions.tell(view, actions.terminations(sagas, form.reason)))


async def _preview_of_stopping(view: LabView, telling: actions.Telling) -> Preview:
    try:
        rehearsing = actions.rehearse(view, [telling])
        ((receipt, preview),) = await asyncio.wait_for(rehearsing, _REHEARSAL_S_MAX)
    except (SagalabError, TimeoutError) as error:
        cause = str(error) or "the coordinator does not answer"
        preview = Preview(warnings=[f"What it will do cannot be told now: {cause}."])
    else:
        refuse_if_rejected(receipt)
    return Preview(preview.details, [*preview.warnings, *await _stall_warning(view, telling)])


async def retry(view: LabView, form: Form) -> Told:
    saga = await view.find(form["id"], form["type"])
    return told_of(await actions.tell(view, actions.retries([saga])))


async def resolve(view: LabView, form: Form) -> Told:
    step, _, outcome = form["ruling"].partition(" ")
    fields = {**form.fields, "step": step, "outcome": outcome, "by": getpass.getuser()}
    saga_id, saga_type, message = resolution_of(fields)
    saga_type = await actions.type_of(view, saga_id, saga_type)
    if form.needs_preview:
        # It is read before the preview, so a ruling that the preview has missed rejects this one.
        saga = await view.saga(saga_type, saga_id)
        if saga and "round" in form.fields and form.number("round") != saga["round"]:
            raise SagalabError(f"{saga_id} has gone on to round {saga['round']:,} meanwhile")
        if saga and outcome != "confirmed":
            message = message.model_copy(update={"replaces": previews.latest_ruling(saga, message)})
        telling = saga_type, saga_id, message
        ((receipt, preview),) = await actions.rehearse(view, [telling])
        refuse_if_rejected(receipt)
        details = [f"Evidence: {message.evidence}", *preview.details]
        warnings = [*preview.warnings, *await _stall_warning(view, telling)]
        form.ask_first(f"Record for {saga_id}: {step} {outcome}?", Preview(details, warnings))
    return told_of(await actions.tell(view, [(saga_type, saga_id, message)]))


async def _stall_warning(view: LabView, telling: actions.Telling) -> list[str]:
    saga_type, saga_id, _ = telling
    with suppress(NoAnswer, TimeoutError):
        progress = await asyncio.wait_for(
            view.ask_saga(saga_type, queries.progress()), _REHEARSAL_S_MAX
        )
        number = partition_of(saga_id, progress["counts"][-1])
        label, log = labelled_partitions(saga_type, progress)[number]
        if log["stall"] or log["replaying"]:
            state = "stalled" if log["stall"] else "replaying"
            return [f"{label} is {state}. Records that are before this may change what it does."]
    return []


async def send(view: LabView, form: Form) -> Told:
    data = form.parsed("data", parse_json) if "data" in form.fields else {}
    if not isinstance(data, dict):
        raise SagalabError('data: give a JSON object, such as {"approved": true}')
    telling = await actions.message_to(view, form["type"], form["id"], form["message"], data)
    if isinstance(question := telling[2], Question):
        answer = await actions.ask(view, form["type"], form["id"], question, None, _ANSWER_S_MAX)
        return Told(f"{form['id']} answers: {as_text(answer)}")
    return told_of(await actions.tell(view, [telling]))


async def schedule(view: LabView, form: Form) -> Told:
    name, action, due = form["name"], form["action"], form.fields.get("due")
    if action not in get_args(Action):
        raise SagalabError(f"action: {action!r} is not one of {', '.join(get_args(Action))}")
    if action == "start":
        form.ask_first(f"Start a saga of {name} for {due or 'now'}?", Preview())
    elif action == "dismiss":
        form.ask_first(f"Stop reporting the times for which {name} started nothing?", Preview())
    return Told(await steer(view, name, cast(Action, action), due))


async def add_fault(view: LabView, form: Form) -> Told:
    rule = rule_of(form.fields)
    if question := _FAULT_QUESTIONS.get(rule.do):
        target = rule.target or ("every saga type" if rule.partitions else view.saga_types[0])
        form.ask_first(question.format(target), Preview([f"This adds the fault: {rule}"]))
    armed = await arming.add_fault(view, rule)
    return Told(f"Fault {armed.number}: {armed.rule}")


async def release_faults(view: LabView, form: Form) -> Told:
    done = await arming.release_faults(view, form.numbers())
    return Told(f"Released: {'; '.join(str(armed.rule) for armed in done) or 'nothing'}")


async def clear_faults(view: LabView, form: Form) -> Told:
    if form.flag("spent"):
        done = await clear_spent_faults(view)
    else:
        done = await arming.release_faults(view, form.numbers(), clear=True)
    return Told(f"Cleared: {'; '.join(str(armed.rule) for armed in done) or 'nothing'}")


async def skip(view: LabView, form: Form) -> Told:
    (holder, log), at = await _one_log(view, form), form.number("at")
    if form.needs_preview:
        preview = previews.preview_skip(log, (await holder.show())["stall"], at)
        question = f"Skip record {at} of {log}?"
        # The error's words may differ from one attempt to the next. The record does not.
        form.ask_first(question, preview, why=True, terms=preview.warnings)
    with _unknown_if_unanswered():
        done = await holder.skip(at, reason=form.reason)
    whose = f" ({done['event']}); {done['saga']} is escalated" if done["saga"] else ""
    return Told(f"Skipped record {at}{whose}.")


async def unpark(view: LabView, form: Form) -> Told:
    with _unknown_if_unanswered():
        return _unparked(form["id"], await _holder(view, form).unpark([form["id"]]))


async def skip_parked(view: LabView, form: Form) -> Told:
    if form.needs_preview:
        saga = await view.find(form["id"], form["type"])
        preview = previews.preview_skip_parked(saga)
        question = f"Skip the record that {form['id']} is parked on?"
        form.ask_first(
            question, preview, why=True, terms=[saga["parked"] and saga["parked"]["position"]]
        )
    with _unknown_if_unanswered():
        done = await _holder(view, form).skip_parked(form["id"], reason=form.reason)
    return Told(f"Skipped record {done['skipped']['position']}. {_unparked(form['id'], done).said}")


def _unparked(saga_id: str, done: Unparked) -> Told:
    if why := done["parked"].get(saga_id):
        return Told(f"{saga_id} is still parked, {where_parked(why)}", "Tried in vain")
    return Told(f"{saga_id} has gone on.")


async def reset(view: LabView, form: Form) -> Told:
    (holder, log), to, force = await _one_log(view, form), form.number("to"), form.flag("force")
    terms: Json = {}
    if form.needs_preview:
        found, question = await holder.preview_reset(to), f"Reset {log} to {to}?"
        if not (found["safe"] or force):
            raise SagalabError(f"reset refused: {'; '.join(found['objections'])}")
        details, warnings = previews.preview_reset(found)
        changes = ["{id} is {before}, and would be {after}.".format(**c) for c in found["changed"]]
        terms = previews.reset_terms(found, with_later_records=False)
        if form.is_outdated(question, terms):
            terms = previews.reset_terms(found, with_later_records=True)
            details = [*details, previews.LATER_RECORDS]
        form.ask_first(question, Preview([*details, *changes], warnings), why=True, terms=terms)
    with _unknown_if_unanswered():
        done = await holder.reset(to, reason=form.reason, force=force, expected=terms)
    records = counted(done["records"], "record")
    return Told(f"{log} is back at {to}, and replaying {records}.")


async def repartition(view: LabView, form: Form) -> Told:
    holder, count = _holder(view, form), form.number("count")
    if not 1 <= count <= PARTITIONS_MAX:
        raise SagalabError(f"count: from 1 to {PARTITIONS_MAX}, not {count:,}")
    wanted = counted(count, "partition")
    if form.needs_preview:
        preview = previews.preview_repartition(
            await view.ask_saga(form["type"], queries.progress()), count
        )
        form.ask_first(f"Give {form['type']} {wanted}?", preview, why=True)
    with _unknown_if_unanswered():
        done = await holder.repartition(count, reason=form.reason, wait=False)
    if done["from"] == count:
        return Told(f"{form['type']} has {wanted} already.", "Nothing new")
    return Told(f"{form['type']} is going from {done['from']} to {wanted}.", "Begun")


async def resubmit(view: LabView, form: Form) -> Told:
    with _unknown_if_unanswered():
        done = await _holder(view, form).resubmit(form.numbers() or None)
    return Told(f"Resubmitted {len(done):,}.")


@contextmanager
def _unknown_if_unanswered() -> Iterator[None]:
    try:
        yield
    except NoAnswer as error:
        raise OutcomeUnknown(f"{error}; the Operate page shows whether it was done") from None


def _holder(view: LabView, form: Form) -> Checkpoints:
    return view.client.checkpoints(view.saga_type(form["type"]))


async def _one_log(view: LabView, form: Form) -> tuple[Checkpoints, str]:
    """For an action on a position, which means something only within one partition."""
    saga_type = view.saga_type(form["type"])
    partition = form.number("partition") if "partition" in form.fields else None
    count = len((await view.ask_saga(saga_type, queries.progress())).get("partitions", ()))
    if count and partition is None:
        raise SagalabError(f"{saga_type} has partitions, each with its own positions: choose one")
    if (partition or 0) >= max(count, 1):
        raise SagalabError(f"{saga_type} has no partition {partition}")
    partition = partition if count else None
    return view.client.checkpoints(saga_type, partition), log_name(saga_type, partition)


Control = Callable[[LabView, Form], Awaitable[Told]]
# Faults are set through files, so they can end a broker's outage. Starts are safe to repeat.
TRIED_WITHOUT_BROKER: tuple[Control, ...] = (
    add_fault,
    release_faults,
    clear_faults,
    purchase,
    start,
)
CONTROLS: dict[str, Control] = {
    control.__name__.replace("_", "-"): control
    for control in (
        *TRIED_WITHOUT_BROKER,
        *(cancel, retry, resolve, send, skip, reset, repartition, resubmit, unpark, skip_parked),
        *(schedule, terminate),
    )
}
