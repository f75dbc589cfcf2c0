"""An inspector in the test's own process, and its pages over HTTP or in Chromium."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import httpx
import pytest
from harness import PATIENCE_S
from playwright.async_api import async_playwright, expect

from sagalab.lab.web.server import run_inspector

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
TOKEN = "the-token-of-the-tests"
expect.set_options(timeout=1000 * PATIENCE_S)


@asynccontextmanager
async def browsing(view, token=TOKEN, **options):
    ready = asyncio.get_running_loop().create_future()
    serving = asyncio.create_task(
        run_inspector(view, "127.0.0.1", 0, token=token, on_ready=ready.set_result, **options)
    )
    try:
        headers = {"Authorization": f"Bearer {token}"}
        # The server closes an idle connection, and a request that is just then sent on it fails.
        limits = httpx.Limits(max_keepalive_connections=0)
        async with httpx.AsyncClient(
            base_url=await ready, headers=headers, timeout=60, limits=limits
        ) as http:
            yield http
    finally:
        serving.cancel()
        await asyncio.wait([serving])


async def do(http, control, **form):
    return (await http.post(f"/do/{control}", data=form)).json()


@asynccontextmanager
async def chromium(address, **options):
    """A page for the inspector at this address. An error in its scripts fails the test."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        context = await browser.new_context(base_url=str(address), **options)
        page, errors = await context.new_page(), []
        page.set_default_timeout(1000 * PATIENCE_S)
        page.on("pageerror", lambda error: errors.append(error))
        entrance = str(address) if "?token=" in str(address) else f"{address}?token={TOKEN}"
        await page.context.request.get(entrance, max_redirects=0)  # This sets the cookie.
        yield page
        assert not errors


async def press(page, name):
    """By keyboard, as every control must work."""
    await page.wait_for_load_state()  # A page that a link has led to may not have its script yet.
    await page.get_by_role("button", name=name).press("Enter")


async def said(page, words):
    await expect(page.get_by_role("status")).to_contain_text(words)
