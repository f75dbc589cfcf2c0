"""What the commands that tell sagas something share: choosing the sagas, asking, and reporting."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import typer

from ...coordinator import Receipt
from ...coordinator.storage.queries.answers import SagaAddress
from ...shared import SagalabError
from ..operating import actions
from ..operating.previews import Preview
from ..reading.filters import Filters, select
from ..reading.view import LabView
from ..terminal.output import Output, text, word
from ..wording import counted
from .reports import counts

_REHEARSED = "would be applied"
_LISTED_MAX = 20

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; send nothing.")]


async def choose(
    view: LabView,
    out: Output,
    saga_ids: Sequence[str] | None,
    filters: Filters,
    saga_type: str | None,
) -> Sequence[SagaAddress]:
    """The sagas with these ids, or else those that `list` shows with the same filters."""
    if bool(saga_ids) == any(filters):
        raise SagalabError("give ids or a filter such as --escalated, one of the two")
    if saga_ids:
        return [{"type": await actions.type_of(view, id, saga_type), "id": id} for id in saga_ids]
    found, _, doubts = await select(view, filters, saga_type)
    if not found["sagas"]:
        out.say(" ".join(["No saga matches.", *doubts]))
    return found["sagas"]


async def confirm(
    view: LabView, out: Output, tellings: Sequence[actions.Telling], question: str
) -> None:
    """On a terminal, show what would happen and ask. `question` has {} for the number of sagas."""
    if tellings and sys.stdin.isatty():
        receipts, previews = zip(*await actions.rehearse(view, tellings), strict=True)
        _draw_receipts(out, receipts, previews, _REHEARSED)
        out.confirm(question.format(counted(len(tellings), "saga")), yes=False)


async def tell(
    view: LabView,
    out: Output,
    tellings: Sequence[actions.Telling],
    *,
    dry_run: bool,
    previews: Sequence[Preview] = (),
    message_id: str | None = None,
) -> bool:
    """Send an operator's messages or rehearse them, and return whether none was rejected."""
    if not dry_run:
        receipts = await actions.tell(view, tellings, message_id)
        return report_receipts(out, receipts, previews=previews)
    rehearsed = await actions.rehearse(view, tellings)
    receipts, previews = [one[0] for one in rehearsed], [one[1] for one in rehearsed]
    return report_receipts(out, receipts, dry_run=True, previews=previews)


def report_receipts(
    out: Output,
    receipts: Sequence[Receipt],
    *,
    applied: str = "applied",
    dry_run: bool = False,
    previews: Sequence[Preview] = (),
) -> bool:
    """Print the receipts, each with its preview if any, and return whether none was rejected."""
    each = previews or [Preview()] * len(receipts)
    verdicts = Counter(str(receipt.verdict) for receipt in receipts)

    def draw() -> None:
        _draw_receipts(out, receipts, each, _REHEARSED if dry_run else applied)
        if dry_run:
            out.say("This was a dry run: nothing was sent.", style="yellow")

    sagas = [
        one._asdict() | (preview._asdict() if previews else {})
        for one, preview in zip(receipts, each, strict=True)
    ]
    out.report({"sagas": sagas, "verdicts": verdicts, "dry_run": dry_run}, draw)
    return "rejected" not in verdicts


def _draw_receipts(
    out: Output, receipts: Sequence[Receipt], previews: Sequence[Preview], applied: str
) -> None:
    """Of many, only those that need attention are listed, and the rest are counted."""
    pairs, few = list(zip(receipts, previews, strict=True)), len(receipts) <= _LISTED_MAX
    notable = [pair for pair in pairs if few or not pair[0].read]
    notable += [pair for pair in pairs if not few and pair[0].read and pair[1].warnings]
    verdicts = {
        "applied": text(applied, "green"),
        "queued": text("queued, not applied", "yellow"),
        "waiting": text("waiting", "yellow"),
    }
    is_done = applied != _REHEARSED
    for receipt, preview in notable[:_LISTED_MAX]:
        note = f": {receipt.note}" if receipt.note and not receipt.read else ""
        status = (", now ", word(receipt.status)) if receipt.status and is_done else ()
        verdict = verdicts.get(receipt.verdict) or word(receipt.verdict)
        out.say(f"{receipt.id} ", verdict, *status, note)
        draw_preview(out, preview, indent="  ")
    if unlisted := sum(bool(preview.warnings) for _, preview in notable[_LISTED_MAX:]):
        out.say(f"{unlisted:,} more have warnings; --json lists them.", style="yellow")
    if not few:
        statuses = Counter(receipt.status for receipt in receipts if receipt.status)
        named = Counter(applied if r.verdict == "applied" else str(r.verdict) for r in receipts)
        then = f"{'now' if is_done else 'then'} {counts(statuses)}"
        out.say(f"{receipts[0].id} to {receipts[-1].id}: {counts(named)}; {then}")


def draw_preview(out: Output, preview: Preview, indent: str = "") -> None:
    for line in preview.details:
        out.say(f"{indent}{line}")
    for line in preview.warnings:
        out.say(f"{indent}{line}", style="yellow")
