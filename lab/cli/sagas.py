"""Commands that start and cancel sagas, and send them messages."""

import asyncio
import itertools
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import typer

from ...coordinator import Key, Receipt
from ...shared.errors import OutcomeUnknown, SagalabError, parsed
from ...shared.input_limits import parse_json
from ...shared.values import check_id, parse_amount
from ..app import starting_event
from ..operating import actions
from ..operating.previews import Preview
from ..reading.view import LabView
from ..scenarios.scenario import SAGAS_MAX
from ..terminal.output import Output, text, word
from .command import SagaType, command, seconds
from .reports import counts
from .resend_advice import how_to_send_again

PANEL = "Sagas"
_LISTED_MAX = 20

Id = Annotated[str | None, typer.Option("--id", help="Makes it safe to repeat this command.")]
Count = Annotated[int, typer.Option(min=1, max=SAGAS_MAX, help="How many.")]
First = Annotated[
    int | None, typer.Option(min=0, max=10**18, help="With --id: name them ID-FIRST and onwards.")
]
Amount = Annotated[str, typer.Option(help="Such as 25 or 25.00.")]
Wait = Annotated[bool, typer.Option("--wait", help="Until they have ended.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; send nothing.")]
Timeout = Annotated[str, typer.Option(help="How long to --wait; then the outcome is unknown.")]


