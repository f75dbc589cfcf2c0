"""Commands that change a persistent lab's faults."""

from typing import Annotated

import typer
from pydantic import ValidationError

from ...shared.errors import SagalabError, explain
from ...shared.faults.rules import BUCKETS, KEYS, POINTS, Rule
from ..faults import arming
from ..faults.spent import clear_spent_faults
from ..faults.states import fault_states
from ..reading.view import LabView
from ..scenarios.result import fault_report
from ..terminal.output import Output, table, text
from ..wording import counted
from .command import command, group
from .lifecycle import PANEL

fault = group("fault", "Change faults while the lab runs.", PANEL)

Numbers = Annotated[list[int] | None, typer.Argument(help="From `fault list`; by default, all.")]


@command("add", within=fault)
async def add(
    view: LabView,
    out: Output,
    kind: Annotated[str | None, typer.Argument(metavar="[DO]", help=", ".join(KEYS))] = None,
    do: Annotated[str | None, typer.Option(help="The same as the argument.")] = None,
    on: Annotated[str | None, typer.Option(help="A message type, or a glob.")] = None,
    by: Annotated[str | None, typer.Option(help="A duration, such as 2s.")] = None,
    jitter: Annotated[str | None, typer.Option(help="Up to this much more.")] = None,
    p50: Annotated[str | None, typer.Option(help="In place of --by: the median wait.")] = None,
    p99: Annotated[str | None, typer.Option(help="One wait in a hundred is longer.")] = None,
    until: Annotated[str | None, typer.Option(help="The event that ends a hold.")] = None,
    until_saga: Annotated[str | None, typer.Option(help="If that is another saga's.")] = None,
    copies: Annotated[str | None, typer.Option(help="How many duplicates.")] = None,
    ids: Annotated[str | None, typer.Option(help="Of the duplicates: new, or same.")] = None,
    saga: Annotated[str | None, typer.Option(help="A saga id, or a glob.")] = None,
    probability: Annotated[str | None, typer.Option(help="Such as 0.2 or 20%.")] = None,
    times: Annotated[str | None, typer.Option(help="At most this often for a saga.")] = None,
    process: Annotated[str | None, typer.Option(help="coordinator, broker, a participant.")] = None,
    point: Annotated[str | None, typer.Option(help=", ".join(POINTS))] = None,
    saga_type: Annotated[str | None, typer.Option("--type", help="By default, the first.")] = None,
    back: Annotated[str | None, typer.Option(help="How many records a reset goes back.")] = None,
    stream: Annotated[str | None, typer.Option(help="A saga type or a participant.")] = None,
    bucket: Annotated[str | None, typer.Option(help=", ".join(BUCKETS))] = None,
    partitions: Annotated[str | None, typer.Option(help="How many a repartition makes.")] = None,
    at: Annotated[str | None, typer.Option(help="How long from now.")] = None,
    lasts: Annotated[str | None, typer.Option("--for", help="How long it lasts.")] = None,
) -> None:
    """Add a rule. The flags are a scenario's keys: `fault add delay --on charge --by 3s`."""
    if kind and do and kind.lower() != do.lower():
        raise SagalabError(f"it is given two faults, {kind} and --do {do}; add them one by one")
    # Every flag is text, so that the rule reads it exactly as it reads a scenario's key.
    given = {"do": kind or do, "on": on, "saga": saga, "probability": probability, "times": times}
    given |= {"by": by, "jitter": jitter, "p50": p50, "p99": p99, "copies": copies, "ids": ids}
    given |= {"until": until, "until_saga": until_saga, "process": process, "point": point}
    given |= {"type": saga_type, "back": back, "stream": stream, "bucket": bucket}
    given |= {"partitions": partitions, "at": at, "for": lasts}
    try:
        rule = Rule.model_validate(
            {key: value for key, value in given.items() if value is not None}
        )
    except ValidationError as error:
        raise SagalabError(explain(error)) from None
    armed = await arming.add_fault(view, rule)
    added = {"number": armed.number, "rule": str(armed.rule)}
    out.report(added, lambda: out.say(f"Fault {armed.number}: {armed.rule}"))


@command("list", within=fault)
async def list_faults(view: LabView, out: Output) -> None:
    """The rules in force, what each is doing now, and how often each has fired."""
    faults, states = fault_report(view), fault_states(view)
    faults = [
        fault | {"state": state.word, "state_detail": state.detail}
        for fault in faults
        if (state := states.get(fault["number"]))
    ]
    rows = [
        (
            fault["number"],
            fault["rule"],
            fault["fired"] or text("never", "yellow"),
            ": ".join(filter(None, [fault["state"], fault["state_detail"]])),
        )
        for fault in faults
    ]
    columns = ("fault", "rule", "fired", "state")
    out.report({"faults": faults}, lambda: out.show(table(columns, rows)))


@command("release", within=fault)
async def release(view: LabView, out: Output, numbers: Numbers = None) -> None:
    """Free what is held, delayed, hung, paused, cut off, full or kept down. The rules stay."""
    done = [armed.number for armed in await arming.release_faults(view, numbers or ())]
    out.report(
        {"released": done}, lambda: out.say(f"Released what {counted(len(done), 'rule')} held.")
    )


@command("clear", within=fault)
async def clear(
    view: LabView,
    out: Output,
    numbers: Numbers = None,
    spent: Annotated[bool, typer.Option("--spent", help="Only those that are over.")] = False,
) -> None:
    """Remove rules, and release what they hold."""
    if spent and numbers:
        raise SagalabError("give numbers or --spent, not both")
    if spent:
        cleared = await clear_spent_faults(view)
    else:
        cleared = await arming.release_faults(view, numbers or (), clear=True)
    done = [armed.number for armed in cleared]
    out.report({"cleared": done}, lambda: out.say(f"Cleared {counted(len(done), 'rule')}."))
