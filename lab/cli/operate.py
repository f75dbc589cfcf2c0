"""Commands for escalated sagas. An outage escalates hundreds at once, so each takes many."""

import getpass
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...coordinator.admin.repairs import Unparked
from ...shared import SagalabError
from ..histories.calls import where_parked
from ..operating import actions
from ..operating.previews import Preview, against_ledger, preview_skip_parked
from ..operating.resolutions import read_resolutions, resolution_of
from ..reading.filters import Filters
from ..reading.view import LabView
from ..terminal.output import Output
from .command import SagaType, Yes, command
from .telling import DryRun, Ids, choose, draw_preview, tell

PANEL = "Operate"


@command("resolve", PANEL)
async def resolve(
    view: LabView,
    out: Output,
    saga_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    step: Annotated[str | None, typer.Option(help="A step's key, or a compensation.")] = None,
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
    tellings, checks = [], []
    unreadable: set[str] = set()
    for row in rows:
        name = await actions.type_of(view, row.saga_id, row.saga_type)
        # Each workflow has keys of its own, so the spelling must come from this very saga.
        found = await view.saga(name, row.saga_id)
        steps = found["steps"] if found else {}
        names = [*steps, *(step["undo"] for step in steps.values() if step["undo"])]
        tellings.append((name, row.saga_id, message := row.spelled(names)))
        check = Preview()
        if found and not dry_run:
            check = await against_ledger(view, found, message, unreadable)
        checks.append(Preview(warnings=check.warnings))
    return await tell(view, out, tellings, dry_run=dry_run, previews=checks)


@command("retry", PANEL)
async def retry(
    view: LabView,
    out: Output,
    filters: Filters,
    saga_ids: Ids = None,
    saga_type: SagaType = None,
    dry_run: DryRun = False,
) -> bool:
    """Send open inquiries and compensations now. Takes ids, or the filters of `list`."""
    sagas = await choose(view, out, saga_ids, filters, saga_type)
    # One that has settled since it was chosen has nothing to retry, which is no failure.
    return await tell(view, out, actions.retries(sagas), dry_run=dry_run) or not saga_ids


@command("unpark", PANEL)
async def unpark(
    view: LabView,
    out: Output,
    saga_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="By default, all.")
    ] = None,
    skip: Annotated[
        bool, typer.Option("--skip", help="Pass the record that one saga is parked on.")
    ] = False,
    reason: Annotated[str, typer.Option(help="Why it is skipped; it is recorded.")] = "",
    saga_type: SagaType = None,
    yes: Yes = False,
) -> bool:
    """Try parked sagas again now. Exits 1 if any stays parked."""
    if skip and not (len(saga_ids or ()) == 1 and reason.strip()):
        raise SagalabError("--skip takes one saga's id, and --reason TEXT")
    if reason and not skip:
        raise SagalabError("--reason goes with --skip")
    done: Unparked = {"unparked": [], "parked": {}}
    for name, ids in (await actions.parked_by_type(view, saga_ids, saga_type)).items():
        holder = view.client.checkpoints(name)
        if skip and sys.stdin.isatty():  # A script has shown its intent by giving a reason.
            draw_preview(out, preview_skip_parked(await view.find(ids[0], name)))
            out.confirm(f"Skip the record that {ids[0]} is parked on?", yes)
        found = await (holder.skip_parked(ids[0], reason=reason) if skip else holder.unpark(ids))
        done = found | {
            "unparked": done["unparked"] + found["unparked"],
            "parked": done["parked"] | found["parked"],
        }

    def draw() -> None:
        if skipped := done.get("skipped"):
            out.say(f"Skipped record {skipped['position']} ({skipped['event']}).")
        for saga_id, why in done["parked"].items():
            out.say(f"{saga_id} is still parked, {where_parked(why)}", style="red")
        out.say(f"Unparked: {len(done['unparked']):,}.")

    out.report(done, draw)
    return not done["parked"]
