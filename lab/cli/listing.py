"""The `list` command, and the filters that `retry` shares with it."""

import csv
import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from ...shared.errors import SagalabError, suggest
from ...shared.privacy import open_private
from ...shared.values import Json, format_amount
from ..histories.calls import named, where_parked
from ..reading.view import LabView
from ..terminal.output import Output, ago, flags_of, table, text, word
from ..wording import counted
from .command import SagaType, command, seconds

PANEL = "Inspect"
_LISTED_MAX = 50

Status = Annotated[str | None, typer.Option(help="A status, or: open, settled.")]
Escalated = Annotated[bool, typer.Option("--escalated", help="Only escalated sagas.")]
Disputed = Annotated[bool, typer.Option("--disputed", help="Only disputed sagas.")]
OlderThan = Annotated[str | None, typer.Option(help="Started at least this long ago, such as 5m.")]
WaitingFor = Annotated[str | None, typer.Option(help="A step, wait or compensation; or: operator.")]


@command("list", PANEL)
async def list_sagas(
    view: LabView,
    out: Output,
    saga_type: SagaType = None,
    status: Status = None,
    escalated: Escalated = False,
    disputed: Disputed = False,
    parked: Annotated[bool, typer.Option("--parked", help="Only parked sagas, and why.")] = False,
    late: Annotated[bool, typer.Option("--late", help="Only sagas with a late outcome.")] = False,
    duplicate: Annotated[
        bool, typer.Option("--duplicate", help="Only sagas that got a duplicate.")
    ] = False,
    at_risk: Annotated[
        bool, typer.Option("--at-risk", help="Only sagas with money at risk.")
    ] = False,
    inquiring: Annotated[
        bool, typer.Option("--inquiring", help="Only sagas settled by hand that still inquire.")
    ] = False,
    unread: Annotated[
        bool, typer.Option("--unread", help="Only workflows that never read some message.")
    ] = False,
    search: Annotated[str | None, typer.Option(help="A part of the id, in any case.")] = None,
    older_than: OlderThan = None,
    waiting_for: WaitingFor = None,
    orphans: Annotated[bool, typer.Option("--orphans", help="Events with no saga yet.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=0, help="By default 50, or all with --csv or --json.")
    ] = None,
    csv_file: Annotated[Path | None, typer.Option("--csv", help="Write CSV; - to print.")] = None,
) -> None:
    """List sagas, newest first, and sum the money at risk."""
    search = (search or "").strip()
    if orphans:
        return await _list_orphans(view, out, search)
    if limit is None:
        limit = -1 if csv_file or out.as_json else _LISTED_MAX
    more: Json = {"parked": parked, "late": late, "duplicate": duplicate, "at_risk": at_risk}
    more |= {"inquiring": inquiring, "unread": unread, "search": search}
    found = await select(
        view, saga_type, status, escalated, disputed, older_than, waiting_for, limit, **more
    )
    for saga in (found, *found["sagas"]):
        saga["at_risk"] = format_amount(saga["at_risk_cents"])
    if csv_file:
        _write_csv(csv_file, found["sagas"])
        if str(csv_file) == "-":
            return None

    def draw() -> None:
        rows = [
            (
                s["id"],
                s["type"],
                Text(" ").join(filter(None, [word(s["status"]), flags_of(s)])),
                named(s["waiting_for"]),
                s["at_risk"],
                ago(s["started"]),
            )
            for s in found["sagas"]
        ]
        if rows and not csv_file:
            columns = ("id", "type", "status", "waiting for", "at risk", "started")
            out.show(table(columns, rows, compact=True))
        for saga in found["sagas"] if parked and not csv_file else ():
            out.say(text(saga["id"], "bold"), " ", where_parked(saga["parked"]))
        shown = f"{len(rows):,} of " if len(rows) < found["total"] else ""
        where = f", written to {csv_file}" if csv_file else ""
        out.say(f"{shown}{counted(found['total'], 'saga')}, {found['at_risk']} at risk{where}")

    return out.report(found, draw)


async def select(
    view: LabView,
    saga_type: str | None,
    status: str | None,
    escalated: bool,
    disputed: bool,
    older_than: str | None,
    waiting_for: str | None,
    limit: int = -1,
    **more: Any,
) -> Json:
    """The sagas that the filters of `list` and `retry` choose."""
    filters = await _checked_filters(view, status=status, waiting_for=waiting_for)
    older_than_s = seconds("--older-than", older_than)
    return await view.sagas(
        saga_type,
        limit=limit,
        escalated=escalated,
        disputed=disputed,
        older_than_s=older_than_s,
        **filters,
        **more,
    )


async def _checked_filters(view: LabView, *, status: str | None, waiting_for: str | None) -> Json:
    """Refuse an unknown name, because an empty list would look like good news."""
    known = [await view.ask_saga(saga_type, "names") for saga_type in view.saga_types]
    for flag, value in (("status", status), ("waiting_for", waiting_for)):
        choices = {name for names in known for name in names[flag]}
        if value and value not in choices:
            hint = suggest(value, choices)
            raise SagalabError(f"--{flag.replace('_', '-')}: no saga knows {value!r}; {hint}")
    return {"status": status, "waiting_for": waiting_for}


def _write_csv(path: Path, sagas: list[Json]) -> None:
    columns = ["id", "type", "status", "escalated", "disputed", "waiting_for", "at_risk", "started"]
    to_screen = str(path) == "-"
    with nullcontext(sys.stdout) if to_screen else open_private(path) as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        for saga in sagas:
            started = datetime.fromtimestamp(saga["started"], UTC).isoformat(timespec="seconds")
            writer.writerow(
                saga | {"waiting_for": " ".join(saga["waiting_for"]), "started": started}
            )


async def _list_orphans(view: LabView, out: Output, search: str) -> None:
    found = [
        {"type": saga_type, **orphan}
        for saga_type in view.saga_types
        for orphan in await view.ask_saga(saga_type, "orphans")
        if search.lower() in orphan["saga"].lower()
    ]
    rows = [(o["saga"], o["type"], o["event"], o["position"], ago(o["time"])) for o in found]
    columns = ("id", "type", "event", "position", "arrived")
    out.report({"orphans": found}, lambda: out.show(table(columns, rows)))
