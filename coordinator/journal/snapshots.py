"""Snapshots in the Object Store, which stand for the entries that the journal has dropped."""

import asyncio
import logging
import os
import re
import shutil
import sqlite3
import tempfile
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from itertools import count
from pathlib import Path

from nats.js import api
from nats.js.errors import APIError, NotFoundError
from nats.js.object_store import ObjectStore

from ...shared.database import connect_reader, prepare, reading
from ...shared.jetstream.broker import PATIENCE_S, Broker
from ...shared.jetstream.erasing import erase_last_on
from ...shared.partitions import Partition
from ...shared.privacy import keep_private
from ...shared.process import Process
from ..storage.marks import UNJOURNALLED, Mark, has_applied, read_mark
from ..storage.metadata import read_metadata
from ..storage.schema import SCHEMA
from ..storage.store import SagaStore
from .stream import Journal

_BYTES_A_SECOND_MIN = 500_000
_CHUNK_BYTES_MAX = 128 * 1024
_DISK_STEP_BYTES = 8 * 1024 * 1024
_SIZE_REQUIRED = 10113

log = logging.getLogger("sagalab.snapshots")


async def ensure_snapshots(broker: Broker, partition: Partition) -> ObjectStore:
    bucket = broker.names.snapshots(*partition)
    config = api.ObjectStoreConfig(bucket, replicas=broker.settings.replicas)

    async def create() -> None:
        try:
            await broker.js.create_object_store(bucket, config)
        except APIError as error:
            if error.err_code != _SIZE_REQUIRED:
                raise
            # A limit is set only if it is required, as a snapshot can exceed the log's limit.
            sized = config.evolve(max_bytes=broker.settings.stream_bytes_max)
            await broker.js.create_object_store(bucket, sized)

    await broker.ensure_stream(f"OBJ_{bucket}", create)
    return await broker.js.object_store(bucket)


def _mark_of(stored: api.ObjectInfo) -> Mark:
    """A snapshot from before the journal does not say in its name how far it goes."""
    found = re.fullmatch(r"entry-(\d+)-(\w+)", stored.name)
    return Mark(found[2], int(found[1])) if found else Mark(UNJOURNALLED)


