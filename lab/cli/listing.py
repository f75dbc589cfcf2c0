"""The `list` command."""

import csv
import sys
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from rich.text import Text

from ...coordinator.storage import queries
from ...shared.privacy import open_private
from ...shared.values import format_amount, printable
from ..histories.calls import named, where_parked
from ..reading.filters import Filters, select
from ..reading.view import LabView, ListedSaga, Listing
from ..terminal.output import Output, ago, flags_of, table, text, word
from ..wording import counted
from .command import SagaType, command

PANEL = "Inspect"
_LISTED_MAX = 50


class Column(NamedTuple):
    """What a column of `list` shows of a saga. One without `in_table` is only in the CSV."""

    in_csv: Callable[[ListedSaga], object]
    in_table: Callable[[ListedSaga], object] | None = None


def _flagged_status(saga: ListedSaga) -> Text:
    return Text(" ").join(filter(None, [word(saga["status"]), flags_of(saga)]))


def _at_risk(sagas: ListedSaga | Listing) -> str:
    return format_amount(sagas["at_risk_cents"])


def _start_time(saga: ListedSaga) -> str:
    return datetime.fromtimestamp(saga["started"], UTC).isoformat(timespec="seconds")


# What a saga's row has to show is declared by `SagaFigures`.
COLUMNS = {
    "id": Column(lambda s: s["id"], lambda s: s["id"]),
    "type": Column(lambda s: s["type"], lambda s: s["type"]),
    "status": Column(lambda s: s["status"], _flagged_status),
    "escalated": Column(lambda s: s["escalated"]),
    "disputed": Column(lambda s: s["disputed"]),
    "waiting_for": Column(lambda s: " ".join(s["waiting_for"]), lambda s: named(s["waiting_for"])),
    "at_risk": Column(_at_risk, _at_risk),
    "started": Column(_start_time, lambda s: ago(s["started"])),
}


@command("list", PANEL)
async def list_sagas(
    view: LabView,
    out: Output,
    filters: Filters,
    saga_type: SagaType = None,
    orphans: Annotated[bool, typer.Option("--orphans", help="Events with no saga yet.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=0, help="By default 50, or all with --csv or --json.")
    ] = None,
    csv_file: Annotated[Path | None, typer.Option("--csv", help="Write CSV; - to print.")] = None,
) -> None:
    """List sagas, newest first, and sum the money at risk."""
    if orphans:
        return await _list_orphans(view, out, filters.search.strip())
    if limit is None:
        limit = -1 if csv_file or out.as_json else _LISTED_MAX
    found, _, doubts = await select(view, filters, saga_type, limit=limit)
    for doubt in doubts:
        print(printable(doubt), file=sys.stderr)
    sagas = found["sagas"]
    if csv_file:
        _write_csv(csv_file, sagas)
        if str(csv_file) == "-":
            return None

    def draw() -> None:
        if sagas and not csv_file:
            cells = {
                name.replace("_", " "): c.in_table for name, c in COLUMNS.items() if c.in_table
            }
            rows = ([cell(saga) for cell in cells.values()] for saga in sagas)
            out.show(table([*cells], rows, compact=True))
        for saga in sagas if filters.parked and not csv_file else ():
            if saga["parked"]:
                out.say(text(saga["id"], "bold"), " ", where_parked(saga["parked"]))
        shown = f"{len(sagas):,} of " if len(sagas) < found["total"] else ""
        where = f", written to {csv_file}" if csv_file else ""
        out.say(f"{shown}{counted(found['total'], 'saga')}, {_at_risk(found)} at risk{where}")

    with_amounts = [{**saga, "at_risk": _at_risk(saga)} for saga in sagas]
    return out.report({**found, "sagas": with_amounts, "at_risk": _at_risk(found)}, draw)


def _write_csv(path: Path, sagas: list[ListedSaga]) -> None:
    with nullcontext(sys.stdout) if str(path) == "-" else open_private(path) as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        writer.writerows([column.in_csv(saga) for column in COLUMNS.values()] for saga in sagas)


async def _list_orphans(view: LabView, out: Output, search: str) -> None:
    orphans = [
        (saga_type, orphan)
        for saga_type in view.saga_types
        for orphan in await view.ask_saga(saga_type, queries.orphans())
        if search.lower() in orphan["saga"].lower()
    ]
    found = [{"type": saga_type, **orphan} for saga_type, orphan in orphans]
    rows = [(o["saga"], name, o["event"], o["position"], ago(o["time"])) for name, o in orphans]
    columns = ("id", "type", "event", "position", "arrived")
    out.report({"orphans": found}, lambda: out.show(table(columns, rows)))
