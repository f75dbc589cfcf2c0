"""The command that serves the web inspector."""

import sys
import threading
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from ...shared import Settings
from ..operations.view import open_view
from ..serve.serving import until_signalled
from ..terminal.output import Output
from .command import command
from .listing import PANEL


@command("ui", PANEL)
async def ui(
    settings: Settings,
    out: Output,
    host: Annotated[str, typer.Option(help="Off loopback it needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0: a free one.")] = 0,
    allow_host: Annotated[list[str] | None, typer.Option(help="A name it is reached by.")] = None,
    faults: Annotated[Path | None, typer.Option(help="A deployment's fault directory.")] = None,
    browse: Annotated[
        bool, typer.Option("--open/--no-open", help="From a terminal, open a browser.")
    ] = True,
) -> None:
    """Serve the web inspector for a lab, a finished run or a deployment, until Ctrl-C."""
    from ..web.server import lab_token, run_inspector

    def announce(address: str) -> None:
        whose = "the one that it was given" if token else "the one that the lab was started with"
        needs_token = bool(token or lab_token(view))

        def draw() -> None:
            out.say(f"Inspector: {address}")
            if needs_token:
                out.say(f"It needs a token, {whose}: add ?token=... to the address.")

        out.report({"inspector": address, "needs_token": needs_token or "?" in address}, draw)
        sys.stdout.flush()
        if browse and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    token = settings.inspector_token and settings.inspector_token.get_secret_value()
    async with open_view(settings.model_copy(update={"faults": faults} if faults else {})) as view:
        names = allow_host or ()
        await until_signalled(
            run_inspector(view, host, port, token=token or None, names=names, on_ready=announce)
        )
