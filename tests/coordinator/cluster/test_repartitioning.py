"""The steps of a change in partitions, on real stores and without a broker, as stores are lost."""

import asyncio
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing, nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from harness import until
from library import Loan, LoanRequested
from pydantic_core import from_json, to_json
from stores import to, write_store
from tables import rows

from sagalab.coordinator.cluster import repartitioning
from sagalab.coordinator.cluster.layout import Layout
from sagalab.coordinator.cluster.lease import LeaseRecord
from sagalab.coordinator.core.records import Checkpoint
from sagalab.coordinator.storage import changes, history, queries
from sagalab.coordinator.storage.metadata import change_metadata, read_metadata
from sagalab.coordinator.storage.schema import SCHEMA, store_path
from sagalab.coordinator.storage.versions import adoption
from sagalab.lab.directory import LabDirectory
from sagalab.lab.reading.store_files import ask_store_files
from sagalab.shared import SagalabError
from sagalab.shared.database import prepare, reading
from sagalab.shared.partitions import Partition, partition_of
from sagalab.shared.wire.subjects import Names

SAGAS = {f"l-{n}" for n in range(40)}


def share(number, count):
    return {saga for saga in SAGAS if partition_of(saga, count) == number}


class Holder:
    """Stands for a partition's holder, store and pipeline. Its log is empty."""

    is_replaying, stall, saga, refuse_in_replay = False, None, Loan, Mock()

    def __init__(self, directory, layout, number):
        self.partition, self.layout = Partition("loan", number), layout
        self.path = store_path(directory, *self.partition)
        self.store = self.processor = self.pipeline = self
        extent = AsyncMock(return_value=SimpleNamespace(last_seq=0))
        self.reader = Mock(
            checkpoint=Checkpoint(), extent=extent, execute=lambda query: rows(self.path, query)
        )
        self.process = SimpleNamespace(
            settings=SimpleNamespace(poll_interval=0.05), broker=SimpleNamespace(names=Names("n"))
        )
        prepare(self.path, SCHEMA, create=True)
        if not self.setup.version:
            self.change_setup(counts=layout.counts[:1] if number else [1])
        self.write(lambda db: changes.apply(db, adoption(db, Loan, "test")))
        layout.stores[number] = self
        self.publish()
        self.change = repartitioning.Repartitioner(self)

    @property
    def metadata(self):
        with reading(self.path) as db:
            return read_metadata(db)

    @property
    def setup(self):
        return self.metadata.setup

    @property
    def sagas(self):
        return {saga for (saga,) in rows(self.path, "SELECT id FROM sagas")}

    def write(self, change):
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            change(db)

    def publish(self):
        record = LeaseRecord(setup=self.setup)
        self.layout.leases[self.partition.number] = SimpleNamespace(record=record)
        self.layout.refresh()

    def between_passes(self, even_if_frozen=False):
        return nullcontext()

    def has_applied(self, mark):
        return True

    def change_setup(self, **fields):
        self.write(lambda db: changes.apply(db, [changes.setup(**fields)]))

    async def adoption(self):
        with reading(self.path) as db:
            return adoption(db, Loan, "test")

    async def commit(self, made):
        self.write(lambda db: changes.apply(db, from_json(to_json(made))))
        self.publish()

    async def rebase(self):
        await until(lambda: self.change.stall)
        await self.commit(self.change.accept_loss())
        await until(lambda: not self.change.stall)


class Node:
    def __init__(self, directory):
        self.directory = directory
        write_store(directory, Loan, [to(saga, LoanRequested()) for saga in sorted(SAGAS)])
        self.start()

    def start(self):
        self.layout, self.holders = Layout({}), []
        self.open()

    def open(self):
        while len(self.holders) in self.layout.numbers:
            self.holders.append(Holder(self.directory, self.layout, len(self.holders)))

    def lose(self, number):
        """The store goes, with its lease and its journal, and the node starts again."""
        for file in self.directory.glob(f"{self.holders[number].path.name}*"):
            file.unlink()
        self.start()

    async def announce(self, count):
        await self.holders[0].commit([changes.setup(next_count=count)])
        self.open()

    async def change(self, count):
        await self.announce(count)
        await self.settle()

    async def settle(self):
        async with self.running():
            await until(lambda: self.layout.is_settled)

    @asynccontextmanager
    async def running(self, *numbers):
        async with asyncio.TaskGroup() as group:
            chosen = [self.holders[number] for number in numbers] or self.holders
            tasks = [group.create_task(holder.change.run()) for holder in chosen]
            await asyncio.sleep(0)
            yield
            for task in tasks:
                task.cancel()

    def stored(self):
        return [holder.sagas for holder in self.holders]


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(repartitioning, "ask", AsyncMock(return_value=True))
    monkeypatch.setattr(repartitioning, "LOOK_S", 0.01)
    return Node(tmp_path)


def begin_with_two(node):
    """As if the setting had given the type two partitions from the start."""
    for holder in node.holders:
        holder.change_setup(counts=[2])
    node.start()


async def test_a_new_partition_handles_nothing_before_it_has_its_sagas(node):
    await node.announce(2)
    assert [holder.change.holds_records for holder in node.holders] == [False, True]
    await node.settle()
    assert [holder.change.holds_records for holder in node.holders] == [False, False]
    assert node.stored() == [share(0, 2), share(1, 2)]


async def test_a_lost_partition_holds_up_no_deadline_of_another(node):
    await node.change(2)
    node.lose(1)
    node.holders[0].publish()
    async with node.running():
        await until(lambda: node.holders[1].change.stall)
        await until(lambda: not node.holders[0].change.holds_deadlines)


