"""What only the model of JetStream does: faults on demand, refusing the unknown, and the digest."""

import asyncio
import io

import nats.errors
import pytest
from nats.js.errors import NoStreamResponseError

from sagalab.lab.simulation.errors import SimulationError
from sagalab.lab.simulation.jetstream import NatsServer
from sagalab.lab.simulation.world import World
from sagalab.shared import Settings
from sagalab.shared.jetstream.broker import connect


def play(story, seed=1):
    """Run `story(world, server, broker)` with a stream `S`, and return the server."""
    world = World(seed)
    server = NatsServer(world)
    world.spawn("broker", server.serve)

    async def main():
        async with connect(Settings(nats_url=server.url)) as broker:
            await broker.js.add_stream(name="S", subjects=["s.*"])
            await story(world, server, broker)

    world.run(main)
    return server


def test_without_a_leader_only_core_nats_works():
    async def story(world, server, broker):
        js, inbox = broker.js, await broker.client.subscribe("inbox")
        await js.add_consumer("S", durable_name="C", ack_wait=1)
        await js.publish("s.a", b"kept")
        await broker.client.publish("$JS.API.CONSUMER.MSG.NEXT.S.C", b'{"batch": 9}', "inbox")
        await inbox.next_msg()
        server.lose_leader()
        assert (await inbox.next_msg()).headers["Description"] == "Leadership Change"
        outcomes = await asyncio.gather(
            *(js.publish("s.a") for _ in range(20)), return_exceptions=True
        )
        assert set(map(type, outcomes)) == {NoStreamResponseError, nats.errors.TimeoutError}
        with pytest.raises(TimeoutError):
            await js.stream_info("S")
        await broker.client.publish("inbox", b"core")
        assert (await inbox.next_msg()).data == b"core"
        server.elect_leader()
        assert (await js.stream_info("S")).state.messages == 1
        await broker.client.publish("$JS.API.CONSUMER.MSG.NEXT.S.C", b"", "inbox")
        assert (await inbox.next_msg(5)).data == b"kept"

    play(story)


def test_an_append_can_be_stored_and_not_acknowledged():
    async def story(world, server, broker):
        server.lose_acknowledgement("s.b")
        await broker.js.publish("s.a")
        with pytest.raises(TimeoutError):
            await broker.js.publish("s.b", headers={"Nats-Msg-Id": "m"})
        ack = await broker.js.publish("s.b", headers={"Nats-Msg-Id": "m"})
        assert (ack.seq, ack.duplicate) == (2, True)

    play(story)


@pytest.mark.parametrize(("tick_s", "distinct"), [(0, 5), (1, 1)])
def test_timestamps_are_equal_only_on_request(tick_s, distinct):
    async def story(world, server, broker):
        server.clock_tick_s = tick_s
        acks = await asyncio.gather(*(broker.js.publish("s.a") for _ in range(5)))
        assert len({(await broker.js.get_msg("S", ack.seq)).time for ack in acks}) == distinct

    play(story)


def test_a_leap_moves_timestamps_and_ends_the_duplicate_window():
    async def story(world, server, broker):
        await broker.js.publish("s.a", headers={"Nats-Msg-Id": "m"})
        world.scheduler.leap(3 * 86400)
        await broker.js.publish("s.a", headers={"Nats-Msg-Id": "m"})
        first, second = [(await broker.js.get_msg("S", number)).time for number in (1, 2)]
        assert (second - first).days == 3
        assert not broker.reconnects

    play(story)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda js: js.consumers_info("S"), r"the call \$JS.API.CONSUMER.LIST.S"),
        (lambda js: js.add_stream(name="T", no_ack=True), "the option no_ack of a stream"),
        (lambda js: js.add_consumer("S", headers_only=True), "the option headers_only of a cons"),
        (lambda js: js.add_consumer("S", ack_policy="all"), "a consumer with the ack_policy all"),
        (lambda js: js.publish("s.a", headers={"Nats-TTL": "1s"}), "the header Nats-TTL"),
    ],
)
def test_the_unknown_ends_the_run(call, said):
    with pytest.raises(SimulationError, match=f"the simulated broker does not know {said}"):
        play(lambda world, server, broker: call(broker.js))


def test_nats_py_times_its_calls_by_the_virtual_clock():
    async def story(world, server, broker):
        loop = asyncio.get_running_loop()
        began = loop.time()
        world.network.cut("broker")
        await asyncio.sleep(1)
        world.network.mend("broker")
        assert began < broker.client._server_pool[0].last_attempt <= loop.time()

    play(story)


def test_the_digest_depends_on_the_seed_and_the_traffic_and_on_nothing_else():
    def digest(seed, directory="/one", body=b"x", wait_s=0.0):
        async def story(world, server, broker):
            server.traffic.ignored.append(directory.encode())
            objects = await broker.js.create_object_store("o")
            await objects.put("name", io.BytesIO(b"content"))
            await objects.get("name")
            world.network.cut("broker")
            await asyncio.sleep(1)
            world.network.mend("broker")
            await asyncio.sleep(1 + wait_s)
            await broker.js.publish("s.a", directory.encode() + body)
            assert broker.reconnects == 1

        return play(story, seed).traffic.digest

    assert digest(1) == digest(1) == digest(1, directory="/another/place")
    assert len({digest(1), digest(2), digest(1, body=b"y"), digest(1, wait_s=0.001)}) == 4
