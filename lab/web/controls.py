"""What the inspector's forms do. Each returns what to tell the operator."""

import getpass
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ...coordinator import Checkpoints, Receipt
from ...coordinator.core.operator_messages import OPERATOR_MESSAGES
from ...shared import OutcomeUnknown, SagalabError
from ...shared.faults.rules import Rule
from ...shared.input_limits import parse_json
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json, check_id, parse_amount
from ..app import sendable, starting_event
from ..operations import actions
from ..operations.calls import where_parked
from ..operations.resolutions import resolution_of
from ..operations.view import LabView

T = TypeVar("T")

# More would keep a request open for long; `sagalab purchase --count` takes more.
PURCHASES_MAX = 5000
_FAULT_QUESTIONS = {
    "crash": "Kill {}?",
    "pause": "Freeze {}?",
    "partition": "Cut off {}?",
    "wipe": "Kill {} and delete its directory?",
    "trim": "Trim the log of {}?",
    "reset": "Reset {}?",
    "fill": "Leave no room in the stream of {}?",
    "delete": "Delete the {} bucket?",
}


class AskFirst(Exception):
    def __init__(self, question: str, details: Sequence[str] = (), *, why: bool = False) -> None:
        self.answer = {"question": question, "details": list(details), "why": why}


class BatchUnknown(OutcomeUnknown):
    def __init__(self, message: str, again: dict[str, str]) -> None:
        """`again` is the form that sends the same purchases under the same ids."""
        super().__init__(message)
        self.again = again


class Form:
    def __init__(self, fields: dict[str, str]) -> None:
        self.fields = {key: value.strip() for key, value in fields.items() if value.strip()}
        self.is_confirmed = self.fields.pop("confirmed", None) == "yes"
        self.reason = self.fields.pop("reason", "")

    def __getitem__(self, key: str) -> str:
        if key not in self.fields:
            raise SagalabError(f"{key} must be given")
        return self.fields[key]

    def parsed(self, key: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self[key])
        except ValueError as error:
            raise SagalabError(f"{key}: {error}") from None

    def number(self, key: str) -> int:
        if not (self[key].isdecimal() and len(self[key]) < 19):
            raise SagalabError(f"{key}: {self[key]!r} is not a whole number of up to 18 digits")
        return int(self[key])

    def numbers(self) -> list[int]:
        """The one in `number`, or none, which stands for all."""
        return [self.number("number")] if "number" in self.fields else []

    def ask_first(self, question: str, details: Sequence[str] = (), *, why: bool = False) -> None:
        if not self.is_confirmed:
            raise AskFirst(question, details, why=why)


async def number_purchases(view: LabView, form: Form) -> dict[str, object]:
    """Choose ids without sending anything, so the page knows them even if the purchase gets no
    answer.
    """
    numbering = await _numbering(view, form)
    return {"ids": str(numbering), "fields": _with_ids(form, numbering)}


async def purchase(view: LabView, form: Form) -> str:
    saga, numbering = view.app.saga(view.saga_type("purchase")), await _numbering(view, form)
    data = {"amount_cents": form.parsed("amount", parse_amount)}
    starts = [starting_event(saga, data, saga_id) for saga_id in numbering.ids()]
    try:
        return _told(await actions.start_sagas(view, saga, starts))
    except OutcomeUnknown as error:
        problem = f"the outcome of {numbering} is unknown: {error}"
        raise BatchUnknown(problem, _with_ids(form, numbering)) from None


async def _numbering(view: LabView, form: Form) -> actions.Numbering:
    """The ids that the form has, or else new ones. A bad form uses up no numbers."""
    if not 1 <= (count := form.number("count")) <= PURCHASES_MAX:
        raise SagalabError(f"count: from 1 to {PURCHASES_MAX:,} at a time, not {count:,}")
    form.parsed("amount", parse_amount)
    if not form.fields.keys() & {"prefix", "first"}:
        return await actions.new_numbering(view, view.saga_type("purchase"), count)
    first = form.number("first")
    form.parsed("prefix", lambda prefix: check_id(f"{prefix}-{first + count - 1}"))
    return actions.Numbering(form["prefix"], first, count)


def _with_ids(form: Form, numbering: actions.Numbering) -> dict[str, str]:
    return form.fields | {"prefix": numbering.prefix, "first": str(numbering.first)}


async def cancel(view: LabView, form: Form) -> str:
    form.ask_first(f"Cancel {form['id']}?", ["What has happened so far is undone."], why=True)
    return _told([await actions.cancel(view, form["id"], form["type"], form.reason)])


async def retry(view: LabView, form: Form) -> str:
    saga = await view.find(form["id"], form["type"])
    return _told(await actions.retry(view, [saga], dry_run=False))


async def resolve(view: LabView, form: Form) -> str:
    step, _, outcome = form["ruling"].partition(" ")
    fields = {**form.fields, "step": step, "outcome": outcome, "by": getpass.getuser()}
    saga_id, saga_type, message = resolution_of(fields)
    telling = [(await actions.type_of(view, saga_id, saga_type), saga_id, message)]
    if not form.is_confirmed:
        (rehearsed,) = receipts = await actions.tell(view, telling, dry_run=True)
        _told(receipts)
        details = [f"Evidence: {message.evidence}", f"It would then be {rehearsed.status}."]
        form.ask_first(f"Record for {saga_id}: {step} {outcome}?", details)
    return _told(await actions.tell(view, telling, dry_run=False))


