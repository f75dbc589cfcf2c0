"""The command that shows what applications have left in their outboxes."""

import json
from typing import Annotated

import typer

from ...services.runtime import queries
from ...shared import SagalabError
from ...shared.errors import suggest
from ...shared.jetstream.rpc import ask
from ...shared.questions import Question
from ..reading.view import LabView
from ..status.outboxes import outbox_remarks
from ..terminal.output import Output, ago, table
from .command import command


@command("outbox", "Operate")
async def outbox(
    view: LabView,
    out: Output,
    participant: Annotated[str, typer.Argument(help="The participant that relays it.")],
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The newest to list.")] = 50,
    dismiss: Annotated[
        list[int] | None,
        typer.Option(min=1, max=2**63 - 1, help="First delete the rejected one with this number."),
    ] = None,
) -> None:
    """The messages from an application's transactions that sagas have rejected."""
    if participant not in view.participants:
        hint = suggest(participant, view.participants)
        raise SagalabError(f"there is no participant {participant!r}; {hint}")
    for number in dismiss or ():
        broker = view.client.broker
        question = Question("dismiss", object, {"number": number})
        await ask(broker, broker.names.ask_participant(participant), question)
    report = await view.ask_participant(participant, queries.outbox(limit=limit))
    if report is None:
        raise SagalabError(f"{participant} relays no outbox")

    def draw() -> None:
        for remark in outbox_remarks(participant, report) or ["The outbox is empty."]:
            out.say(remark)
        rows = [
            (
                *(one["number"], ago(one["time"]), f"{one['saga_type']} {one['id']}"),
                f"{one['message']} {json.dumps(one['data'], ensure_ascii=False):.200}",
                f"{one['verdict']}: {one['note']}",
            )
            for one in report["latest_rejected"]
        ]
        if rows:
            out.say()
            out.show(table(("number", "written", "saga", "message", "verdict"), rows))

    out.report(report, draw)
