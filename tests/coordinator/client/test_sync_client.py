"""The client for code without an event loop, and webhooks that are recorded through it."""

import asyncio
import inspect
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from gym import ADMIT, DEPOSIT, Locker, Membership, Paid, SignedUp, Turnstile
from harness import PATIENCE_S, TESTS, until
from opentelemetry.sdk.trace import TracerProvider

from sagalab.coordinator import Checkpoints, Client, SagaCancelled, SyncClient
from sagalab.coordinator.client.sync import SyncCheckpoints
from sagalab.services import Refused
from sagalab.shared import OutcomeRejected, OutcomeUnknown, SagalabError, Settings


@pytest.mark.parametrize(
    ("sync", "original"), [(SyncClient, Client), (SyncCheckpoints, Checkpoints)]
)
def test_it_has_each_method_of_the_async_client(sync, original):
    def methods(owner):
        names = [name for name in dir(owner) if not name.startswith("_") and name != "close"]
        return {name: inspect.signature(getattr(owner, name)).parameters for name in names}

    assert methods(sync) == methods(original)
    assert not any(inspect.iscoroutinefunction(getattr(sync, name)) for name in methods(sync))


FORKING = """
import os, sys, threading
from gym import *
from sagalab.coordinator import SyncClient

client = SyncClient()
def sign_up(id):
    client.start(Membership, SignedUp(name=id), id=id)
    assert client.result(Membership, id) == id

sign_up("before")
waiting = threading.Thread(target=client.wait, args=(Membership, "after"))
waiting.start()
for number in range(3):
    if not os.fork():
        if number:
            sign_up(f"child-{number}")
        if number == 2:
            client.close()
        sys.exit()
    assert os.wait()[1] == 0
sign_up("after")
waiting.join()
"""


async def test_threads_and_forked_children_share_one_client(lab):
    lab = await lab(app="gym:app")

    def use_from_threads():
        def sign_up(number):
            client.start(Membership, SignedUp(name=str(number)), id=f"m-{number}")
            return client.result(Membership, f"m-{number}")

        with SyncClient(lab.running.settings) as client, ThreadPoolExecutor(8) as threads:
            assert [*threads.map(sign_up, range(16))] == [*map(str, range(16))]
            assert [one.name for one in threading.enumerate()].count("sagalab client") == 1
            assert client.checkpoints(Membership).show()["checkpoint"] >= 32
            with TracerProvider().get_tracer("view").start_as_current_span("request") as span:
                client.start(Turnstile, SignedUp(), id="door")
            with pytest.raises(TimeoutError):
                client.wait(Turnstile, "door", timeout_s=0.01)
            waiting = threads.submit(client.wait, Turnstile, "door")
            while not waiting.done():
                client.close()
            assert isinstance(waiting.exception(), SagalabError)
            assert client.get(Membership, "m-1").ended
        return f"{span.get_span_context().trace_id:032x}"

    trace_id = await asyncio.to_thread(use_from_threads)
    start = await lab.broker.js.get_msg(lab.broker.names.log("turnstile").stream, 1)
    assert trace_id.encode() in start.data
    ran = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING],
        cwd=TESTS / "apps",
        env={"SAGALAB_DIR": str(lab.dir)},
        capture_output=True,
        timeout=PATIENCE_S,
    )
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert (await lab.client.get(Membership, "child-2")).ended


async def test_it_connects_again_after_it_could_not(nats):
    up = await nats()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        settings = up.model_copy(update={"nats_url": f"127.0.0.1:{unused.getsockname()[1]}"})
        with pytest.raises(SagalabError, match="cannot reach"):
            SyncClient.connect(settings)
        with SyncClient(settings) as client:
            with pytest.raises(SagalabError, match="cannot reach"):
                client.wait(Membership, "m", timeout_s=0)
            settings.nats_url = up.nats_url
            with pytest.raises(TimeoutError):
                client.wait(Membership, "m", timeout_s=0)


async def test_a_client_that_is_dropped_leaves_no_thread(nats):
    settings, before = await nats(), set(threading.enumerate())
    client = SyncClient.connect(settings)
    (thread,) = [t for t in set(threading.enumerate()) - before if t.name == "sagalab client"]
    del client
    await until(lambda: not thread.is_alive())


async def test_a_webhook_is_recorded_through_the_client(lab):
    lab = await lab(app="gym:app")
    keys = {}
    for id in ("paid", "declined"):
        await lab.client.start(Locker, SignedUp(), id=id)
        pattern = rf"has the key (\S+/{id}/\S+)"
        keys[id] = (await until(lambda p=pattern: re.search(p, lab.log("members"))))[1]

    def take_webhooks():
        for mistake, error in [
            ((DEPOSIT, "other:locker/paid/deposit", Paid(charge="c")), "no call was made"),
            ((DEPOSIT, "\0\ud800", Paid(charge="c")), "no call was made"),
            ((DEPOSIT, None, Paid(charge="c")), "the key of its call"),
            ((ADMIT, keys["paid"]), "that of deposit, not of admit"),
            ((DEPOSIT, keys["paid"]), "no result of deposit"),
            ((DEPOSIT, keys["paid"], {"charge": "c"}), "a Paid or Refused, not dict"),
        ]:
            with pytest.raises(SagalabError, match=error) as refusal:
                client.record(*mistake)
            assert type(refusal.value) is (OutcomeRejected if "no call" in error else SagalabError)
        for _ in range(2):
            client.record(DEPOSIT, keys["paid"], Paid(charge="ch-1"))
        with pytest.raises(OutcomeRejected, match="already recorded as succeeded"):
            client.record(DEPOSIT, keys["paid"], Refused("no funds"))
        client.record(DEPOSIT, keys["declined"], Refused("no funds"))
        assert client.result(Locker, "paid") == "ch-1"
        with pytest.raises(SagaCancelled, match="no funds"):
            client.result(Locker, "declined")

    with SyncClient.connect(Settings(dir=lab.dir)) as client:
        await asyncio.to_thread(take_webhooks)
        await lab.stop("members")
        with pytest.raises(OutcomeUnknown, match="safe to record it again") as unknown:
            client.record(DEPOSIT, keys["paid"], Paid(charge="ch-1"))
    assert unknown.value.id == "paid"
