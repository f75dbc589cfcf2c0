"""An inspector in the test's own process, and its pages over HTTP."""

import asyncio
from contextlib import asynccontextmanager

import httpx

from sagalab.lab.web.server import run_inspector


@asynccontextmanager
async def browsing(view, **options):
    ready = asyncio.get_running_loop().create_future()
    serving = asyncio.create_task(
        run_inspector(view, "127.0.0.1", 0, on_ready=ready.set_result, **options)
    )
    try:
        async with httpx.AsyncClient(base_url=await ready, timeout=60) as http:
            yield http
    finally:
        serving.cancel()
        await asyncio.wait([serving])


async def do(http, control, **form):
    return (await http.post(f"/do/{control}", data=form)).json()
