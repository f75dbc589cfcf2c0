"""`sagalab ui` as a process of its own: on a deployment, on PostgreSQL, and off loopback."""

import asyncio
import json
import os
import shutil
import sqlite3
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import httpx
import pytest
from browsing import TOKEN, browsing, chromium, do, needs_chromium, press, said
from grants import NO_STARTS
from harness import REPOSITORY, SAGALAB, TESTS, until
from playwright.async_api import expect

from sagalab.shared.partitions import partition_of


@asynccontextmanager
async def ui(*flags, cwd, env=None):
    command = [*SAGALAB, "ui", *map(str, flags)]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=env, stdout=subprocess.PIPE
    )
    try:
        address = (await process.stdout.readline()).decode().removeprefix("Inspector: ").strip()
        async with httpx.AsyncClient(base_url=address.partition("?")[0], timeout=60) as http:
            assert (await http.get("/sagas")).status_code == 401
            await http.get(address)
            yield http, process.stdout
    finally:
        process.terminate()
        await process.wait()


async def shows(http, path, words):
    async def page_with_words():
        page = (await http.get(path)).text
        return words in page and page

    return await until(page_with_words)


async def test_a_deployment_is_read_and_operated_through_its_broker_alone(lab, tmp_path):
    lab = await lab(timing={"inquire_after": "1h"}, fault=[{"do": "hold", "on": "payment.*"}])
    settings, elsewhere = lab.running.settings, tmp_path / "elsewhere"
    elsewhere.mkdir()
    login = (
        "--nats-url",
        settings.nats_url,
        "--nats-token",
        settings.nats_token.get_secret_value(),
    )
    async with ui(*login, cwd=elsewhere) as (http, _):
        saga_id = (await do(http, "purchase", amount="7", count="1"))["said"].partition(":")[0]
        await shows(http, f"/sagas/purchase/{saga_id}", "charged 7.00")
        assert saga_id in (await http.get("/sagas?at_risk=on")).text
        saga = {"type": "purchase", "id": saga_id}
        asked = await do(http, "cancel", **saga)
        while "question" in asked:  # The reservation may answer between the two.
            asked = await do(http, "cancel", **saga, confirmed="yes", previewed=asked["previewed"])
        assert "now cancelling" in asked["said"]
        asked = await do(http, "resolve", **saga, ruling="payment failed", evidence="a guess")
        assert "it has the charge of 7.00" in asked["warnings"][0]
        assert "obey no faults" in (await do(http, "clear-faults"))["error"]
        await lab.heal()
        await shows(http, f"/sagas/purchase/{saga_id}", "refunded 7.00")

        await lab.stop("broker")
        page = await shows(http, "/", "the broker does not answer")
        assert "no broker" in page and ">live<" not in page
        assert "unknown" not in await do(http, "retry", **saga)
    assert not [*elsewhere.iterdir()]


@asynccontextmanager
async def tls_proxy(port, directory):
    """On loopback. It passes the bytes on as they are, so it keeps Host and adds no header."""
    cert, key = directory / "cert.pem", directory / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
    subprocess.run(
        [*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)

    async def pipe(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()

    async def forward(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, requests), pipe(answers, writer))

    with closing(await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)) as server:
        yield f"https://localhost:{server.sockets[0].getsockname()[1]}/"


