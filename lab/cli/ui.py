"""The command that serves the web inspector."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ...shared import Settings
from ..reading.view import open_view
from ..serve.serving import until_signalled
from ..terminal.output import Output
from ..web.token import address_with, opened_in_browser, token_for
from .command import command
from .listing import PANEL


@command("ui", PANEL)
async def ui(
    settings: Settings,
    out: Output,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0: a free one.")] = 0,
    allow_host: Annotated[list[str] | None, typer.Option(help="A name it is reached by.")] = None,
    faults: Annotated[Path | None, typer.Option(help="A deployment's fault directory.")] = None,
    browse: Annotated[
        bool, typer.Option("--open/--no-open", help="From a terminal, open a browser.")
    ] = True,
) -> None:
    """Serve the web inspector for a lab, a finished run or a deployment, until Ctrl-C."""
    from ..web.server import run_inspector

    token, is_terminal = token_for(settings), sys.stdout.isatty()
    # Whoever chose the token knows it, and it outlives this process, so no log may have it.
    is_withheld = bool(settings.inspector_token) and not is_terminal

    def announce(bare: str) -> None:
        address = bare if is_withheld else address_with(token, bare)

        def draw() -> None:
            out.say(f"Inspector: {address}")
            if is_withheld:
                out.say("It needs the token that it was given: add ?token=... to the address.")

        out.report({"inspector": address, "needs_token": True}, draw)
        sys.stdout.flush()
        if browse and is_terminal:
            stack.enter_context(opened_in_browser(address))

    given = settings.model_copy(update={"faults": faults} if faults else {})
    with ExitStack() as stack:
        async with open_view(given) as view:
            names = allow_host or ()
            await until_signalled(
                run_inspector(view, host, port, token=token, names=names, on_ready=announce)
            )
