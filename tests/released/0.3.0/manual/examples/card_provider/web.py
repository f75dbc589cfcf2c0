"""JSON over HTTP on loopback, for the provider and its webhooks.

A simulation has no sockets, so there a request goes straight to its endpoint's function.
"""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager, closing, nullcontext
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from sagalab.shared import is_simulated

Json = dict[str, Any]
# The status code and the body.
Answer = tuple[int, Json]
Endpoint = Callable[[Json], Awaitable[Answer]]

TIMEOUT_S = 2.0
_HEADERS = {"Content-Type": "application/json"}
_in_process: dict[str, dict[str, Endpoint]] = {}


async def post(url: str, body: Json) -> Answer:
    base, _, name = url.rpartition("/")
    if base in _in_process:
        # As over HTTP, the endpoint goes on when its caller has given up.
        return await asyncio.wait_for(asyncio.shield(_in_process[base][name](body)), TIMEOUT_S)

    def blocking() -> Answer:
        parts = urlsplit(url)
        with closing(HTTPConnection(parts.netloc, timeout=TIMEOUT_S)) as connection:
            connection.request("POST", parts.path, json.dumps(body), _HEADERS)
            response = connection.getresponse()
            return response.status, json.load(response)

    return await asyncio.to_thread(blocking)


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # They are the participant's.


@asynccontextmanager
async def serving(**endpoints: Endpoint) -> AsyncIterator[str]:
    """Yields the URL above the endpoints. It holds a secret, so only those told of it can call."""

    def route(name: str) -> Route:
        async def respond(request: Request) -> JSONResponse:
            code, body = await endpoints[name](await request.json())
            return JSONResponse(body, code)

        return Route(f"/{secret}/{name}", respond, methods=["POST"])

    secret = secrets.token_hex(16)
    if is_simulated():
        _in_process[secret] = endpoints
        try:
            yield secret
        finally:
            del _in_process[secret]
        return
    app = Starlette(routes=[route(name) for name in endpoints])
    server = _Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}"
        finally:
            server.should_exit = server.force_exit = True
            await task
