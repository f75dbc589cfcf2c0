"""Commands that act on a saga type's log, store and live path."""

import sys
from datetime import timedelta
from typing import Annotated

import typer

from ...coordinator import Checkpoints
from ...coordinator.admin.reset import ResetPreview
from ...coordinator.storage import queries
from ...shared import SagalabError
from ...shared.partitions import PARTITIONS_MAX
from ..operating import previews
from ..reading.view import LabView
from ..status.status import saga_status
from ..terminal.output import Output, ago, table, word
from ..wording import log_name
from .command import Yes, command, group, seconds
from .operate import PANEL
from .status import draw_saga_types
from .telling import DryRun, draw_preview

checkpoint = group(
    "checkpoint", "Show, skip, reset, rebase, trim or repartition a saga type's log.", PANEL
)
live = group("live", "Events that came by the live path.", PANEL)
archive = group("archive", "Settled sagas.", PANEL)

Type = Annotated[str, typer.Argument(metavar="TYPE")]
AnyType = Annotated[str | None, typer.Argument(metavar="[TYPE]", help="By default, all.")]
Reason = Annotated[str, typer.Option(help="Why; it is recorded with your name.")]
Partition = Annotated[int | None, typer.Option(min=0, help="Needed if the type has several.")]


def _holder(view: LabView, saga_type: str, partition: int | None = None) -> Checkpoints:
    return view.client.checkpoints(view.saga_type(saga_type), partition)


def _types(view: LabView, saga_type: str | None) -> list[str]:
    return [view.saga_type(saga_type)] if saga_type else view.saga_types


@command("show", within=checkpoint)
async def show(view: LabView, out: Output, saga_type: AnyType = None) -> None:
    """The checkpoint, the lag, a stall, and every skip, reset and rebase so far."""
    found = {name: await saga_status(view, name) for name in _types(view, saga_type)}
    actions = {name: await view.ask_saga(name, queries.actions()) for name in found}

    def draw() -> None:
        draw_saga_types(out, found)
        rows = [
            (
                log_name(name, action.get("partition")),
                action["kind"],
                action["position"],
                action["saga"] and f"{action['event']} of {action['saga']}",
                action["who"],
                action["reason"],
                ago(action["time"]),
            )
            for name, its in actions.items()
            for action in its
        ]
        if rows:
            out.say()
            columns = ("saga type", "action", "position", "record", "who", "why", "when")
            out.show(table(columns, rows))

    shown = {name: {**status, "actions": actions[name]} for name, status in found.items()}
    out.report(shown[saga_type] if saga_type else shown, draw)


@command("skip", within=checkpoint)
async def skip(
    view: LabView,
    out: Output,
    saga_type: Type,
    at: Annotated[int, typer.Option(help="The position that `status` shows as stalled.")],
    partition: Partition = None,
    reason: Reason = "",
    yes: Yes = False,
) -> None:
    """Skip the record that a saga type is stalled on. Its saga is escalated."""
    holder = _holder(view, saga_type, partition)
    log = log_name(saga_type, partition)
    if sys.stdin.isatty() and not yes:
        status = await holder.show()
        if "partitions" not in status:  # Otherwise the coordinator asks for a partition.
            draw_preview(out, previews.preview_skip(log, status["stall"], at))
    out.confirm(f"Record {at} of {log} will never be handled. Skip it?", yes)
    done = await holder.skip(at, reason=reason)
    whose = f" ({done['event']}); {done['saga']} is escalated" if done["saga"] else ""
    out.report(done, lambda: out.say(f"Skipped record {at}{whose}."))


@command("reset", within=checkpoint)
async def reset(
    view: LabView,
    out: Output,
    saga_type: Type,
    to: Annotated[int, typer.Option(min=0, help="The last position to keep.")],
    partition: Partition = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if endings or disputes change.")
    ] = False,
    reason: Reason = "",
    dry_run: DryRun = False,
    yes: Yes = False,
) -> bool:
    """Go back to a position and run the later records again. No effect repeats."""
    holder = _holder(view, saga_type, partition)
    log, difference = log_name(saga_type, partition), await holder.preview_reset(to)
    _draw_difference(out, difference)
    terms, is_repeated = None, False
    while not dry_run:
        if not (difference["safe"] or force):
            raise SagalabError(f"reset refused: {'; '.join(difference['objections'])}; see --force")
        out.confirm(f"Reset {log} to {to}?", yes)
        if not yes:
            terms = previews.reset_terms(difference, with_later_records=is_repeated)
            difference = await holder.preview_reset(to)
        if not terms or terms == previews.reset_terms(difference, with_later_records=is_repeated):
            difference = await holder.reset(to, reason=reason, force=force, expected=terms)
            break
        out.say("Nothing was done: things have changed since that preview.", style="red")
        _draw_difference(out, difference)
        out.say(previews.LATER_RECORDS)
        is_repeated = True
    said = "This was a dry run." if dry_run else f"{log} is back at {to}, and replaying."
    out.report(difference, lambda: out.say(said))
    return not dry_run or difference["safe"]


