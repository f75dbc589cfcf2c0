"""Entries on a real broker: the fence, parts, and appends whose outcome is unknown."""

import random
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from harness import until

from sagalab.coordinator.journal.follower import Copy, Follower
from sagalab.coordinator.journal.recorder import Deposed, Recorder
from sagalab.coordinator.journal.stream import Assembler, encode
from sagalab.coordinator.sagas import Purchase
from sagalab.coordinator.storage import changes
from sagalab.coordinator.storage.marks import Mark
from sagalab.coordinator.storage.store import open_store
from sagalab.shared import SagalabError
from sagalab.shared.host import monotonic
from sagalab.shared.jetstream.broker import connect

LARGE = random.Random(0).randbytes(100_000).hex()


class Node:
    def __init__(self, broker, store):
        self.store = store
        self.follower = Follower(SimpleNamespace(broker=broker, name="node"), store)

    async def catch_up(self):
        while await self.follower.compare(exactly=True) is Copy.BEHIND:
            await self.follower.follow(monotonic() + 1, through=self.follower.end)
        return self.store.metadata.program

    async def take_over(self):
        await self.catch_up()
        self.recorder = Recorder(self.follower.journal, self.store)
        self.recorder.begin(self.follower.mark, self.follower.end)
        await self.recorder.commit([], is_routine=True)

    async def write(self, text):
        await self.recorder.commit([changes.metadata(program=text)])


@pytest.fixture
async def nodes(nats, tmp_path):
    settings = await nats(server={"max_payload": 65536})
    async with AsyncExitStack() as stack:
        broker, made = await stack.enter_async_context(connect(settings)), []
        for name in ("one", "two"):
            own = settings.model_copy(update={"dir": tmp_path / name})
            store = await stack.enter_async_context(open_store(Purchase.definition, own))
            made.append(Node(broker, store))
            stack.push_async_callback(made[-1].follower.close)
        yield made


@pytest.mark.broker
async def test_a_deposed_holder_cannot_add_an_entry_not_even_the_first(nodes):
    old, new = nodes
    late = Recorder(old.follower.journal, new.store)
    late.begin(Mark(), 0)
    await old.take_over()
    with pytest.raises(Deposed):
        await late.commit([])

    await old.write("old")
    await new.take_over()
    with pytest.raises(Deposed):
        await old.write("too late")
    assert [await node.catch_up() for node in nodes] == ["old", "old"]
    assert old.store.mark == new.store.mark and old.store.decided.sequence == 2


@pytest.mark.broker
async def test_an_entry_in_parts_counts_only_when_whole(nodes):
    old, new = nodes
    await old.take_over()
    await old.write(LARGE)
    journal, mark = old.follower.journal, old.store.mark
    assert mark.sequence > 3
    first, *_ = await encode(mark.term, mark, [changes.metadata(program=LARGE[1:])], False, 65536)
    assert await journal.append(mark.sequence, first)

    await new.take_over()
    assert new.store.metadata.program == LARGE
    await new.write("new")
    assert await old.catch_up() == "new"


@pytest.mark.broker
async def test_an_append_whose_answer_is_lost_is_read_back_and_stored_once(nodes, monkeypatch):
    holder, follower = nodes
    await holder.take_over()
    js = holder.follower.journal.broker.js

    async def publish_unanswered(*arguments, **options):
        monkeypatch.undo()
        await js.publish(*arguments, **options)
        raise TimeoutError

    monkeypatch.setattr(js, "publish", publish_unanswered)
    await holder.write("once")
    assert (await follower.catch_up(), follower.follower.end) == ("once", 2)


def test_an_entry_of_a_later_format_asks_for_an_upgrade():
    with pytest.raises(SagalabError, match=r"format 2.*upgrade it"):
        Assembler().add(1, b'[2,"term"]\n')


async def test_an_idle_follower_replaces_a_consumer_that_the_broker_has_lost(nodes):
    holder, node = nodes
    await holder.take_over()
    await node.catch_up()
    js, stream = node.follower.journal.broker.js, node.follower.journal.channel.stream
    for consumer in await js.consumers_info(stream):
        await js.delete_consumer(stream, consumer.name)

    async def has_a_consumer():
        await node.follower.follow(monotonic() + 0.1)
        return await js.consumers_info(stream)

    await until(has_a_consumer)
    assert node.follower.problem is None
