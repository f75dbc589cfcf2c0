"""Runs the inspector."""

from collections.abc import Callable, Sequence
from contextlib import aclosing

from ...shared.process import together
from ..reading.view import LabView
from ..serve.listening import listen, serve_http
from .auditor import Auditor
from .connection import Connection
from .guard import Guard
from .pages import create_app
from .rendering import compile_templates


async def run_inspector(
    view: LabView,
    host: str,
    port: int,
    *,
    token: str,
    names: Sequence[str] = (),
    on_ready: Callable[[str], object],
) -> None:
    """Until cancelled. `on_ready` gets the address, without the token."""
    compile_templates()
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        guard = Guard.for_address(address, [host, *names], token)
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        on_ready(f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/")
        async with aclosing(Connection(view)) as connection:
            auditor = Auditor(connection)
            app = create_app(connection, auditor, guard)
            await together(serve_http(app, listener), auditor.run())
