"""The relay against brokers that are full, silent, gone, or wrong about what they have stored."""

import asyncio
import logging
import os
import resource
from contextlib import AsyncExitStack

import pytest
from harness import until, until_stream_listens
from nats.js import api
from pydantic import SecretStr

from sagalab.lab.directory import LabDirectory
from sagalab.lab.processes.brokers import Brokers, url_of
from sagalab.lab.processes.supervisor import Child, supervising
from sagalab.shared import Settings
from sagalab.shared.faults.injector import Injector
from sagalab.shared.jetstream.broker import connect, patiently
from sagalab.shared.outbox import relay
from sagalab.shared.outbox.table import Outgoing
from sagalab.shared.sender import Sender
from sagalab.shared.tracing.tracer import Tracer


class Post:
    """A sender, and streams whose one subject is their name."""

    def __init__(self, broker):
        self.broker, self.sent, self.refusals = broker, [], []
        injector = Injector(None, "test", Tracer("test", enabled=False))
        self.sender = Sender(broker, injector, self.sent.append, self.refused)

    def refused(self, message, refusal):
        self.refusals.append(refusal.reason)
        return True

    @property
    def problem(self):
        return self.sender.status()["problem"] or ""

    def send(self, subject, *names, key="key", padding=0):
        bodies = {name: name.encode() + b" " * padding for name in names}
        self.sender.submit([Outgoing(key, subject, n, None, body) for n, body in bodies.items()])

    async def create(self, name, **limits):
        config = api.StreamConfig(
            name=name,
            subjects=[name],
            num_replicas=self.broker.settings.replicas,
            discard=api.DiscardPolicy.NEW,
            **limits,
        )
        await patiently("create a stream", lambda: self.broker.js.add_stream(config))
        await until_stream_listens(self.broker, name)

    async def change(self, name, **limits):
        info = await self.broker.js.stream_info(name)
        await self.broker.js.update_stream(info.config.evolve(**limits))

    async def stored(self, name):
        last = (await self.broker.js.stream_info(name)).state.last_seq
        messages = [await self.broker.js.get_msg(name, place + 1) for place in range(last)]
        return [message.data.decode().strip() for message in messages]


@pytest.fixture
async def post(nats):
    async with AsyncExitStack() as stack:

        async def start(settings):
            post = Post(await stack.enter_async_context(connect(settings)))
            post.task = asyncio.create_task(post.sender.run())
            stack.callback(post.task.cancel)
            return post

        yield start


@pytest.fixture
async def server(tmp_path, stack):
    """One broker whose process the test can reach: its supervisor, and the settings for it."""
    brokers = Brokers(1, stack, sync_each_write=False)
    async with supervising(LabDirectory(tmp_path)) as supervisor:
        await supervisor.start(Child("broker", brokers.command("broker", tmp_path), os.environ))
        await brokers.wait_listening()
        token = SecretStr(brokers.token)
        yield supervisor, Settings(nats_url=url_of(brokers.ports), nats_token=token)


@pytest.mark.broker
async def test_what_a_full_replicated_stream_refused_arrives_once_and_in_order(
    nats, post, monkeypatch
):
    settings = await nats(3)
    first = await post(settings)
    await first.create("log", max_msgs=1)
    first.send("log", "a", "b", "c")
    await until(lambda: len(first.refusals) >= 3 or len(first.sent) == 3)
    assert [message.message_id for message in first.sent] == ["a"]
    assert "raise the stream's limit" in first.problem

    await first.change("log", max_msgs=-1)
    await until(lambda: len(first.sent) == 3)
    assert await first.stored("log") == ["a", "b", "c"]
    assert not first.problem

    # A process that died before it had deleted its rows sends them again.
    monkeypatch.setattr(relay, "REPLICATION_S_MAX", 0.3)
    second = await post(settings)
    second.send("log", "a", "b", "c")
    await until(lambda: len(second.sent) == 3)
    assert await second.stored("log") == ["a", "b", "c"]


async def test_a_stuck_subject_holds_up_no_other_and_is_logged_once(nats, post, caplog):
    post = await post(await nats())
    await post.create("good")
    await post.broker.client.subscribe("silent")

    async def answer_nonsense(message):
        await message.respond(b"hello")

    await post.broker.client.subscribe("chatty", cb=answer_nonsense)
    for subject in ("missing", "silent", "chatty"):
        post.send(subject, f"{subject}-1", f"{subject}-2")
    for number in range(8):
        post.send("good", str(number))
        await until(lambda: len(post.sent) > number)  # noqa: B023
        refusals = len(post.refusals)
        await until(lambda: len(post.refusals) > refusals)  # noqa: B023
        assert "refuses missing: no stream" in post.problem
    await until(lambda: "does not acknowledge messages for silent" in post.problem)
    assert "refuses chatty: no stream" in post.problem
    assert sum("missing" in record.message for record in caplog.records) == 1

    await post.create("missing")
    await until(lambda: len(post.sent) == 10)
    assert await post.stored("missing") == ["missing-1", "missing-2"]
    assert "missing" not in post.problem