def offered_messages(view: LabView, saga_type: str) -> dict[str, list[str]]:
    """By type, the fields of each message that a saga's page offers to send.

    It offers none if the inspector lacks the saga's code, and none that has a control of its own.
    """
    saga = view.app.sagas.get(saga_type)
    return {
        name: [*handler.model.model_fields]
        for name, handler in sorted(sendable(saga).items() if saga else ())
        if handler.model not in OPERATOR_MESSAGES
    }


async def send(view: LabView, form: Form) -> str:
    data = form.parsed("data", parse_json) if "data" in form.fields else {}
    if not isinstance(data, dict):
        raise SagalabError('data: give a JSON object, such as {"approved": true}')
    return _told(
        [await actions.send_message(view, form["type"], form["id"], form["message"], data)]
    )


async def add_fault(view: LabView, form: Form) -> str:
    rule = Rule.model_validate(form.fields)
    if question := _FAULT_QUESTIONS.get(rule.do):
        target = rule.target or view.saga_types[0]
        form.ask_first(question.format(target), [f"This adds the fault: {rule}"])
    armed = await actions.add_fault(view, rule)
    return f"Fault {armed.number}: {armed.rule}"


async def release_faults(view: LabView, form: Form) -> str:
    done = await actions.release_faults(view, form.numbers())
    return f"Released: {'; '.join(str(armed.rule) for armed in done) or 'nothing'}"


async def clear_faults(view: LabView, form: Form) -> str:
    done = await actions.release_faults(view, form.numbers(), clear=True)
    return f"Cleared: {'; '.join(str(armed.rule) for armed in done) or 'nothing'}"


async def skip(view: LabView, form: Form) -> str:
    holder, at = _holder(view, form), form.number("at")
    details = ["It will never be handled, and its saga is escalated."]
    form.ask_first(f"Skip record {at} of {form['type']}?", details, why=True)
    with _unknown_if_unanswered():
        await holder.skip(at, reason=form.reason)
    return f"Skipped record {at}."


async def unpark(view: LabView, form: Form) -> str:
    with _unknown_if_unanswered():
        return _unparked(form["id"], await _holder(view, form).unpark([form["id"]]))


async def skip_parked(view: LabView, form: Form) -> str:
    details = ["It will never be handled, and the saga is escalated."]
    form.ask_first(f"Skip the record that {form['id']} is parked on?", details, why=True)
    with _unknown_if_unanswered():
        done = await _holder(view, form).skip_parked(form["id"], reason=form.reason)
    return f"Skipped record {done['skipped']['position']}. {_unparked(form['id'], done)}"


def _unparked(saga_id: str, done: Json) -> str:
    if why := done["parked"].get(saga_id):
        return f"{saga_id} is still parked, {where_parked(why)}"
    return f"{saga_id} has gone on."


async def reset(view: LabView, form: Form) -> str:
    holder, to, force = _holder(view, form), form.number("to"), "force" in form.fields
    if not form.is_confirmed:
        found = await holder.preview_reset(to)
        if not (found["safe"] or force):
            raise SagalabError(f"reset refused: {'; '.join(found['objections'])}")
        details = [
            f"{found['records']:,} records of {found['sagas']:,} sagas run again.",
            f"{found['commands']:,} commands are sent under their old operation ids.",
            *(f"{s['id']} is {s['now']} and would be {s['then']}." for s in found["changed"]),
            *(f"Not sent again: {c['command']} for {c['saga']}." for c in found["not_sent_again"]),
            *(f"Newly sent: {c['command']} for {c['saga']}." for c in found["newly_sent"]),
            *found["objections"],
        ]
        if found["safe"] and not found["changed"]:
            details.append("Every saga comes to the same status.")
        form.ask_first(f"Reset {form['type']} to {to}?", details, why=True)
    with _unknown_if_unanswered():
        await holder.reset(to, reason=form.reason, force=force)
    return f"{form['type']} is back at {to}, and replaying."


async def resubmit(view: LabView, form: Form) -> str:
    with _unknown_if_unanswered():
        done = await _holder(view, form).resubmit(form.numbers() or None)
    return f"Resubmitted {len(done):,}."


@contextmanager
def _unknown_if_unanswered() -> Iterator[None]:
    try:
        yield
    except NoAnswer as error:
        raise OutcomeUnknown(f"{error}; the Operate page shows whether it was done") from None


def _holder(view: LabView, form: Form) -> Checkpoints:
    return view.client.checkpoints(view.saga_type(form["type"]))


def _told(receipts: Sequence[Receipt]) -> str:
    first, last = receipts[0], receipts[-1]
    if len(receipts) > 1:
        verdicts = Counter(str(receipt.verdict) for receipt in receipts)
        return f"{first.id} to {last.id}: {', '.join(f'{n:,} {v}' for v, n in verdicts.items())}"
    if first.verdict == "rejected":
        raise SagalabError(f"{first.id} rejected it: {first.note}")
    if first.verdict == "queued":
        return f"{first.id}: queued, not applied yet"
    return f"{first.id}: {first.verdict}, now {first.status}"


CONTROLS: dict[str, Callable[[LabView, Form], Awaitable[str]]] = {
    control.__name__.replace("_", "-"): control
    for control in (
        *(purchase, cancel, retry, resolve, send),
        *(add_fault, release_faults, clear_faults, skip, reset, resubmit),
        *(unpark, skip_parked),
    )
}
