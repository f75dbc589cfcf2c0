"""The command that checks a participant against the protocol."""

from contextlib import AsyncExitStack
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from ...shared import Operation, SagalabError, Settings
from ...shared.errors import suggest
from ...shared.jetstream.broker import connect
from ...shared.values import Json
from ...shared.wire.data import to_data
from ..app import App, load_app
from ..reading.view import open_view
from ..terminal.output import Output, table, text, word
from .command import command, seconds
from .operate import PANEL


@command("conform", PANEL)
async def conform(
    settings: Settings,
    out: Output,
    participant: str,
    operation: Annotated[str | None, typer.Option(help="Only this one, even with no undo.")] = None,
    data: Annotated[str | None, typer.Option(help="JSON, in place of its example.")] = None,
    wait: Annotated[str, typer.Option(help="How long each answer may take.")] = "10s",
) -> bool:
    """Check a running participant against the protocol. It causes real effects, and undoes them."""
    from .. import conform as checker

    if not (wait_s := seconds("--wait", wait)):
        raise SagalabError("--wait must be above zero")
    async with AsyncExitStack() as stack:
        # A participant can be checked on a broker that no coordinator has used.
        if settings.nats_url:
            app, broker = load_app(settings), await stack.enter_async_context(connect(settings))
        else:
            view = await stack.enter_async_context(open_view(settings))
            app, broker = view.app, view.client.broker
        known = _operations(app, participant)
        chosen = _choose(known, operation)
        if data and len(chosen) > 1:
            raise SagalabError("--data is for one operation: name it with --operation")
        examples = {one: _example(one, data) for one in chosen}
        names = " and ".join(one.name for one in chosen)
        undoing = "and undoes each" if chosen[0].undo else "and it has no undo"
        out.say(f"This causes real effects: it asks {participant} for {names}, {undoing}.")
        result = await checker.conform(broker, participant, examples, wait_s)
    result["not_checked"] = [name for name, one in known.items() if one not in chosen]
    out.report(result, lambda: _draw(out, result))
    return bool(result["conforms"])


def _operations(app: App, participant: str) -> dict[str, Operation[Any, Any]]:
    declared = [one for part in app.participants.values() for one in part.operations.values()]
    declared += app.operations(app.sagas)
    if not (own := {one.name: one for one in declared if one.participant == participant}):
        hint = suggest(participant, {one.participant for one in declared})
        raise SagalabError(f"no contract names a participant {participant!r}; {hint}")
    return own


def _choose(known: dict[str, Operation[Any, Any]], name: str | None) -> list[Operation[Any, Any]]:
    if name and name not in known:
        raise SagalabError(f"there is no operation {name!r}; {suggest(name, known)}")
    if not (chosen := [known[name]] if name else [one for one in known.values() if one.undo]):
        raise SagalabError(f"{', '.join(known)} cannot be undone: name one with --operation")
    return chosen


def _example(operation: Operation[Any, Any], data: str | None) -> Json:
    example: BaseModel | None = operation.example
    if data:
        example = operation.command.model_validate_json(data, extra="forbid")
    if example is None:
        raise SagalabError(f"{operation.name} has no `example`: give it one, or give --data")
    return to_data(example)


def _draw(out: Output, result: Json) -> None:
    checks = result["checks"]
    rows = [(c["operation"], word("pass" if c["holds"] else "fail"), c["says"]) for c in checks]
    out.show(table(("operation", "", "rule"), rows))
    for check in checks:
        if not check["holds"]:
            out.say(text(f"{check['operation']}, {check['rule']}: ", "red"), check["detail"])
    if not result["effects_counted"]:
        out.say("It lists no effects, so only its answers were checked.")
    if result["not_checked"]:
        out.say(f"Not checked: {', '.join(result['not_checked'])}. --operation checks one.")
    if result["left"]:
        out.say(f"Not undone, and may stand: {', '.join(result['left'])}", style="yellow")
    out.say(result["participant"], " conforms." if result["conforms"] else " does not conform.")
