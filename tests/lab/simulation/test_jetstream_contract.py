"""What the model of JetStream has in common with real servers. Each contract runs on both."""

import asyncio
import io
import json
import subprocess
from contextlib import asynccontextmanager, closing, suppress

import nats.errors
import pytest
from nats.js.errors import APIError, KeyNotFoundError, NoStreamResponseError, ObjectNotFoundError

from sagalab.lab.processes.nats_binary import find_nats_server
from sagalab.lab.simulation.jetstream import NatsServer
from sagalab.lab.simulation.world import World
from sagalab.shared import Settings
from sagalab.shared.jetstream.broker import connect
from sagalab.shared.jetstream.kv import KvValue
from sagalab.shared.jetstream.nats_client import encode_headers
from sagalab.shared.jetstream.pull import Delivery, Pull

CONTRACTS = []


def contract(function):
    CONTRACTS.append(pytest.param(function, id=function.__name__))
    return function


class Modelled:
    def __init__(self, world):
        self.world, self.server = world, NatsServer(world)
        self.url = self.server.url

    def start(self):
        self.process = self.world.spawn("broker", self.server.serve)

    def stop(self):
        self.process.kill()

    def lose_last_message(self, stream, stored_bytes):
        self.server.lose_tail(stream, 1)


class Real:
    def __init__(self, directory, port):
        self.directory, self.port, self.url = directory, port, f"nats://127.0.0.1:{port}"

    def start(self):
        options = ["-js", "-a", "127.0.0.1", "-p", str(self.port), "-sd", self.directory]
        self.process = subprocess.Popen([find_nats_server(), *options], stderr=subprocess.DEVNULL)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    close = stop

    def lose_last_message(self, stream, stored_bytes):
        (block,) = self.directory.glob(f"jetstream/*/streams/{stream}/msgs/*.blk")
        block.write_bytes(block.read_bytes()[:-stored_bytes])
        for index in set(block.parent.iterdir()) - {block}:  # It is written after the block.
            index.unlink()


class Session:
    """A client of either server, with short forms of what the contracts often do."""

    def __init__(self, server, broker):
        self.server, self.broker, self.nc, self.js = server, broker, broker.client, broker.js

    async def stream(self, *bodies, **config):
        await self.js.add_stream(name="S", subjects=["s.>"], **config)
        for body in bodies:
            await self.js.publish("s.a", body)

    async def state(self):
        state = (await self.js.stream_info("S")).state
        return state.first_seq, state.last_seq, state.messages

    async def consumer(self, **config):
        return await self.js.add_consumer("S", durable_name="C", **config)

    async def pull(self, **request):
        """Returns the function that awaits the next answer to the request."""
        inbox = await self.nc.subscribe(self.nc.new_inbox())
        subject, body = "$JS.API.CONSUMER.MSG.NEXT.S.C", json.dumps(request).encode()
        await self.nc.publish(subject, body, inbox.subject)
        return lambda: inbox.next_msg(10)

    async def take(self):
        return await (await self.pull(batch=1))()

    @asynccontextmanager
    async def server_down(self):
        reconnects = self.broker.reconnects
        self.server.stop()
        yield
        self.server.start()
        await eventually(lambda: self.nc.flush(1), lambda _: self.broker.reconnects > reconnects)


async def eventually(call, is_right=lambda answer: True):
    async with asyncio.timeout(20):
        while True:
            with suppress(OSError, nats.errors.Error):
                if is_right(answer := await call()):
                    return answer
            await asyncio.sleep(0.01)


async def refusal(call):
    with pytest.raises(APIError) as raised:
        await call
    return raised.value.err_code


def said(message):
    return f"{message.headers['Status']} {message.headers.get('Description', '')}".strip()


async def fulfil(contract, server):
    port = int(server.url.rpartition(":")[2])
    _, writer = await eventually(lambda: asyncio.open_connection("127.0.0.1", port))
    writer.close()
    async with connect(Settings(nats_url=server.url)) as broker:
        await contract(Session(server, broker))


