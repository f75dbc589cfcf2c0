"""Commands for escalated sagas. An outage escalates hundreds at once, so each takes many."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

from ...shared import SagalabError
from ..operations import actions
from ..operations.resolutions import read_resolutions, resolution_of
from ..operations.view import LabView
from ..terminal.output import Output
from .command import SagaType, command
from .listing import Disputed, Escalated, OlderThan, Status, WaitingFor, select
from .sagas import report_receipts

PANEL = "Operate"

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; send nothing.")]


@command("resolve", PANEL)
async def resolve(
    view: LabView,
    out: Output,
    saga_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    step: Annotated[str | None, typer.Option(help="Such as payment, or refund.")] = None,
    outcome: Annotated[str | None, typer.Option(help="succeeded, failed or confirmed.")] = None,
    evidence: Annotated[str | None, typer.Option(help="How you know; it is kept.")] = None,
    result: Annotated[str | None, typer.Option(help="JSON, if later steps need it.")] = None,
    csv_file: Annotated[
        Path | None, typer.Option("--csv", help="Many sagas; flags fill its missing columns.")
    ] = None,
    saga_type: SagaType = None,
    dry_run: DryRun = False,
) -> bool:
    """Settle an unknown outcome, a due compensation or a dispute by hand, with evidence."""
    if bool(saga_id) == bool(csv_file):
        raise SagalabError("give a saga's id or --csv FILE, one of the two")
    fields = {"step": step, "outcome": outcome, "evidence": evidence, "result": result}
    fields |= {"type": saga_type, "by": getpass.getuser()}
    rows = (
        read_resolutions(csv_file, fields)
        if csv_file
        else [resolution_of({"id": saga_id, **fields})]
    )
    types = [await actions.type_of(view, row.saga_id, row.saga_type) for row in rows]
    steps = {name: (await view.ask_saga(name, "names"))["waiting_for"] for name in set(types)}
    tellings = [
        (name, row.saga_id, row.spelled(steps[name])) for name, row in zip(types, rows, strict=True)
    ]
    return report_receipts(
        out, await actions.tell(view, tellings, dry_run=dry_run), dry_run=dry_run
    )


@command("retry", PANEL)
async def retry(
    view: LabView,
    out: Output,
    saga_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    saga_type: SagaType = None,
    status: Status = None,
    escalated: Escalated = False,
    disputed: Disputed = False,
    older_than: OlderThan = None,
    waiting_for: WaitingFor = None,
    dry_run: DryRun = False,
) -> bool:
    """Send open inquiries and compensations now. Takes ids, or the filters of `list`."""
    filters = (status, escalated, disputed, older_than, waiting_for)
    if bool(saga_ids) == any(filters):
        raise SagalabError("give ids or a filter such as --escalated, one of the two")
    if saga_ids:
        sagas = [await view.find(saga_id, saga_type) for saga_id in saga_ids]
    else:
        sagas = (await select(view, saga_type, *filters))["sagas"]
    receipts = await actions.retry(view, sagas, dry_run=dry_run)
    if not receipts:
        out.say("No saga matches.")
    # One that has settled since it was chosen has nothing to retry, which is no failure.
    return report_receipts(out, receipts, dry_run=dry_run) or not saga_ids
