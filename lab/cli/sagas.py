"""Commands that start and stop sagas, and send them messages."""

import asyncio
import itertools
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Annotated, Any

import typer

from ...coordinator import Key, QuestionUnanswered
from ...shared import Question
from ...shared.errors import OutcomeUnknown, SagalabError, parsed
from ...shared.input_limits import parse_json
from ...shared.values import check_id, parse_amount
from ...shared.wire.labels import parse_labels
from ..histories.calls import as_text
from ..messages import message_for, starting_event
from ..operating import actions
from ..reading.filters import Filters
from ..reading.view import LabView
from ..scenarios.scenario import SAGAS_MAX
from ..terminal.output import Output
from .command import SagaType, Yes, command, seconds
from .resend_advice import how_to_send_again
from .telling import DryRun, Ids, choose, confirm, report_receipts, tell

PANEL = "Sagas"

Id = Annotated[str | None, typer.Option("--id", help="Makes it safe to repeat this command.")]
Label = Annotated[list[str] | None, typer.Option(help="NAME=VALUE, for `list --label`.")]
Count = Annotated[int, typer.Option(min=1, max=SAGAS_MAX, help="How many.")]
First = Annotated[
    int | None, typer.Option(min=0, max=10**18, help="With --id: name them ID-FIRST and onwards.")
]
Amount = Annotated[str, typer.Option(help="Such as 25 or 25.00.")]
Wait = Annotated[bool, typer.Option("--wait", help="Until they have ended.")]
Timeout = Annotated[str, typer.Option(help="How long to --wait; then the outcome is unknown.")]