async def test_giving_up_a_lost_giver_loses_no_saga_of_another_giver(node):
    await node.change(2)
    await node.announce(3)
    node.lose(1)
    async with node.running():
        await node.holders[1].rebase()
        await until(lambda: node.layout.is_settled or node.holders[2].change.stall)
    assert node.stored() == [share(number, 3) & share(0, 2) for number in range(3)]


async def test_a_lost_taker_says_so_and_still_takes_what_is_given(node):
    await node.change(3)
    await node.announce(2)
    node.lose(1)
    async with node.running():
        await until(lambda: node.layout.is_settled or node.holders[1].change.stall)
        assert "lacks sagas" in node.holders[1].change.stall.error
        await node.holders[1].rebase()
        await until(lambda: node.layout.is_settled)
    assert node.stored() == [share(0, 2), share(1, 2) & share(2, 3), set()]


async def test_an_empty_store_does_not_pass_for_a_giver_that_has_yet_to_freeze(node):
    await node.change(2)
    begin_with_two(node)
    await node.change(3)
    node.lose(1)
    async with node.running():
        await until(lambda: node.layout.is_settled or node.holders[1].change.stall)
        assert node.holders[1].change.holds_records
        await node.holders[1].rebase()
        await until(lambda: node.layout.is_settled)
    assert node.stored() == [share(0, 3), set(), share(2, 3)]


async def test_a_lost_partition_0_does_not_forget_the_others(node):
    await node.change(3)
    node.lose(0)
    async with node.running():
        assert node.holders[0].change.holds_records
        await node.holders[0].rebase()
    node.open()
    assert (node.layout.counts, node.stored()) == ([1, 3], [set(), share(1, 3), share(2, 3)])


async def test_a_store_of_partition_1_that_is_still_being_made_is_no_problem(node):
    prepare(store_path(node.directory, "loan", 1), {}, create=True)
    async with node.running():
        assert (node.holders[0].change.problem, node.holders[0].change.stall) == (None, None)


async def test_rebasing_partition_0_deletes_only_sagas_that_the_others_have(node):
    first = node.holders[0].path
    backup = shutil.copy(first, node.directory / "backup")
    await node.change(2)
    node.lose(0)
    shutil.copy(backup, first)
    newer = next(saga for n in range(9) if partition_of(saga := f"new-{n}", 2))
    write_store(node.directory, Loan, [to(newer, LoanRequested())])
    node.start()
    async with node.running():
        with pytest.raises(SagalabError, match=f"would delete {newer}"):
            await node.holders[0].rebase()
        node.holders[0].write(lambda db: history.delete_sagas(db, [newer]))
        await node.holders[0].rebase()
    assert node.holders[0].sagas == share(0, 2)


async def test_a_giver_whose_log_is_lost_and_rebased_freezes_at_the_end_of_the_new_one(node):
    giver = node.holders[0]
    giver.reader.extent.return_value.last_seq = 5
    await node.announce(2)
    async with node.running():
        await until(lambda: giver.reader.extent.called)
        giver.stall = SimpleNamespace(position=None, error="the log ends at 0")
        await until(lambda: giver.change.problem)
        giver.stall, giver.reader.extent.return_value.last_seq = None, 0
        await until(lambda: node.layout.is_settled)


async def test_a_partition_that_cannot_take_sagas_still_fires_its_own_deadlines(node):
    await node.change(2)
    node.holders[1].change_setup(version=2)
    await node.announce(1)
    async with node.running():
        assert "version 2" in await until(lambda: node.holders[0].change.problem)
        assert not node.holders[0].change.holds_deadlines


async def test_a_taker_that_dies_amid_the_move_takes_only_the_rest(node, monkeypatch):
    monkeypatch.setattr(repartitioning, "_SAGAS_AN_ENTRY", 4)
    await node.announce(2)
    taker = node.holders[1]

    async def commit_until_it_has_sagas(made):
        await (asyncio.Future() if taker.sagas else Holder.commit(taker, made))

    taker.commit = commit_until_it_has_sagas
    async with node.running():
        assert len(await until(lambda: taker.sagas)) == 4
    node.start()
    assert node.holders[1].change.holds_deadlines
    await node.settle()
    assert node.stored() == [share(0, 2), share(1, 2)]
    assert rows(taker.path, "SELECT count(*) FROM history") == [(len(share(1, 2)),)]


async def test_a_directory_with_a_followers_copy_of_a_partition_gives_no_list(node):
    await node.change(2)
    directory = LabDirectory(node.directory)
    assert (await ask_store_files(directory, "loan", queries.sagas()))["total"] == len(SAGAS)
    node.holders[1].write(lambda db: change_metadata(db, driver="another"))
    with pytest.raises(SagalabError, match=r"loan\.1.*may be far behind.*--nats-url"):
        await ask_store_files(directory, "loan", queries.sagas())
    assert await ask_store_files(directory, "loan", queries.saga(id=min(share(0, 2))))


@pytest.mark.parametrize("is_new", [False, True])
async def test_a_store_that_was_just_deleted_or_is_being_made_is_passed_over(node, is_new):
    other = node.directory / "other"
    if is_new:
        prepare(other, {}, create=True)
    directory = Mock(is_up=True)
    directory.stores = lambda _, number: [] if number else [other, node.holders[0].path]
    assert (await ask_store_files(directory, "loan", queries.sagas()))["total"] == len(SAGAS)
    other.write_text("This store is damaged, and may be the holder's.")
    with pytest.raises(SagalabError, match="cannot read"):
        await ask_store_files(directory, "loan", queries.sagas())
