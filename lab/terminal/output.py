"""Printing. Users' text stays text: no markup is read, and no control character is passed on."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from pydantic_core import to_json
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ...coordinator.storage.queries.answers import SagaFigures
from ...shared import SagalabError
from ...shared.values import Json, printable
from ..reading.clock import lab_time

_PIPE_COLUMNS = 160
_LOGGED_PROGRESS_S = 5.0

STYLES = {
    **dict.fromkeys(("completed", "pass", "running", "holder"), "green"),
    **dict.fromkeys(("cancelled", "terminated", "duplicate"), "cyan"),
    **dict.fromkeys(("cancelling", "undecided", "not audited", "late", "queued"), "yellow"),
    **dict.fromkeys(("timeout", "deadline", "fenced", "orphan", "paused", "terminating"), "yellow"),
    **dict.fromkeys(("fail", "rejected", "conflict", "error", "skipped", "down"), "red"),
    **dict.fromkeys(("unknown", "undo due", "unanswered", "timed out", "never read"), "yellow"),
    **dict.fromkeys(("failed", "refused", "disputed", "cut off"), "red"),
    "fault": "magenta",
}


def text(value: object, style: str = "") -> Text:
    return (
        value if isinstance(value, Text) else Text(printable("" if value is None else value), style)
    )


def word(value: object) -> Text:
    """A status or a verdict, in its colour."""
    return text(value, STYLES.get(str(value), ""))


def flags_of(saga: SagaFigures) -> Text:
    flags = {"parked": saga["parked"], "disputed": saga["disputed"], "escalated": saga["escalated"]}
    return text(next(filter(flags.get, flags), ""), "red")


def table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, compact: bool = False
) -> Table:
    built = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(columns))
    if compact:
        built.padding = (0, 1, 0, 0)
    for column in columns:
        built.add_column(text(column), overflow="fold")
    for row in rows:
        built.add_row(*map(text, row))
    return built


def ago(moment: float | None) -> str:
    return "never" if moment is None else f"{span_of(lab_time() - moment)} ago"


def span_of(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * max(seconds, 0):.0f} ms"


def time_taken(result: Json) -> str:
    if not result.get("simulated"):
        return f"{result['seconds']} s"
    return f"{span_of(result['seconds'])} of simulated time"


class Output:
    """With `--json`, standard output holds only what `report` is given."""

    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.console = Console(
            stderr=as_json,
            markup=False,
            emoji=False,
            highlight=False,
            width=None if sys.stdout.isatty() else _PIPE_COLUMNS,
        )

    def report(self, data: object, draw: Callable[[], object]) -> None:
        if self.as_json:
            print(to_json(data, ensure_ascii=True).decode())
        else:
            draw()

    def say(self, *parts: object, style: str = "") -> None:
        self.console.print(Text.assemble(*map(text, parts), style=style), soft_wrap=True)

    def show(self, renderable: RenderableType) -> None:
        self.console.print(renderable)

    def confirm(self, question: str, yes: bool) -> None:
        if not yes:
            if not sys.stdin.isatty():
                raise SagalabError(f"{question} Give --yes to go ahead")
            typer.confirm(printable(question), abort=True, err=True)

    @contextmanager
    def progress(self, first: str) -> Iterator[Callable[[str], None]]:
        """On standard error: a spinner on a terminal, else a line now and then."""
        console = Console(stderr=True, markup=False, highlight=False)
        next_line_at = time.monotonic() + _LOGGED_PROGRESS_S

        def log(line: str) -> None:
            nonlocal next_line_at
            if time.monotonic() >= next_line_at:
                next_line_at = time.monotonic() + _LOGGED_PROGRESS_S
                console.print(text(line), soft_wrap=True)

        if console.is_terminal:
            with console.status(text(first)) as status:
                yield lambda line: status.update(text(line))
        else:
            yield log