@needs_chromium
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.timeout(400)
async def test_partitioned_workflows_are_operated_through_the_broker_behind_a_tls_proxy(
    lab, tmp_path
):
    lab = await lab({"partitions": {"*": 2}}, app="grants:app", start=NO_STARTS)
    settings, elsewhere = lab.running.settings, tmp_path / "elsewhere"
    elsewhere.mkdir()
    environment = os.environ | {
        "SAGALAB_NATS_TOKEN": settings.nats_token.get_secret_value(),
        "SAGALAB_INSPECTOR_TOKEN": TOKEN,
    }
    flags = ("--nats-url", settings.nats_url, "--app", f"{TESTS}/apps/grants.py:app")
    async with (
        ui(*flags, cwd=elsewhere, env=environment) as (http, _),
        tls_proxy(http.base_url.port, tmp_path) as address,
        chromium(address, ignore_https_errors=True) as page,
    ):
        await page.context.clear_cookies()
        assert (await page.goto("/")).status == 401
        await page.goto(f"/?token={TOKEN}")
        assert page.url == address
        await expect(page.locator("#machinery")).to_contain_text("2 partitions, in sum")
        form = page.get_by_role("form", name="grant, with")
        await form.get_by_label("Saga id").fill("g")
        await form.get_by_label("How many").fill("6")
        await press(page, "Start grant")
        await said(page, "Done: g-1 to g-6: 6 applied")
        assert {partition_of(f"g-{n}", 2) for n in range(1, 7)} == {0, 1}

        await page.goto("/sagas?waiting_for=approval")
        await expect(page.locator("#found h2")).to_contain_text("6 found")
        await page.get_by_role("link", name="g-4").press("Enter")
        await expect(page.locator("#request")).to_contain_text("Ada")
        await page.locator("#send select").select_option("verdict")
        await page.get_by_label("Data as JSON").fill('{"granted": true}')
        await press(page, "Send")
        await page.locator("#calls").get_by_role("link", name="grant:g-4:first").press("Enter")
        await expect(page.locator(".bands")).to_contain_text("pay 90.00")
        await press(page, "Cancel…")
        await expect(page.get_by_role("dialog")).to_contain_text("Its parent, grant g-4, is past")
        await press(page, "Go ahead")
        await expect(page.locator("#heading")).to_contain_text("cancelled")

        foreign = await page.request.post("/do/retry", headers={"Origin": "https://shop.example"})
        assert foreign.status == 403
        entered = await http.get(f"/?token={TOKEN}", headers={"X-Forwarded-Proto": "https"})
        assert "; Secure" in entered.headers["set-cookie"]

    async with ui("--nats-url", settings.nats_url, cwd=elsewhere, env=environment) as (http, _):
        await http.get(f"/?token={TOKEN}")
        assert "To start grant, instalment, pledge here" in (await http.get("/")).text
        without_code = (await http.get("/sagas/grant/g-1")).text
        assert "shoes" in without_code and "Cancel…" in without_code


async def test_the_trip_is_drawn_from_a_ledger_in_postgres(lab, postgres):
    lab = await lab(
        {"app_dir": REPOSITORY / "examples", "database_url": postgres.new_database()},
        app="trip:app",
        start=[{"type": "trip", "count": 0}],
        timing={"timeout": "1h", "inquire_after": "1h"},
        fault=[{"do": "hold", "on": "hotels.succeeded"}],
    )
    trip = lab.view.app.sagas["trip"]
    await lab.client.start(trip, trip.model_fields["request"].annotation(), id="t-1")
    await until(lab.view.firings)
    assert not (lab.dir / "hotels.db").exists()
    async with browsing(lab.view) as http:
        await shows(http, "/sagas/trip/t-1", "The ledger says <b>book_room</b>")
        ruling = {"type": "trip", "id": "t-1", "ruling": "hotel failed", "evidence": "a guess"}
        warnings = (await do(http, "resolve", **ruling))["warnings"]
        assert warnings == ["The ledger of hotels contradicts this: it has the book_room."]
        await lab.heal()
        await lab.saga("t-1", status="completed")
        page = (await http.get("/sagas/trip/t-1")).text
        assert "process book_room" in page and "out of reach" not in page


def stopped_lab(directory):
    lab = shutil.copytree(TESTS / "released" / "0.1.0", directory / ".sagalab")
    for dump in lab.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(""))) as db:
            db.executescript(dump.read_text())
    return lab


async def test_a_token_that_was_given_is_needed_and_stays_out_of_the_log(tmp_path):
    stopped_lab(tmp_path)
    environment = os.environ | {"SAGALAB_INSPECTOR_TOKEN": "sixteen+characters"}
    async with ui(cwd=tmp_path, env=environment) as (http, output):
        assert (await http.get("/sagas")).status_code == 401
        assert b"the token that it was given" in await output.readline()
        for typed in ("sixteen+characters", "sixteen%2Bcharacters"):
            entered = await http.get(f"/sagas?token={typed}&late=on")
            assert entered.headers["location"].endswith("/sagas?late=on")


def test_an_address_other_than_loopback_gets_a_token(tmp_path):
    """It listens in a network namespace of its own, which nothing outside can reach."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("unshare or ip is not on PATH")
    tried = subprocess.run(["unshare", "-rn", "ip", "link", "set", "lo", "up"], capture_output=True)
    if tried.returncode:
        pytest.skip(f"no network namespace can be made here: {tried.stderr.decode().strip()}")
    stopped_lab(tmp_path)
    visitor = [sys.executable, Path(__file__).with_name("namespace_visitor.py"), *SAGALAB]
    ran = subprocess.run(["unshare", "-rn", *visitor], cwd=tmp_path, stdout=subprocess.PIPE)
    seen = json.loads(ran.stdout)
    assert seen.pop("address").startswith("http://192.0.2.1:8080/?token=")
    assert seen == {
        "no token": 401,
        "a wrong token": 401,
        "an action without it": 401,
        "health": 200,
        "the printed address": 200,
        "by cookie": 200,
    }