@command("purchase", PANEL)
async def purchase(
    view: LabView,
    out: Output,
    saga_id: Id = None,
    amount: Amount = "25.00",
    quantity: int = 1,
    label: Label = None,
    count: Count = 1,
    first: First = None,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Place purchases."""
    data = {"amount_cents": parsed("--amount", parse_amount, amount), "quantity": quantity}
    return await _start(view, out, "purchase", data, saga_id, label, count, first, wait, timeout)


@command("transfer", PANEL)
async def transfer(
    view: LabView,
    out: Output,
    source: Annotated[str, typer.Option("--from", help="alice, bob or carol.")] = "alice",
    target: Annotated[str, typer.Option("--to", help="Any other name fails the credit.")] = "bob",
    saga_id: Id = None,
    amount: Amount = "25.00",
    label: Label = None,
    count: Count = 1,
    first: First = None,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Ask the bank for transfers."""
    cents = parsed("--amount", parse_amount, amount)
    data = {"source": source, "target": target, "amount_cents": cents}
    return await _start(view, out, "transfer", data, saga_id, label, count, first, wait, timeout)


@command("start", PANEL)
async def start(
    view: LabView,
    out: Output,
    saga_type: Annotated[str, typer.Argument(metavar="TYPE")],
    data: Annotated[str, typer.Option(help="The starting message's fields, as JSON.")] = "{}",
    saga_id: Id = None,
    label: Label = None,
    count: Count = 1,
    first: First = None,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Start sagas of any type."""
    return await _start(
        view, out, saga_type, _fields(data), saga_id, label, count, first, wait, timeout
    )


@command("send", PANEL)
async def send(
    view: LabView,
    out: Output,
    filters: Filters,
    saga_type: Annotated[str, typer.Argument(metavar="TYPE")],
    words: Annotated[list[str], typer.Argument(metavar="[ID] MESSAGE")],
    data: Annotated[str, typer.Option(help="The message's fields, as JSON.")] = "{}",
    key: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE of a business key, in place of ID.")
    ] = None,
    message_id: Annotated[
        str | None, typer.Option(help="Makes it safe to repeat this command.")
    ] = None,
    timeout: Annotated[str, typer.Option(help="How long to wait for a question's answer.")] = "10s",
    dry_run: DryRun = False,
    yes: Yes = False,
) -> bool:
    """Send a message to a saga, to a business key, or to the sagas that filters of `list` find.

    For a question to one saga or key, it prints the answer.
    """
    *saga_ids, message_type = words
    if len(saga_ids) + bool(key) + any(filters) != 1:
        raise SagalabError(
            "write `send TYPE ID MESSAGE`, or `send TYPE MESSAGE` with either --key NAME=VALUE "
            "or a filter such as --waiting-for"
        )
    fields, same_id, timeout_s = _fields(data), [], seconds("--timeout", timeout)
    if message_id is None:
        message_id = secrets.token_hex(8)
        same_id = ["--message-id", message_id]
    if key:
        if dry_run:
            raise SagalabError("--dry-run needs the saga's id or a filter, not --key")
        saga, recipient = view.saga_class(saga_type), _business_key(key)
        message = message_for(saga, recipient, message_type, fields)
        with _advising(out, [message_type], same_id):
            if isinstance(message, Question):
                return await _ask(view, out, saga_type, recipient, message, message_id, timeout_s)
            receipt = await view.client.send(saga, recipient, message, message_id=message_id)
        return report_receipts(out, [receipt])
    if saga_ids:
        tellings = [await actions.message_to(view, saga_type, saga_ids[0], message_type, fields)]
        if isinstance(message := tellings[0][2], Question) and not dry_run:
            with _advising(out, [message_type], same_id):
                return await _ask(view, out, saga_type, saga_ids[0], message, message_id, timeout_s)
    else:
        saga = view.saga_class(saga_type)
        tellings = [
            (saga_type, one["id"], message_for(saga, one["id"], message_type, fields))
            for one in await choose(view, out, None, filters, saga_type)
        ]
        if not (dry_run or yes):
            await confirm(view, out, tellings, "Send it to {}?")
    with nullcontext() if dry_run else _advising(out, [message_type], same_id):
        return await tell(view, out, tellings, dry_run=dry_run, message_id=message_id)


async def _ask(
    view: LabView,
    out: Output,
    saga_type: str,
    recipient: str | Key,
    question: Question[Any],
    message_id: str,
    timeout_s: float | None,
) -> bool:
    try:
        answer = await actions.ask(view, saga_type, recipient, question, message_id, timeout_s)
    except QuestionUnanswered as error:
        refusal = str(error)
        out.report({"unanswered": error.reason}, lambda: out.say(refusal, style="red"))
        return False
    out.report({"answer": answer}, lambda: out.say(as_text(answer, None)))
    return True


def _fields(data: str) -> dict[str, Any]:
    fields = parsed("--data is not JSON that can be used", parse_json, data)
    if not isinstance(fields, dict):
        raise SagalabError('--data must be a JSON object, such as {"amount_cents": 2500}')
    return fields


def _business_key(pairs: list[str]) -> Key:
    fields: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not (name and value):
            raise SagalabError(f"--key takes NAME=VALUE, not {pair!r}")
        if fields.setdefault(name, value) != value:
            raise SagalabError(f"--key gives {name} two values")
    return Key(**fields)


@command("cancel", PANEL)
async def cancel(
    view: LabView,
    out: Output,
    filters: Filters,
    saga_ids: Ids = None,
    saga_type: SagaType = None,
    reason: Annotated[str, typer.Option(help="Kept in its history.")] = "",
    dry_run: DryRun = False,
    yes: Yes = False,
) -> bool:
    """Ask sagas to cancel, and to undo what has happened. Takes ids, or the filters of `list`."""
    sagas = await choose(view, out, saga_ids, filters, saga_type)
    tellings = actions.cancellations(sagas, reason)
    if any(filters) and not (dry_run or yes):
        await confirm(view, out, tellings, "Cancel {}?")
    return await tell(view, out, tellings, dry_run=dry_run)


@command("terminate", PANEL)
async def terminate(
    view: LabView,
    out: Output,
    filters: Filters,
    reason: Annotated[str, typer.Option(help="Kept in its history.")],
    saga_ids: Ids = None,
    saga_type: SagaType = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> bool:
    """Stop sagas where they are, and undo nothing. Takes ids, or the filters of `list`."""
    sagas = await choose(view, out, saga_ids, filters, saga_type)
    tellings = actions.terminations(sagas, reason)
    if any(filters) and not (dry_run or yes):
        await confirm(view, out, tellings, "Terminate {}?")
    return await tell(view, out, tellings, dry_run=dry_run)


async def _start(
    view: LabView,
    out: Output,
    saga_type: str,
    data: dict[str, Any],
    saga_id: str | None,
    label: list[str] | None,
    count: int,
    first: int | None,
    wait: bool,
    timeout: str,
) -> bool:
    client, wait_s = view.client, seconds("--timeout", timeout)
    saga, labels = view.saga_class(saga_type), parsed("--label", parse_labels, label or ())
    ids, same_ids = await _choose_ids(view, saga_type, saga_id, count, first)
    _, in_data = starting_event(saga, data, ids[0])
    if in_data != ids[0]:
        if count > 1 or saga_id:
            raise SagalabError(f"the data gives the id {in_data}, so it takes no --id or --count")
        ids, same_ids = [in_data], []
    starts = (starting_event(saga, data, one) for one in ids)

    with _advising(out, ids, same_ids), out.progress("starting") as update:
        done = itertools.count(1)
        receipts = await actions.start_sagas(
            view,
            saga,
            starts,
            labels=labels,
            on_receipt=lambda _: update(f"started {next(done):,} of {count:,}"),
        )
        ended: dict[str, str] = {}
        if wait:
            waited = [receipt.id for receipt in receipts if receipt.verdict != "rejected"]

            async def until_ended(one: str) -> None:
                ended[one] = await client.wait(saga, one)
                update(f"ended {len(ended):,} of {count:,}")

            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*map(until_ended, waited)), wait_s)
    receipts = [
        receipt._replace(status=ended.get(receipt.id, receipt.status)) for receipt in receipts
    ]
    is_fine = report_receipts(out, receipts, applied="accepted")
    if wait and (still_open := len(waited) - len(ended)):
        which = "1 saga has" if still_open == 1 else f"{still_open:,} sagas have"
        out.say(f"{which} not ended within {timeout}, so the outcome is unknown.", style="yellow")
        out.say(how_to_send_again(same_ids))
        return False
    return is_fine


async def _choose_ids(
    view: LabView, saga_type: str, saga_id: str | None, count: int, first: int | None
) -> tuple[list[str], list[str]]:
    """The ids, and the flags that the command lacks to choose the same ones again."""
    if saga_id is None:
        if first is not None:
            raise SagalabError("--first needs --id")
        numbering = await actions.new_numbering(view, saga_type, count)
        ids, flags = numbering.ids(), ["--id", numbering.prefix, "--first", str(numbering.first)]
        return ids, flags if count > 1 else ["--id", ids[0]]
    ids = [parsed("--id", check_id, saga_id)]
    if count > 1 or first is not None:
        ids = actions.Numbering(saga_id, 1 if first is None else first, count).ids()
        parsed("--id", check_id, ids[-1])
    return ids, []


@contextmanager
def _advising(out: Output, ids: list[str], same_ids: list[str]) -> Iterator[None]:
    """After an unknown outcome, say how to resend safely.

    Repeating the command as it was typed could start every saga a second time.
    """
    named = f"{ids[0]} to {ids[-1]}" if ids[1:] else ids[0]
    unknown, advice = f"the outcome of {named} is unknown", how_to_send_again(same_ids)
    try:
        yield
    except OutcomeUnknown as error:
        raise SagalabError(f"{unknown}: {error}. {advice}") from None
    except asyncio.CancelledError:
        out.say(f"Interrupted, so {unknown}. {advice}", style="yellow")
        raise
