"""mypy knows what each `await` of a workflow returns, and which command an operation takes."""

import re
import subprocess
import sys

from harness import REPOSITORY

PROGRAM = """
from datetime import datetime
from typing import assert_type

from checkout.contracts import (
    AUTHORISE, MAIL, PARCEL, RESERVE, Authorisation, Decision, Mail, OrderPlaced, Placed, Shipped,
)
from checkout.workflows import Checkout, Shipment
from sagalab.coordinator import Client, Flow, Key, StepRefused, SyncClient
from sagalab.shared import Nothing, Question


class Track(Question[Shipped], type="track"):
    pass


async def use(flow: Flow, client: Client, order: OrderPlaced) -> None:
    payment = order.paid_with("good")
    assert_type(await flow.step("a", AUTHORISE, payment), Authorisation)
    assert_type(await flow.all(flow.step(l.id, RESERVE, l) for l in order.lines), list[Nothing])
    assert_type(await flow.receive("b", Decision), Decision)
    assert_type(await flow.receive("c", Decision, timeout="3d"), Decision | None)
    assert_type(await flow.latest("d", Decision), Decision | None)
    assert_type(await flow.child("e", Shipment, PARCEL), Shipped)
    assert_type(await flow.all([flow.child("f", Shipment, PARCEL)]), list[Shipped])
    assert_type(await flow.now("g"), datetime)
    assert_type(flow.new_id("h"), str)
    assert_type(await client.result(Checkout, "i"), Placed)

    await flow.step("j", AUTHORISE, Mail(to="x"))  # wrong
    flow.notify("k", MAIL, payment)  # wrong
    await flow.step("l", AUTHORISE, payment, on_timeout="ignore")  # wrong
    (await flow.step("m", AUTHORISE, payment)).tracking  # wrong
    flow.step("n", AUTHORISE, payment)  # wrong


async def live_long(flow: Flow, client: Client, sync: SyncClient, due: datetime) -> None:
    parcels = [flow.child("a", Shipment, PARCEL)]
    assert_type(await flow.all(parcels, limit=2), list[Shipped])
    assert_type(await flow.all(parcels, return_exceptions=True), list[Shipped | StepRefused])
    assert_type(await flow.receive("b", Decision, until=due), Decision | None)
    await flow.sleep("c", until=due)
    await flow.commit("d")
    question = await flow.receive("e", Track)
    shipped = await client.ask(Shipment, "f", Track())
    assert_type(shipped, Shipped)
    assert_type(await client.ask(Shipment, Key(tracking="1Z9"), Track()), Shipped)
    flow.reply(question, shipped)

    flow.reply(question, PARCEL)  # wrong
    flow.reply(PARCEL, shipped)  # wrong
    (await flow.all(parcels, return_exceptions=True))[0].tracking  # wrong
    await flow.sleep("g", until="tomorrow")  # wrong
    await client.ask(Shipment, "h", PARCEL)  # wrong
    flow.commit("i")  # wrong
    assert_type(sync.ask(Shipment, "j", Track()), Shipped)

    news = await flow.receive("k", Decision, until=due)
    if news is None:
        await flow.continue_as_new(PARCEL)
    assert_type(news, Decision)
    assert_type(await flow.receive("l", (Decision, Track)), Decision | Track)
    assert_type(await flow.receive("m", (Decision, Track), until=due), Decision | Track | None)
"""


def test_mypy_accepts_the_types_and_reports_exactly_the_mistakes(tmp_path):
    (tmp_path / "use.py").write_text(PROGRAM)
    ran = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "use.py"],
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )

    reported = {int(line) for line in re.findall(r"use\.py:(\d+): error", ran.stdout)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert reported == wrong, ran.stdout + ran.stderr