@command("purchase", PANEL)
async def purchase(
    view: LabView,
    out: Output,
    saga_id: Id = None,
    amount: Amount = "25.00",
    quantity: int = 1,
    count: Count = 1,
    first: First = None,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Place purchases."""
    data = {"amount_cents": parsed("--amount", parse_amount, amount), "quantity": quantity}
    return await _start(view, out, "purchase", data, saga_id, count, first, wait, timeout)


@command("transfer", PANEL)
async def transfer(
    view: LabView,
    out: Output,
    source: Annotated[str, typer.Option("--from", help="alice, bob or carol.")] = "alice",
    target: Annotated[str, typer.Option("--to", help="Any other name fails the credit.")] = "bob",
    saga_id: Id = None,
    amount: Amount = "25.00",
    count: Count = 1,
    first: First = None,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Ask the bank for transfers."""
    cents = parsed("--amount", parse_amount, amount)
    data = {"source": source, "target": target, "amount_cents": cents}
    return await _start(view, out, "transfer", data, saga_id, count, first, wait, timeout)


@command("start", PANEL)
async def start(
    view: LabView,
    out: Output,
    saga_type: Annotated[str, typer.Argument(metavar="TYPE")],
    data: Annotated[str, typer.Option(help="The starting message's fields, as JSON.")] = "{}",
    saga_id: Id = None,
    count: Count = 1,
    first: First = None,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Start sagas of any type."""
    return await _start(view, out, saga_type, _fields(data), saga_id, count, first, wait, timeout)


@command("send", PANEL)
async def send(
    view: LabView,
    out: Output,
    saga_type: Annotated[str, typer.Argument(metavar="TYPE")],
    words: Annotated[list[str], typer.Argument(metavar="[ID] MESSAGE")],
    data: Annotated[str, typer.Option(help="The message's fields, as JSON.")] = "{}",
    key: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE of a business key, in place of ID.")
    ] = None,
    message_id: Annotated[
        str | None, typer.Option(help="Makes it safe to repeat this command.")
    ] = None,
) -> bool:
    """Send a message to a saga, or to the workflow that has a business key."""
    if len(words) != (1 if key else 2):
        raise SagalabError("write `send TYPE ID MESSAGE`, or `send TYPE MESSAGE --key NAME=VALUE`")
    recipient, same_id = _business_key(key) if key else words[0], []
    if message_id is None:
        message_id = secrets.token_hex(8)
        same_id = ["--message-id", message_id]
    with _advising(out, [words[-1]], same_id):
        receipt = await actions.send_message(
            view, saga_type, recipient, words[-1], _fields(data), message_id
        )
    return report_receipts(out, [receipt])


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
    saga_id: Annotated[str, typer.Argument(metavar="ID")],
    saga_type: SagaType = None,
    reason: Annotated[str, typer.Option(help="Kept in its history.")] = "",
    dry_run: DryRun = False,
) -> bool:
    """Ask a saga to cancel. What has already happened is compensated."""
    telling = await actions.cancellation(view, saga_id, saga_type, reason)
    return await tell(view, out, [telling], dry_run=dry_run)


async def tell(
    view: LabView,
    out: Output,
    tellings: Sequence[actions.Telling],
    *,
    dry_run: bool,
    previews: Sequence[Preview] = (),
) -> bool:
    """Send an operator's messages or rehearse them, and return whether none was rejected."""
    if not dry_run:
        return report_receipts(out, await actions.tell(view, tellings), previews=previews)
    rehearsed = await actions.rehearse(view, tellings)
    receipts, previews = [one[0] for one in rehearsed], [one[1] for one in rehearsed]
    return report_receipts(out, receipts, dry_run=True, previews=previews)


async def _start(
    view: LabView,
    out: Output,
    saga_type: str,
    data: dict[str, Any],
    saga_id: str | None,
    count: int,
    first: int | None,
    wait: bool,
    timeout: str,
) -> bool:
    client, wait_s = view.client, seconds("--timeout", timeout)
    saga = view.saga_class(saga_type)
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
            view, saga, starts, on_receipt=lambda _: update(f"started {next(done):,} of {count:,}")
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


def report_receipts(
    out: Output,
    receipts: Sequence[Receipt],
    *,
    applied: str = "applied",
    dry_run: bool = False,
    previews: Sequence[Preview] = (),
) -> bool:
    """Print the receipts, each with its preview if any, and return whether none was rejected."""
    pairs = list(zip(receipts, previews or [Preview()] * len(receipts), strict=True))
    verdicts = Counter(str(receipt.verdict) for receipt in receipts)

    def draw() -> None:
        few = len(receipts) <= _LISTED_MAX
        notable = [pair for pair in pairs if few or not pair[0].accepted]
        notable += [pair for pair in pairs if not few and pair[0].accepted and pair[1].warnings]
        for receipt, preview in notable[:_LISTED_MAX]:
            verdict = {
                "applied": text(applied, "green"),
                "queued": text("queued, not applied", "yellow"),
                "waiting": text("waiting", "yellow"),
            }
            note = f": {receipt.note}" if receipt.note and not receipt.read else ""
            status = (", now ", word(receipt.status)) if receipt.status else ()
            out.say(
                f"{receipt.id} ",
                verdict.get(receipt.verdict) or word(receipt.verdict),
                *status,
                note,
            )
            draw_preview(out, preview, indent="  ")
        if unlisted := sum(bool(preview.warnings) for _, preview in notable[_LISTED_MAX:]):
            out.say(f"{unlisted:,} more have warnings; --json lists them.", style="yellow")
        if not few:
            statuses = Counter(receipt.status for receipt in receipts if receipt.status)
            named = {applied if name == "applied" else name: n for name, n in verdicts.items()}
            out.say(
                f"{receipts[0].id} to {receipts[-1].id}: {counts(named)}; now {counts(statuses)}"
            )
        if dry_run:
            out.say("This was a dry run: nothing was sent.", style="yellow")

    sagas = [one._asdict() | (preview._asdict() if previews else {}) for one, preview in pairs]
    out.report({"sagas": sagas, "verdicts": verdicts, "dry_run": dry_run}, draw)
    return "rejected" not in verdicts


def draw_preview(out: Output, preview: Preview, indent: str = "") -> None:
    for line in preview.details:
        out.say(f"{indent}{line}")
    for line in preview.warnings:
        out.say(f"{indent}{line}", style="yellow")
