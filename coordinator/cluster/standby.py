"""Waits for a partition's lease and, with a store of its own, follows the log meanwhile."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from functools import partial

from ...shared.alarm import Alarm
from ...shared.database import explain_sqlite
from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, broker_says
from ...shared.jetstream.pull import RENEW_S
from ...shared.process import Process
from ..core.records import Checkpoint
from ..core.saga import Saga, StateMismatch
from ..processing.handler_thread import HandlerThread
from ..processing.log_processor import LogProcessor
from ..processing.log_reader import LogDamaged
from ..processing.pipeline import Pipeline
from ..storage.lost_records import LostRecords, everything_in
from ..storage.metadata import Generation, change_metadata
from ..storage.store import ClaimLost, SagaStore
from ..storage.versions import check_against_holder
from .layout import Layout
from .lease import LeaseRecord
from .peers import CATCHING_UP, NOT_FOLLOWING, Peers
from .snapshots import Snapshots

READS_PER_PERIOD = 8
COMPARE_S = 30.0
_PROMPT_LOOK_S = 0.1

log = logging.getLogger("sagalab.standby")


class Standby:
    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        store: SagaStore,
        layout: Layout,
        handler_thread: HandlerThread,
        peers: Peers,
    ) -> None:
        lease = layout.leases[store.partition.number]
        self.is_following = False
        # Why this node could not take over now, if it could not.
        self.obstacle: str | None = "starting"
        # What this store has handled and neither the log nor the holder's snapshot has.
        self.lost_records: LostRecords | None = None
        self._compared: tuple[object, float] = (None, 0.0)
        self._settings = process.settings
        self._broker = process.broker
        self._saga = saga
        self._definition = saga.definition
        self._store = store
        self._lease = lease
        self._layout = layout
        self._peers = peers
        self._name = str(store.partition)
        self._alarm = Alarm()
        pipeline = Pipeline(process, saga, store, lease.clock)
        self._processor = LogProcessor(pipeline, handler_thread, self._alarm.ring)
        self._snapshots = Snapshots(process, store)

    @property
    def stall(self) -> str | None:
        if self.lost_records:
            return "its store has records that the log has lost"
        return self._processor.stall.error if self._processor.stall else None

    async def win(self, may_take: Callable[[], bool]) -> None:
        """Returns once this node has the lease, and its store is ready to be driven from."""
        settings = self._settings
        try:
            while True:
                poll_s = settings.poll_interval * self._layout.idle_factor
                look_s = min(poll_s, settings.lease / READS_PER_PERIOD, RENEW_S)
                is_awaited = self._layout.is_changing or self._peers.is_offered(self._name)
                next_look_at = monotonic() + (min(look_s, _PROMPT_LOOK_S) if is_awaited else look_s)
                try:
                    record = await self._lease.look()
                    may_be_behind = record.store is None and await self._may_be_behind()
                    vacant = self._lease.is_vacant(
                        may_be_behind=may_be_behind, node_id=self._peers.id
                    )
                    self._processor.pipeline.due_times.late_sendings = record.late_sendings
                    self._processor.parking.follow(record.parked_on)
                    self.obstacle = await self._prepare(record, next_look_at, vacant)
                    if vacant and not self.obstacle and may_take() and await self._lease.take():
                        return
                except ClaimLost:  # Another follower shares this store.
                    await self._processor.restart()
                except OUTAGE as error:
                    self.obstacle = broker_says(error)
                except (sqlite3.Error, OSError, SagalabError) as error:
                    self.obstacle = (
                        f"cannot bring {self._store.path} up to date: {explain_sqlite(error)}"
                    )
                await asyncio.sleep(next_look_at - monotonic())
        finally:
            await self._processor.close()

    async def _may_be_behind(self) -> bool:
        """True of a follower's store, and of an empty one where the log has lost its start."""
        if self._store.metadata.has_followed:
            return True
        is_empty = self._store.checkpoint.position == 0
        return is_empty and (await self._processor.reader.extent()).first_seq > 1

    async def _prepare(self, record: LeaseRecord, until: float, is_vacant: bool) -> str | None:
        """Bring the store up to date. Returns why this node could not take over, if anything."""
        if not record.has_generation:
            return await self._prepare_without_holder()
        theirs, ours = record.generation, self._store.metadata.generation
        version = self._definition.version
        if theirs.version > version:
            return (
                f"the holder runs saga version {theirs.version}, and this code is version {version}"
            )
        self.is_following = record.store != self._store.id
        if not self.is_following and ours.number >= theirs.number:
            self.lost_records = None
            return None
        if self.is_following and theirs.takes_live and not theirs.is_frozen:
            return "this saga type takes live events, so only the holder's store can be used"

        if self.is_following and theirs != ours:
            try:
                check_against_holder(self._saga, theirs)
            except StateMismatch as error:
                return str(error)
        if ours.name != theirs.name:
            await self._load(theirs)
        else:
            await self._compare_with_log(theirs)
            if ours != theirs or not self._store.metadata.has_followed:
                follow = partial(change_metadata, generation=theirs, has_followed=True)
                await self._store.write(follow)
                self._processor.pipeline.reload()
        if self.lost_records:
            # It cannot follow. It may take a vacant lease, so that an operator can rebase on it.
            return None
        await self._store.expire_spans()
        is_caught_up = self._store.checkpoint.position >= record.acked_through.position
        # A record must be handled by the version that first handled it. So with other code, this
        # node follows nothing, and takes over only if no handled record is left for it to repeat.
        # That is so once the holder has released the lease and this store is as far as its own.
        is_other_code = theirs.version not in (0, version) and self.is_following
        if is_other_code and (record.holder or not is_caught_up):
            return f"waiting for a snapshot from version {theirs.version}"
        if theirs.is_frozen:
            return None  # A frozen partition handles no records, so there is nothing to follow.
        is_optional = self._layout.is_partitioned and self.is_following and not is_vacant
        if is_optional and not self._peers.should_follow(self._name, record.store):
            await self._processor.reader.close()
            return None if is_caught_up else NOT_FOLLOWING
        # A follower tries a parked saga again once the lease no longer lists its record. The list
        # is of the moment of `acked_through`, so it is out of date for a store that is past that.
        if self.is_following and self._store.checkpoint.position <= record.acked_through.position:
            for saga in self._processor.parking.due():
                await self._processor.parking.try_again(saga)
        return None if is_caught_up else await self._follow(record.acked_through, until)

    async def _prepare_without_holder(self) -> str | None:
        """The lease is new or was lost, so only the Object Store can tell of a later generation."""
        self.is_following = False
        metadata, newest = self._store.metadata, await self._snapshots.newest()
        if newest and newest.name not in (metadata.generation.name, *metadata.ancestors):
            await self._load(newest)
        stored, version = self._store.metadata.generation.version, self._definition.version
        if stored > version:
            return f"the store is of saga version {stored}, and this code is version {version}"
        return None

    async def _load(self, generation: Generation) -> None:
        if self._is_time_to_compare(generation) or not self.lost_records:
            log.info("%s: loading generation %d", self._name, generation.number)
            # Another node may share the store, and have moved its checkpoint.
            await self._processor.restart()
            self.lost_records = None  # If the comparison fails, the next look must make it again.
            self.lost_records = await self._snapshots.load(
                generation, self._processor.reader, self._layout.counts_kept_by_givers
            )
            await self._processor.restart()

    async def _compare_with_log(self, generation: Generation) -> None:
        """A follower that is past the holder's position reads nothing, so it has to look."""
        if self._is_time_to_compare(generation):
            try:
                await self._processor.reader.verify()
                self.lost_records = None
            except LogDamaged:
                self.lost_records = await asyncio.to_thread(everything_in, self._store.path)
            except OUTAGE:
                self._compared = None, 0.0
                raise

    def _is_time_to_compare(self, generation: Generation) -> bool:
        """At once with another holder or generation, and otherwise from time to time."""
        against = self._lease.record.store, generation.name, self._broker.reconnects
        now = monotonic()
        if against == self._compared[0] and now < self._compared[1] + COMPARE_S:
            return False
        self._compared = against, now
        return True

    async def _follow(self, limit: Checkpoint, until: float) -> str | None:
        reader, began_at = self._processor.reader, monotonic()
        if reader.checkpoint != self._store.checkpoint:  # Another node has followed in this store.
            await self._processor.restart()
        while reader.checkpoint.position < limit.position and monotonic() < until:
            if await self._processor.step(limit):
                continue
            if (stall := self._processor.stall) and stall.kind == "store":
                return stall.error
            if stall or reader.caught_up_at > began_at or reader.is_past(limit):
                # It can get no further. That is no obstacle to taking over: as the holder, it shows
                # the stall and takes the operator's commands that mend it.
                return None
            await self._alarm.wait(until - monotonic())
        return CATCHING_UP if reader.checkpoint.position < limit.position else None