class Snapshots:
    def __init__(self, process: Process, store: SagaStore, journal: Journal) -> None:
        # Whether the last snapshot that was tried lacks something that this store has decided.
        self.is_store_ahead = False
        self._broker = process.broker
        self._store = store
        self._journal = journal
        self._bucket = process.broker.names.snapshots(*store.partition)
        self._tried: object = None
        # A fixed name for each node, so that what a killed node left is removed at its next start.
        self._scratch = store.path.with_name(f"{store.path.stem}.{process.name}.scratch")
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def publish(self) -> Mark:
        """Store a copy of the store, which goes on being written meanwhile."""
        objects = await ensure_snapshots(self._broker, self._store.partition)
        await self._drop_leftovers()
        chunk_bytes = min(_CHUNK_BYTES_MAX, self._broker.client.max_payload // 2)
        meta = api.ObjectMeta(options=api.ObjectMetaOptions(max_chunk_size=chunk_bytes))
        async with self._scratch_file() as copy:
            await asyncio.to_thread(self._copy_to, copy)
            with reading(copy) as db:
                mark = read_mark(db)
            with copy.open("rb") as file:
                await objects.put(f"entry-{mark.sequence}-{mark.term}", file, meta)
        return mark

    async def stored(self) -> dict[Mark, api.ObjectInfo]:
        """Those of which the Object Store has every chunk, oldest first."""
        listed = sorted(await self._list(), key=lambda one: one.mtime or "")
        chunks = await self._chunks() if listed else {}
        return {_mark_of(one): one for one in listed if chunks.get(one.nuid) == one.chunks}

    async def drop_superseded(self, latest: Mark, *, erase: bool = False) -> None:
        """A snapshot that this store has not come from may be the last copy of what it holds."""
        given_up = {mark.term for mark in self._store.metadata.abandoned}
        for stored in await self._list():
            mark = _mark_of(stored)
            is_superseded = mark.term in given_up or self._store.has_applied(mark)
            if is_superseded and not mark.covers(latest):
                # The Object Store's own `delete` leaves a tombstone, which each listing reads.
                await self._purge("M", urlsafe_b64encode(stored.name.encode()).decode())
                if erase:
                    chunks = f"$O.{self._bucket}.C.{stored.nuid}"
                    await erase_last_on(self._broker, f"OBJ_{self._bucket}", chunks)
                await self._purge("C", stored.nuid)

    async def load(self) -> bool:
        """Replace the store's content in one step, unless that would lose what it has decided."""
        stored, extent = await self.stored(), await self._journal.extent()
        continued = [mark for mark in stored if await self._journal.continues(mark, extent)]
        if not stored:
            return False
        # If the journal continues none, the newest still gives an operator the most to rebase on.
        best = max(continued, key=lambda mark: mark.sequence) if continued else [*stored][-1]
        attempt = stored[best].nuid, self._store.mark
        if attempt == self._tried:
            return False
        async with self._scratch_file() as copy:
            await self._download(stored[best], copy)
            await asyncio.to_thread(prepare, copy, SCHEMA, create=True)
            is_loaded = await self._replace_with(copy, is_continued=bool(continued))
        self._tried = stored[best].nuid, self._store.mark
        return is_loaded

    async def _replace_with(self, copy: Path, *, is_continued: bool) -> bool:
        store = self._store
        mark, decided = store.mark, store.decided
        with reading(copy) as theirs:
            their_mark, is_kept = read_mark(theirs), has_applied(theirs, decided)
            is_given_up = any(one.covers(decided) for one in read_metadata(theirs).abandoned)
        if store.has_applied(their_mark) and not (is_continued and is_kept and their_mark != mark):
            return False
        self.is_store_ahead = not (is_kept or is_given_up)
        if self.is_store_ahead:
            return False
        if not is_kept:
            names = (store.path.with_suffix(f".before-rebase-{n}") for n in count(1))
            kept = next(path for path in names if not path.exists())
            await asyncio.to_thread(self._copy_to, copy.with_name("kept"))
            keep_private(copy.with_name("kept"))
            copy.with_name("kept").replace(kept)
            log.warning("%s is replaced; its old content is kept as %s", store.path, kept)

        def restore(db: sqlite3.Connection) -> None:
            with closing(sqlite3.connect(copy, isolation_level=None)) as snapshot:
                (own,) = db.execute("SELECT store_id, place FROM control")
                snapshot.execute("UPDATE control SET store_id = ?, place = ?", own)
                if read_mark(db) == mark:  # Otherwise a node that shares the file has been quicker.
                    snapshot.backup(db)

        log.info("%s: loading the snapshot of entry %d", store.partition, their_mark.sequence)
        await store.database.run(restore)
        return True

    async def _download(self, stored: api.ObjectInfo, target: Path) -> None:
        objects = await ensure_snapshots(self._broker, self._store.partition)
        # nats-py would wait for ever for the rest of a snapshot that is deleted meanwhile.
        async with asyncio.timeout(PATIENCE_S + (stored.size or 0) / _BYTES_A_SECOND_MIN):
            with target.open("wb") as file:
                await objects.get(stored.name, writeinto=file)

    async def _list(self) -> list[api.ObjectInfo]:
        return [stored for stored in (await self._entries()).values() if not stored.deleted]

    async def _entries(self) -> dict[str, api.ObjectInfo]:
        """The objects and the tombstones, by the last token of their subjects."""
        objects = await ensure_snapshots(self._broker, self._store.partition)
        entries = {}
        for token in await self._subjects("M"):
            with suppress(NotFoundError):  # It has been purged meanwhile.
                name = urlsafe_b64decode(token).decode()
                entries[token] = await objects.get_info(name, show_deleted=True)
        return entries

    async def _drop_leftovers(self) -> None:
        """Drop tombstones, and the chunks of an upload amid which a node was killed."""
        chunks, entries = await self._chunks(), await self._entries()
        in_use = {one.nuid for one in entries.values() if not one.deleted}
        for upload in sorted(chunks.keys() - in_use):
            await self._purge("C", upload)
        for token, entry in entries.items():
            if entry.deleted:
                await self._purge("M", token)

    async def _purge(self, kind: str, token: str) -> None:
        subject = f"$O.{self._bucket}.{kind}.{token}"
        await self._broker.js.purge_stream(f"OBJ_{self._bucket}", subject=subject)

    async def _chunks(self) -> dict[str, int]:
        return await self._subjects("C")

    async def _subjects(self, kind: str) -> dict[str, int]:
        """The number of messages on each of the bucket's subjects for chunks or for metadata."""
        prefix = f"$O.{self._bucket}.{kind}."
        info = await self._broker.js.stream_info(f"OBJ_{self._bucket}", f"{prefix}>")
        return {name.removeprefix(prefix): n for name, n in (info.state.subjects or {}).items()}

    @asynccontextmanager
    async def _scratch_file(self) -> AsyncIterator[Path]:
        self._scratch.mkdir(exist_ok=True)
        own = tempfile.mkdtemp(dir=self._scratch)
        try:
            yield Path(own, "snapshot")
        finally:
            await asyncio.to_thread(_remove, Path(own))
            with suppress(OSError):
                self._scratch.rmdir()

    def _copy_to(self, path: Path) -> None:
        """The disk takes it a little at a time, or the store's own commits would wait behind it."""
        with closing(connect_reader(self._store.path)) as reader, path.open("wb") as file:
            synced_bytes = 0

            def sync_now_and_then() -> None:
                nonlocal synced_bytes
                if (size := os.fstat(file.fileno()).st_size) > synced_bytes + _DISK_STEP_BYTES:
                    os.fsync(file.fileno())
                    synced_bytes = size

            reader.set_progress_handler(sync_now_and_then, 500)
            reader.execute("VACUUM INTO ?", (str(path),))


def _remove(directory: Path) -> None:
    """A little at a time too, since freeing a large file at once holds up every sync."""
    with suppress(OSError):
        for path in directory.iterdir():
            for size in reversed(range(0, path.stat().st_size, 4 * _DISK_STEP_BYTES)):
                with path.open("r+b") as file:
                    file.truncate(size)
                    os.fsync(file.fileno())
    shutil.rmtree(directory, ignore_errors=True)
