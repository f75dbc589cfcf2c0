"""Runs the inspector."""

from collections.abc import Callable, Sequence
from urllib.parse import urlencode

from ...shared.process import together
from ..operations.view import LabView
from ..serve.listening import listen, serve_http
from .auditor import Auditor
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
        guard, auditor = Guard.for_address(address, [host, *names], token), Auditor(view)
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        query = f"?{urlencode({'token': guard.token})}" if guard.token != token else ""
        on_ready(f"http://{f'[{shown}]' if ':' in shown else shown}:{port}/{query}")
        await together(serve_http(create_app(view, auditor, guard), listener), auditor.run())
