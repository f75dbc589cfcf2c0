"""Snapshots in the Object Store: how a change that is not in the log reaches other nodes."""

import asyncio
import logging
import secrets
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from nats.js import api
from nats.js.object_store import ObjectStore

from ..shared.broker import OUTAGE, PATIENCE_S, Broker
from ..shared.database import connect_reader, prepare, reading
from ..shared.spans import now_us
from .schema import SCHEMA, Checkpoint, Generation, change_details, read_details
from .store import Store

_BYTES_A_SECOND_MIN = 500_000

log = logging.getLogger("sagalab.generations")


def record_action(db: sqlite3.Connection, kind: str, at: Checkpoint, who: str, reason: str) -> None:
    db.execute(
        "INSERT INTO actions (kind, position, time_us, who, reason, done_us)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        (kind, *at, who, reason, now_us()),
    )


def begin_generation(db: sqlite3.Connection, **changes: object) -> None:
    current = read_details(db).generation
    following = {"number": current.number + 1, "id": secrets.token_hex(8), **changes}
    change_details(db, generation=current.model_copy(update=following), stall=None)


async def ensure_snapshots(broker: Broker, saga_type: str) -> ObjectStore:
    bucket = broker.names.snapshots(saga_type)
    config = api.ObjectStoreConfig(bucket, replicas=broker.settings.replicas)
    await broker.ensure_stream(
        f"OBJ_{bucket}", lambda: broker.js.create_object_store(bucket, config)
    )
    return await broker.js.object_store(bucket)


class Snapshots:
    def __init__(self, broker: Broker, saga_type: str, store: Store) -> None:
        self._broker = broker
        self._saga_type = saga_type
        self._store = store

    async def publish(self, generation: Generation) -> None:
        objects = await ensure_snapshots(self._broker, self._saga_type)
        with tempfile.TemporaryDirectory(dir=self._store.path.parent) as scratch:
            copy = Path(scratch, "snapshot")
            await asyncio.to_thread(self._copy_to, copy)
            with copy.open("rb") as file:
                await objects.put(_name(generation), file)

    async def drop_all_but(self, generation: Generation) -> None:
        with suppress(*OUTAGE):  # The next generation tries again.
            objects = await ensure_snapshots(self._broker, self._saga_type)
            for stored in await objects.list(ignore_deletes=True):
                if stored.name != _name(generation):
                    await objects.delete(stored.name)

    async def load(self, generation: Generation) -> None:
        """Replace the store's content in one step. Generation 0 starts from an empty store."""
        with tempfile.TemporaryDirectory(dir=self._store.path.parent) as scratch:
            copy = Path(scratch, "snapshot")
            if generation.number:
                objects = await ensure_snapshots(self._broker, self._saga_type)
                size = (await objects.get_info(_name(generation))).size or 0
                # nats-py would wait for ever for the rest of a snapshot that is deleted meanwhile.
                async with asyncio.timeout(PATIENCE_S + size / _BYTES_A_SECOND_MIN):
                    with copy.open("wb") as file:
                        await objects.get(_name(generation), writeinto=file)
            await asyncio.to_thread(prepare, copy, SCHEMA, create=True)

            if self._has_records_lost_to(copy):
                kept = self._store.path.with_suffix(f".before-rebase-{generation.number}")
                kept.unlink(missing_ok=True)
                await asyncio.to_thread(self._copy_to, kept)
                log.error("this store had records that the rebase has lost; it is kept as %s", kept)

            def restore(db: sqlite3.Connection) -> None:
                with closing(sqlite3.connect(copy, isolation_level=None)) as snapshot:
                    snapshot.execute(
                        "UPDATE control SET store_id = ?, claim = ''", (self._store.id,)
                    )
                    change_details(snapshot, generation=generation, has_followed=True)
                    snapshot.backup(db)

            await self._store.database.run(restore)

    def _has_records_lost_to(self, snapshot: Path) -> bool:
        """Whether a node that had handled less than this one was rebased."""
        checkpoint = self._store.checkpoint
        with reading(snapshot) as db:
            query = "SELECT kind FROM actions ORDER BY id DESC LIMIT 1"
            if db.execute(query).fetchall() != [("rebase",)] or not checkpoint.time_us:
                return False
            query = "SELECT 1 FROM history WHERE position = ? AND time_us = ?"
            is_pruned = checkpoint.time_us <= read_details(db).pruned_us
            return not (is_pruned or db.execute(query, checkpoint).fetchall())

    def _copy_to(self, path: Path) -> None:
        with closing(connect_reader(self._store.path)) as reader:
            reader.execute("VACUUM INTO ?", (str(path),))


def _name(generation: Generation) -> str:
    return f"{generation.number}-{generation.id}"