@contract
async def wildcards_match_by_token(s):
    patterns = ["a.b", "a.*", "a.>", "*.b", ">", "a.*.c", "a"]
    subscriptions = {pattern: await s.nc.subscribe(pattern) for pattern in patterns}
    for subject in ("a", "a.b", "a.b.c", "x.b"):
        await s.nc.publish(subject, b"")
    await s.nc.publish("last", b"")
    while (await subscriptions[">"].next_msg(10)).subject != "last":
        pass
    counts = {pattern: one.pending_msgs for pattern, one in subscriptions.items()}
    assert counts == {"a.b": 1, "a.*": 1, "a.>": 2, "*.b": 2, ">": 0, "a.*.c": 1, "a": 1}


@contract
async def one_of_a_queue_group_gets_each_message(s):
    group = [await s.nc.subscribe("q", "workers") for _ in range(2)]
    watcher, brief = await s.nc.subscribe("q"), await s.nc.subscribe("q")
    last = await s.nc.subscribe("last")
    await brief.unsubscribe(limit=3)
    for _ in range(40):
        await s.nc.publish("q", b"x", headers={"Key": "value"})
    await s.nc.publish("last")
    await last.next_msg(10)
    assert watcher.pending_msgs == 40
    assert sum(one.pending_msgs for one in group) == 40
    assert all(one.pending_msgs for one in group)
    assert brief.pending_msgs == 3
    assert (await watcher.next_msg()).headers == {"Key": "value"}


@contract
async def a_request_that_nobody_hears_is_refused(s):
    await (await s.nc.subscribe("gone")).unsubscribe()
    with pytest.raises(nats.errors.NoRespondersError):
        await s.nc.request("gone", timeout=10)
    with pytest.raises(NoStreamResponseError):
        await s.js.publish("gone")


@contract
async def too_large_a_message_closes_the_connection(s):
    s.nc.send("big", b"x" * s.nc.max_payload, headers=encode_headers({"a": "b"}))
    await eventually(lambda: asyncio.sleep(0), lambda _: s.nc.is_closed or s.broker.reconnects)


@contract
async def too_long_a_subject_closes_the_connection(s):
    s.nc.send("x" * 5000)
    await eventually(lambda: asyncio.sleep(0), lambda _: s.nc.is_closed or s.broker.reconnects)


@contract
async def streams_are_created_found_and_deleted(s):
    assert await refusal(s.js.stream_info("S")) == 10059
    await s.stream()
    await s.stream()
    assert await s.state() == (0, 0, 0)
    assert await refusal(s.stream(max_msgs=1)) == 10058
    assert await refusal(s.js.add_stream(name="T", subjects=["s.a"])) == 10065
    assert await refusal(s.js.add_stream(name="T", num_replicas=3)) == 10074
    assert await s.js.find_stream_name_by_subject("*.a") == "S"
    config = (await s.js.stream_info("S")).config
    assert (config.max_bytes, config.duplicate_window, config.discard) == (-1, 120, "old")
    await s.js.publish("s.a")
    assert (await s.js.account_info()).streams == 1
    # Just after an account's last stream is deleted, nats-server 2.15 can fail to make another.
    await s.js.add_stream(name="bystander")
    await s.js.delete_stream("S")
    await s.stream(b"again")
    assert await s.state() == (1, 1, 1)


@contract
async def a_message_is_read_back_with_its_size_and_time(s):
    await s.stream(b"one")
    await s.js.publish("s.b", b"two", headers={"Key": "value"})
    stored = await s.js.get_msg("S", subject="s.b")
    assert (stored.seq, stored.data, stored.headers) == (2, b"two", {"Key": "value"})
    assert stored.time > (await s.js.get_msg("S", 1)).time
    state = (await s.js.stream_info("S", "s.*")).state
    assert (state.bytes, state.subjects) == (100, {"s.a": 1, "s.b": 1})
    assert await refusal(s.js.get_msg("S", 3)) == 10037
    await s.consumer(deliver_policy="by_start_sequence", opt_start_seq=2)
    assert Delivery.of(await s.take()).time_us == round(stored.time.timestamp() * 1e6)


