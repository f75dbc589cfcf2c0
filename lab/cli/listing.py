"""The `list` command, and the filters that `retry` shares with it."""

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
from ...coordinator.storage.queries.answers import SagaPage
from ...shared.errors import SagalabError, suggest
from ...shared.privacy import open_private
from ...shared.questions import Question
from ...shared.values import format_amount
from ..histories.calls import named, where_parked
from ..reading.view import LabView, ListedSaga, Listing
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
    question = queries.sagas(
        search=search,
        status=status,
        escalated=escalated,
        disputed=disputed,
        late=late,
        duplicate=duplicate,
        parked=parked,
        at_risk=at_risk,
        inquiring=inquiring,
        unread=unread,
        waiting_for=waiting_for,
        older_than_s=seconds("--older-than", older_than),
        limit=limit,
    )
    found = await select(view, question, saga_type)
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
        for saga in sagas if parked and not csv_file else ():
            if saga["parked"]:
                out.say(text(saga["id"], "bold"), " ", where_parked(saga["parked"]))
        shown = f"{len(sagas):,} of " if len(sagas) < found["total"] else ""
        where = f", written to {csv_file}" if csv_file else ""
        out.say(f"{shown}{counted(found['total'], 'saga')}, {_at_risk(found)} at risk{where}")

    with_amounts = [{**saga, "at_risk": _at_risk(saga)} for saga in sagas]
    return out.report({**found, "sagas": with_amounts, "at_risk": _at_risk(found)}, draw)


async def select(view: LabView, question: Question[SagaPage], saga_type: str | None) -> Listing:
    """A filter's unknown value is refused, because an empty list would look like good news."""
    for flag, choices in (await view.filter_values()).items():
        if (value := question.arguments[flag]) and value not in choices:
            hint = suggest(value, choices)
            raise SagalabError(f"--{flag.replace('_', '-')}: no saga knows {value!r}; {hint}")
    return await view.sagas(question, saga_type)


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
