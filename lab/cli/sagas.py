"""Commands that start and cancel sagas."""

import asyncio
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from ...coordinator import Receipt
from ...shared import SagalabError
from ...shared.values import check_id, parse_amount
from .. import actions
from ..app import starting_event
from ..scenario import SAGAS_MAX
from ..view import LabView
from .command import SagaType, command, parsed, seconds
from .output import Output, text, word
from .reports import counts

PANEL = "Sagas"
_LISTED_MAX = 20

Id = Annotated[str | None, typer.Option("--id", help="Makes it safe to repeat this command.")]
Count = Annotated[int, typer.Option(min=1, max=SAGAS_MAX, help="How many.")]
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
    count: Count = 1,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Place purchases."""
    data = {"amount_cents": parsed("--amount", parse_amount, amount), "quantity": quantity}
    return await _start(view, out, "purchase", data, saga_id, count, wait, timeout)


@command("transfer", PANEL)
async def transfer(
    view: LabView,
    out: Output,
    source: Annotated[str, typer.Option("--from", help="alice, bob or carol.")] = "alice",
    target: Annotated[str, typer.Option("--to", help="Any other name fails the credit.")] = "bob",
    saga_id: Id = None,
    amount: Amount = "25.00",
    count: Count = 1,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Ask the bank for transfers."""
    cents = parsed("--amount", parse_amount, amount)
    data = {"source": source, "target": target, "amount_cents": cents}
    return await _start(view, out, "transfer", data, saga_id, count, wait, timeout)


@command("start", PANEL)
async def start(
    view: LabView,
    out: Output,
    saga_type: Annotated[str, typer.Argument(metavar="TYPE")],
    data: Annotated[str, typer.Option(help="The starting message's fields, as JSON.")] = "{}",
    saga_id: Id = None,
    count: Count = 1,
    wait: Wait = False,
    timeout: Timeout = "60s",
) -> bool:
    """Start sagas of any type."""
    if not isinstance(fields := parsed("--data is not JSON", json.loads, data), dict):
        raise SagalabError('--data must be a JSON object, such as {"amount_cents": 2500}')
    return await _start(view, out, saga_type, fields, saga_id, count, wait, timeout)


@command("cancel", PANEL)
async def cancel(
    view: LabView,
    out: Output,
    saga_id: Annotated[str, typer.Argument(metavar="ID")],
    saga_type: SagaType = None,
    reason: Annotated[str, typer.Option(help="Kept in its history.")] = "",
) -> bool:
    """Ask a saga to cancel. What has already happened is compensated."""
    return report_receipts(out, [await actions.cancel(view, saga_id, saga_type, reason)])


async def _start(
    view: LabView,
    out: Output,
    saga_type: str,
    data: dict[str, Any],
    saga_id: str | None,
    count: int,
    wait: bool,
    timeout: str,
) -> bool:
    client, wait_s = view.client, seconds("--timeout", timeout)
    if saga_type not in view.app.sagas and saga_type in view.saga_types:
        raise SagalabError(
            f"the data of {saga_type} cannot be checked without its code: give --app"
        )
    saga = view.app.saga(view.saga_type(saga_type))
    if saga_id is not None:
        parsed("--id", check_id, saga_id)
        parsed("--id", check_id, f"{saga_id}-{count}" if count > 1 else saga_id)
        ids = [f"{saga_id}-{n + 1}" for n in range(count)] if count > 1 else [saga_id]
    else:
        ids = await actions.new_ids(view, saga_type, count)
    _, in_data = starting_event(saga, data, ids[0])
    if in_data != ids[0] and (count > 1 or saga_id):
        raise SagalabError(f"the data gives the id {in_data}, so it takes no --id or --count")
    starts = (starting_event(saga, data, one) for one in ids)

    with out.progress("starting") as update:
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
        out.say(
            f"not ended within {timeout}, so the outcome is unknown: {still_open:,}", style="yellow"
        )
        return False
    return is_fine


def report_receipts(
    out: Output, receipts: Sequence[Receipt], *, applied: str = "applied", dry_run: bool = False
) -> bool:
    """Whether none was rejected."""
    verdicts = Counter(str(receipt.verdict) for receipt in receipts)

    def draw() -> None:
        few = len(receipts) <= _LISTED_MAX
        notable = [receipt for receipt in receipts if few or not receipt.accepted]
        for receipt in notable[:_LISTED_MAX]:
            verdict = {
                "applied": text(applied, "green"),
                "queued": text("queued, not applied", "yellow"),
            }
            note = f": {receipt.note}" if receipt.note and not receipt.accepted else ""
            status = (", now ", word(receipt.status)) if receipt.status else ()
            out.say(
                f"{receipt.id} ",
                verdict.get(receipt.verdict) or word(receipt.verdict),
                *status,
                note,
            )
        if not few:
            statuses = Counter(receipt.status for receipt in receipts if receipt.status)
            named = {applied if name == "applied" else name: n for name, n in verdicts.items()}
            out.say(
                f"{receipts[0].id} to {receipts[-1].id}: {counts(named)}; now {counts(statuses)}"
            )
        if dry_run:
            out.say("This was a dry run: nothing was sent.", style="yellow")

    sagas = [receipt._asdict() for receipt in receipts]
    out.report({"sagas": sagas, "verdicts": verdicts, "dry_run": dry_run}, draw)
    return "rejected" not in verdicts