@contract
async def direct_get_answers_in_headers(s):
    await s.stream(b"one", b"two", allow_direct=True)
    first = await s.js.get_msg("S", 1, direct=True)
    last = await s.js.get_msg("S", subject="s.a", direct=True)
    assert [(m.seq, m.subject, m.data) for m in (first, last)] == [
        (1, "s.a", b"one"),
        (2, "s.a", b"two"),
    ]
    with pytest.raises(nats.js.errors.NotFoundError):
        await s.js.get_msg("S", 3, direct=True)


@contract
async def an_id_is_stored_once_within_the_window(s):
    await s.stream()
    await s.js.publish("s.a", b"one", headers={"Nats-Msg-Id": "m"})
    ack = await s.js.publish("s.b", b"other", headers={"Nats-Msg-Id": "m"})
    assert (ack.seq, ack.duplicate) == (1, True)
    await s.js.add_stream(name="brief", duplicate_window=0.1)
    await eventually(
        lambda: s.js.publish("brief", headers={"Nats-Msg-Id": "m"}), lambda ack: ack.seq == 2
    )


@contract
async def a_wrong_expectation_stores_nothing(s):
    await s.stream(b"one")
    for header in ("Nats-Expected-Last-Sequence", "Nats-Expected-Last-Subject-Sequence"):
        assert await refusal(s.js.publish("s.a", headers={header: "7"})) == 10071
    assert await refusal(s.js.publish("s.a", stream="T")) == 10060
    await s.js.publish("s.b", headers={"Nats-Expected-Last-Subject-Sequence": "0"})
    await s.js.publish("s.b", headers={"Nats-Expected-Last-Sequence": "2"})
    assert await s.state() == (1, 3, 3)


@contract
async def a_full_stream_refuses_and_a_lower_limit_deletes(s):
    await s.stream(b"x" * 100, b"x" * 100, discard="new", max_bytes=300)
    with pytest.raises(APIError, match="maximum bytes exceeded") as raised:
        await s.js.publish("s.a", b"x" * 100)
    assert raised.value.err_code == 10077
    config = (await s.js.stream_info("S")).config
    await s.js.update_stream(config.evolve(max_bytes=-1))
    assert (await s.js.publish("s.a", b"x" * 100)).seq == 3
    await s.js.update_stream(config.evolve(discard="old", max_bytes=140, max_msg_size=10))
    assert await s.state() == (3, 3, 1)
    assert await refusal(s.js.publish("s.a", b"x" * 11)) == 10054


@contract
async def limits_drop_the_oldest_by_default(s):
    await s.stream(b"1", b"2", b"3", max_msgs=2)
    assert await s.state() == (2, 3, 2)
    await s.js.update_stream(name="S", subjects=["s.>"], max_age=0.1, duplicate_window=0.1)
    await eventually(s.state, lambda state: state == (4, 3, 0))


@contract
async def purging_and_deleting_reuse_no_sequence(s):
    await s.stream(b"1", b"2", b"3", b"4")
    await s.js.publish("s.b")
    await s.js.purge_stream("S", seq=2)
    assert await s.state() == (2, 5, 4)
    await s.js.delete_msg("S", 2)
    assert await refusal(s.js.delete_msg("S", 99)) in (10043, 10057)  # It varies with the release.
    await s.js.purge_stream("S", subject="s.a", keep=1)
    assert await s.state() == (4, 5, 2)
    await s.js.purge_stream("S", subject="s.a")
    assert await s.state() == (5, 5, 1)
    await s.js.purge_stream("S")
    assert await s.state() == (6, 5, 0)