def _draw_difference(out: Output, difference: ResetPreview) -> None:
    draw_preview(out, previews.preview_reset(difference))
    if changed := difference["changed"]:
        rows = [(saga["id"], word(saga["before"]), word(saga["after"])) for saga in changed]
        out.show(table(("saga", "now", "after the reset"), rows))


@command("rebase", within=checkpoint)
async def rebase(
    view: LabView,
    out: Output,
    saga_type: Type,
    partition: Partition = None,
    from_node: Annotated[
        str | None,
        typer.Option("--from", help="Go on from this node, and give up what only others know."),
    ] = None,
    reason: Reason = "",
    yes: Yes = False,
) -> None:
    """Keep the state and go on, after the broker has lost records or decisions."""
    holder = _holder(view, saga_type, partition)
    out.confirm(f"No reset of {saga_type} will go back past this point. Rebase?", yes)
    done = await holder.rebase(reason=reason, from_node=from_node)
    said = f"Going on after {done['to']}; open sagas asked about again: {done['asked_again']:,}."
    out.report(done, lambda: out.say(said))


@command("trim", within=checkpoint)
async def trim(
    view: LabView, out: Output, saga_type: Type, reason: Reason = "", yes: Yes = False
) -> None:
    """Delete the log's records before the checkpoint, and the journal behind a snapshot."""
    holder = _holder(view, saga_type)
    out.confirm(f"No reset of {saga_type} will go back past this point. Trim its log?", yes)
    done = await holder.trim(reason=reason)
    start = f"; the log starts at {done['first']}" if done["first"] is not None else ""
    out.report(done, lambda: out.say(f"Removed {done['removed']:,} records{start}."))


@command("repartition", within=checkpoint)
async def repartition(
    view: LabView,
    out: Output,
    saga_type: Type,
    count: Annotated[int, typer.Option(min=1, max=PARTITIONS_MAX, help="How many partitions.")],
    reason: Reason = "",
    yes: Yes = False,
) -> None:
    """Change the number of a saga type's partitions, with sagas open and clients sending."""
    holder = _holder(view, saga_type)
    out.confirm(
        f"{saga_type} pauses while its sagas move, and no reset will go back past this point. "
        f"Change its number of partitions to {count}?",
        yes,
    )
    with out.progress("moving sagas"):
        done = await holder.repartition(count, reason=reason)
    was = "as before" if done["from"] == count else f"and was {done['from']}"
    out.report(done, lambda: out.say(f"The number of partitions of {saga_type} is {count}, {was}."))


@command("prune", within=archive)
async def prune(
    view: LabView,
    out: Output,
    older_than: Annotated[str, typer.Option(help="Settled at least this long ago, such as 30d.")],
    saga_type: AnyType = None,
    reason: Reason = "",
    yes: Yes = False,
) -> None:
    """Delete old sagas' data, as `retention` does. Their ids still cannot start again."""
    age = timedelta(seconds=seconds("--older-than", older_than) or 0)
    holders = {name: _holder(view, name) for name in _types(view, saga_type)}
    out.confirm(
        f"Delete the data of sagas settled more than {older_than} ago, and the log's records of "
        "that age? No reset will go back past them.",
        yes,
    )
    done = {name: await holder.prune(age, reason=reason) for name, holder in holders.items()}
    pruned = {name: one["pruned"] for name, one in done.items()}
    passed_over = {name: one["passed_over"] for name, one in done.items() if one["passed_over"]}

    def draw() -> None:
        out.say(f"Pruned {', '.join(f'{count:,} of {name}' for name, count in pruned.items())}.")
        for name, reasons in passed_over.items():
            counts = ", ".join(f"{count:,} {why}" for why, count in sorted(reasons.items()))
            out.say(f"Passed over in {name}: {counts}.")

    out.report({"pruned": pruned, "passed_over": passed_over}, draw)


@command("list", within=live)
async def list_publications(
    view: LabView,
    out: Output,
    saga_type: AnyType = None,
    everything: Annotated[bool, typer.Option("--all", help="Also those handled.")] = False,
) -> None:
    """The publications that have failed or are pending."""
    found = [
        {"type": name, **publication}
        for name in _types(view, saga_type)
        for publication in await view.ask_saga(name, queries.publications(everything=everything))
    ]
    columns = ("type", "id", "event", "subject", "status", "error")
    rows = [[publication[key] for key in columns] for publication in found]
    out.report({"publications": found}, lambda: out.show(table(columns, rows)))


@command("resubmit", within=live)
async def resubmit(
    view: LabView,
    out: Output,
    saga_type: Type,
    publications: Annotated[list[int] | None, typer.Argument(help="By default, all.")] = None,
) -> None:
    """Handle failed publications again."""
    done = await _holder(view, saga_type).resubmit(publications)
    out.report({"resubmitted": done}, lambda: out.say(f"Resubmitted {len(done):,}."))
