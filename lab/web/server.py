"""Runs the inspector."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from urllib.parse import urlencode

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response

from ...shared.process import together
from ..operations.view import LabView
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
    token: str | None = None,
    names: Sequence[str] = (),
    on_ready: Callable[[str], object],
) -> None:
    """Until cancelled. `on_ready` gets the address, with the token if that was made up here."""
    compile_templates()
    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        known = token or lab_token(view)
        guard = Guard.for_address(address, [host, *names], known)
        made_up = None if known else guard.token

        async def admit(request: Request, call_next: RequestResponseEndpoint) -> Response:
            # The lab may have been started again with another token.
            needed = token or made_up or lab_token(view) or known
            return await replace(guard, token=needed)(request, call_next)

        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        query = f"?{urlencode({'token': made_up})}" if made_up else ""
        on_ready(f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/{query}")
        async with aclosing(Connection(view)) as connection:
            auditor = Auditor(connection)
            app = create_app(connection, auditor, admit)
            await together(serve_http(app, listener), auditor.run())


def lab_token(view: LabView) -> str | None:
    """The token that the lab was last started with, which guards every inspector of that lab."""
    token = view.directory.settings().inspector_token if view.manifest else None
    return token.get_secret_value() if token else None