@contract
async def a_stream_refuses_what_its_settings_forbid(s):
    await s.stream(b"1", deny_delete=True, deny_purge=True, discard="new", max_msgs=1)
    assert await refusal(s.js.delete_msg("S", 1)) == 10057
    assert await refusal(s.js.purge_stream("S")) in (10051, 10110)
    assert await refusal(s.js.publish("s.a", headers={"Nats-Rollup": "sub"})) == 10111
    assert await refusal(s.js.publish("s.a")) == 10077


@contract
async def an_atomic_batch_is_stored_whole_or_not_at_all(s):
    if not s.nc.server_is_at_least((2, 12)):
        pytest.skip("this server has no atomic batches")

    async def batch(name, *ids):
        for number, id in enumerate(ids, 1):
            headers = {"Nats-Batch-Id": name, "Nats-Batch-Sequence": str(number), "Nats-Msg-Id": id}
            if number < len(ids):
                await s.nc.publish("s.a", headers=headers)
        answer = await s.nc.request("s.a", timeout=10, headers=headers | {"Nats-Batch-Commit": "1"})
        return json.loads(answer.data)

    await s.stream(b"first", allow_atomic=True)
    ack = await batch("x", "a", "b", "c")
    assert (ack["seq"], ack["count"]) == (4, 3)
    assert (await batch("y", "d", "a"))["error"]["err_code"] == 10201
    gap = {"Nats-Batch-Id": "z", "Nats-Batch-Sequence": "2", "Nats-Batch-Commit": "1"}
    assert await refusal(s.js.publish("s.a", headers=gap)) == 10176
    assert await s.state() == (1, 4, 4)
    await s.js.update_stream(name="S", subjects=["s.>"])
    assert (await batch("off", "e"))["error"]["err_code"] == 10174


@contract
async def one_writer_wins_a_swap(s):
    value = KvValue(s.broker, "lease")
    await value.ensure()
    assert await value.read() == (0, None)
    for revision in (0, 1):
        swaps = await asyncio.gather(*(value.swap(revision, b"%d" % n) for n in range(3)))
        assert swaps == [revision + 1, None, None]
    assert await value.read() == (2, b"0")
    assert (await s.js.stream_info("KV_lease")).state.messages == 1


@contract
async def a_bucket_keeps_the_latest_value_of_each_key(s):
    bucket = await s.js.create_key_value(bucket="b")
    await bucket.update("k", b"two", last=await bucket.create("k", b"one"))
    assert (await bucket.get("k")).value == b"two"
    await bucket.delete("k")
    with pytest.raises(KeyNotFoundError):
        await bucket.get("k")


@contract
async def an_object_comes_back_through_an_ordered_consumer(s):
    objects, content = await s.js.create_object_store("o"), bytes(range(256)) * 1200
    await objects.put("name", b"replaced")
    stored = await objects.put("name", io.BytesIO(content))
    assert (await objects.get("name")).data == content
    chunks = (await s.js.stream_info("OBJ_o", "$O.o.C.>")).state.subjects
    assert chunks == {f"$O.o.C.{stored.nuid}": 3}
    await objects.delete("name")
    with pytest.raises(ObjectNotFoundError):
        await objects.get_info("name")
    assert (await s.js.stream_info("OBJ_o")).state.messages == 1


@contract
async def a_reader_starts_at_its_sequence_and_skips_what_is_gone(s):
    await s.stream(b"1", b"2", b"3", b"4")
    await s.js.delete_msg("S", 3)
    assert await refusal(s.js.delete_msg("S", 3)) == 10043
    start = {"deliver_policy": "by_start_sequence", "ack_policy": "none"}
    assert await refusal(s.consumer(**start, opt_start_seq=0)) == 10094
    await s.consumer(**start, opt_start_seq=2)
    answer = await s.pull(batch=3)
    deliveries = [Delivery.of(await answer()), Delivery.of(await answer())]
    await s.js.publish("s.a")
    deliveries.append(Delivery.of(await answer()))
    found = [(one.sequence, one.consumer_sequence, one.pending) for one in deliveries]
    assert found == [(2, 1, 1), (4, 2, 0), (5, 3, 0)]