async def test_a_stuck_subject_does_not_use_up_the_backlog_limit(nats, post, monkeypatch):
    monkeypatch.setattr(relay, "BACKLOG_MAX", 10)
    monkeypatch.setattr(relay, "STUCK_MAX", 20, raising=False)
    post = await post(await nats())
    post.send("missing", *"abcdefghij")
    await until(lambda: post.problem)
    assert not post.sender.is_full
    post.send("missing", *"klmnopqrst")
    assert post.sender.is_full and "no new work is taken" in post.problem


async def test_a_message_above_max_payload_and_a_lost_connection_are_named(server, post):
    supervisor, settings = server
    post = await post(settings)
    await post.create("log")
    # The body alone fits, but not with its headers.
    post.send("log", "big", key="other", padding=post.broker.client.max_payload - 10)
    post.send("log", "small")
    await until(lambda: post.sent and "raise max_payload" in post.problem)
    assert await post.stored("log") == ["small"] and not post.broker.reconnects

    await supervisor.stop(["broker"])
    await until(lambda: "the broker is not connected" in post.problem)


@pytest.mark.broker
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_broker_that_fails_a_write_is_named_and_its_restart_loses_nothing(server, post):
    supervisor, settings = server
    post, broker = await post(settings), supervisor.children["broker"]
    await post.create("log")
    post.send("log", "before", padding=20_000)
    await until(lambda: post.sent)

    resource.prlimit(broker.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))
    post.send("log", "during", "after")
    await until(lambda: "mend its disk and restart it" in post.problem)

    await supervisor.stop(["broker"])
    await supervisor.start(broker)
    await until(lambda: len(post.sent) == 3)
    assert await post.stored("log") == ["before", "during", "after"]
    assert not post.problem


def many(prefix):
    return [f"{prefix}{number}" for number in range(relay.BATCH_MESSAGES_MIN + 8)]


def send_each_under_its_own_key(post, subject, names):
    post.sender.submit([Outgoing(name, subject, name, None, name.encode()) for name in names])


@pytest.mark.parametrize(
    ("nats_version", "nodes"), [("newest", 1), ("newest", 3), ("2.9", 1)], indirect=["nats_version"]
)
async def test_atomic_batches_store_each_message_once_whatever_is_refused(
    nats, post, nats_version, nodes
):
    post = await post(await nats(nodes, atomic_batches=True))
    broker, log, count = post.broker, post.broker.names.log("purchase"), len(many(""))
    await patiently("create the log", lambda: broker.ensure(log))
    await until_stream_listens(broker, log.subject)

    async def send(subject, names):
        before = len(post.sent)
        send_each_under_its_own_key(post, subject, names)
        await until(lambda: len(post.sent) == before + len(names))
        return {message.message_id: message.sequence for message in post.sent[before:]}

    places = await send(log.subject, many("a"))
    assert await post.stored(log.stream) == many("a") == sorted(places, key=places.get)
    assert sorted(places.values()) == list(range(1, count + 1))
    is_batched = "Nats-Batch-Id" in (await broker.js.get_msg(log.stream, 1)).headers
    assert is_batched == (nats_version == "newest")

    # After a restart, a process sends some rows again together with new ones.
    again = await send(log.subject, ["a3", *many("b")])
    assert again["a3"] == places["a3"]
    assert await post.stored(log.stream) == many("a") + many("b")

    await post.create("plain")  # Its operator has not allowed batches.
    await send("plain", many("c"))
    assert await post.stored("plain") == many("c")

    await post.create("small", max_msgs=5, allow_atomic=is_batched)
    send_each_under_its_own_key(post, "small", many("d"))
    await until(lambda: "raise the stream's limit" in post.problem)
    await post.change("small", max_msgs=-1)
    await until(lambda: not post.sender.unsent)
    assert sorted(await post.stored("small")) == sorted(many("d"))


async def test_a_batch_that_comes_before_its_stream_is_stored_once(nats, post, caplog):
    caplog.set_level(logging.INFO, "sagalab.relay")
    post = await post(await nats(atomic_batches=True))
    send_each_under_its_own_key(post, "log", many("a"))
    await until(lambda: "the broker took no batch: no stream" in caplog.text)
    assert not post.sent

    await post.create("log", allow_atomic=True)
    await until(lambda: not post.sender.unsent)
    assert sorted(await post.stored("log")) == sorted(many("a"))