@contract
async def a_reader_that_nobody_uses_is_deleted(s):
    await s.stream()
    name = (await s.js.add_consumer("S", inactive_threshold=0.1, mem_storage=True)).name
    await eventually(lambda: s.js.stream_info("S"), lambda info: not info.state.consumer_count)
    assert await refusal(s.js.consumer_info("S", name)) == 10014


@contract
async def a_push_consumer_filters_and_sends_heartbeats(s):
    await s.stream(b"old")
    inbox = await s.nc.subscribe("inbox")
    only = {"deliver_policy": "new", "filter_subject": "s.a", "ack_policy": "none"}
    await s.consumer(deliver_subject="inbox", idle_heartbeat=0.1, **only)
    await s.js.publish("s.b", b"other")
    await s.js.publish("s.a", b"new")
    assert (await eventually(inbox.next_msg, lambda message: message.data)).data == b"new"
    heartbeat = await inbox.next_msg(10)
    assert (said(heartbeat), heartbeat.headers["Nats-Last-Consumer"]) == ("100 Idle Heartbeat", "1")


@contract
async def a_pull_ends_with_a_status(s):
    await s.stream()
    await s.consumer()
    assert said(await (await s.pull(batch=1, no_wait=True))()) == "404 No Messages"
    assert said(await (await s.pull(batch=1, expires=10**7))()) == "408 Request Timeout"
    await s.js.publish("s.a", b"x" * 500)
    too_small = await (await s.pull(batch=5, max_bytes=400))()
    assert said(too_small) == "409 Message Size Exceeds MaxBytes"
    assert too_small.headers["Nats-Pending-Bytes"] == "400"
    answer = await s.pull(batch=1, max_bytes=4000)
    assert len((await answer()).data) == 500
    if s.nc.server_is_at_least((2, 10)):
        assert said(await answer()) == "409 Batch Completed"


@contract
async def a_pull_beyond_the_consumers_limits_is_refused(s):
    await s.stream()
    limits = {"max_batch": 2, "max_bytes": 100, "max_expires": 5 * 10**9, "max_waiting": 1}
    config = {"durable_name": "C", "ack_policy": "explicit", **limits}
    request = json.dumps({"stream_name": "S", "config": config}).encode()
    await s.nc.request("$JS.API.CONSUMER.DURABLE.CREATE.S.C", request, 10)
    for request, limit in [
        ({"batch": 3}, "MaxRequestBatch of 2"),
        ({"batch": 1, "max_bytes": 101}, "MaxRequestMaxBytes of 100"),
        ({"batch": 1, "expires": 6 * 10**9}, "MaxRequestExpires of 5s"),
    ]:
        assert said(await (await s.pull(**request))()) == f"409 Exceeded {limit}"
    waiting = await s.pull(batch=1, expires=5 * 10**9)
    assert said(await (await s.pull(batch=1, expires=10**9))()) == "409 Exceeded MaxWaiting"
    assert (await s.js.consumer_info("S", "C")).num_waiting == 1
    await s.js.delete_consumer("S", "C")
    assert said(await waiting()) == "409 Consumer Deleted"


@contract
async def our_pull_takes_a_backlog_in_order(s):
    await s.stream(*(b"%d" % n for n in range(30)))
    await s.consumer(ack_policy="none")
    arrival, taken = asyncio.Event(), []
    pull = Pull(s.broker, 8, arrival.set)
    await pull.open()
    while len(taken) < 30:
        await pull.ask("S", "C")
        await arrival.wait()
        arrival.clear()
        while pull.buffer:
            taken.append(int(pull.buffer.popleft().data))
    await pull.close()
    assert taken == list(range(30))


@contract
async def a_work_queue_has_one_consumer_that_acknowledges(s):
    await s.stream(b"1", b"2", b"3", retention="workqueue")
    assert await refusal(s.consumer(ack_policy="none")) in (10084, 10098)
    config = (await s.consumer()).config
    assert (config.ack_wait, config.max_deliver, config.max_ack_pending) == (30, -1, 1000)
    assert await refusal(s.js.add_consumer("S", durable_name="D")) == 10099
    first, second = await s.take(), await s.take()
    await second.ack_sync(10)
    await eventually(s.state, lambda state: state == (1, 3, 2))
    info = await s.js.consumer_info("S", "C")
    assert (info.num_pending, info.num_ack_pending, info.delivered.consumer_seq) == (1, 1, 2)
    await first.term()
    await eventually(s.state, lambda state: state == (3, 3, 1))


@contract
async def a_message_comes_again_until_it_is_acknowledged(s):
    await s.stream(b"1", b"2", retention="workqueue")
    await s.consumer(ack_wait=0.1, max_ack_pending=1)
    await (await s.take()).in_progress()
    again = await s.take()
    await again.nak(delay=0.01)
    third = await s.take()
    found = [(m.data, m.metadata.num_delivered) for m in (again, third)]
    assert found == [(b"1", 2), (b"1", 3)]
    await third.ack_sync(10)
    assert (await s.take()).data == b"2"


@contract
async def a_message_is_abandoned_after_max_deliver(s):
    await s.stream(b"1", b"2", retention="workqueue")
    await s.consumer(max_deliver=1, filter_subject="s.a")
    assert await refusal(s.js.add_consumer("S", durable_name="D", filter_subject="s.*")) == 10100
    await (await s.take()).nak()
    assert (await s.take()).data == b"2"
    assert said(await (await s.pull(batch=1, expires=5 * 10**7))()) == "408 Request Timeout"
    assert await s.state() == (1, 2, 2)


@contract
async def a_restart_keeps_what_is_on_disk(s):
    await s.stream(retention="workqueue")
    await s.consumer(ack_wait=0.3)
    for id in ("taken", "left"):
        await s.js.publish("s.a", id.encode(), headers={"Nats-Msg-Id": id})
    await (await s.take()).ack_sync(10)
    await eventually(s.state, lambda state: state == (2, 2, 1))
    await s.take()
    await s.js.add_stream(name="log")
    await s.js.add_stream(name="volatile", storage="memory")
    reader = await s.js.add_consumer("log", mem_storage=True, inactive_threshold=60)
    async with s.server_down():
        pass
    assert (await s.take()).data == b"left"
    assert await refusal(s.js.consumer_info("log", reader.name)) == 10014
    assert await refusal(s.js.stream_info("volatile")) == 10059
    assert (await s.js.publish("s.a", headers={"Nats-Msg-Id": "left"})).duplicate
    assert not (await s.js.publish("s.a", headers={"Nats-Msg-Id": "taken"})).duplicate


@contract
async def a_lost_tail_shows_only_in_the_timestamps(s):
    await s.stream(b"1", b"2")
    created, lost = (await s.js.stream_info("S")).created, await s.js.get_msg("S", 2)
    async with s.server_down():
        s.server.lose_last_message("S", stored_bytes=34)
    assert await s.state() == (1, 1, 1)
    assert (await s.js.stream_info("S")).created == created
    assert (await s.js.publish("s.a", b"2")).seq == 2
    assert (await s.js.get_msg("S", 2)).time > lost.time


@pytest.mark.parametrize("contract", CONTRACTS)
def test_the_model(contract):
    for seed in range(3):
        server = Modelled(world := World(seed))
        server.start()
        world.run(lambda server=server: fulfil(contract, server))


@pytest.mark.broker
@pytest.mark.parametrize("contract", CONTRACTS)
async def test_a_real_server(contract, tmp_path, free_port):
    server = Real(tmp_path, free_port())
    server.start()
    with closing(server):
        await fulfil(contract, server)
