"""Snapshots in the Object Store: how a change that is not in the log reaches other nodes."""

import asyncio
import logging
import shutil
import sqlite3
import tempfile
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from nats.js import api
from nats.js.errors import APIError, NotFoundError
from nats.js.object_store import ObjectStore

from ...shared.database import connect_reader, prepare, reading
from ...shared.errors import SagalabError
from ...shared.jetstream.broker import OUTAGE, PATIENCE_S, Broker
from ...shared.partitions import Partition
from ...shared.privacy import keep_private
from ...shared.process import Process
from ..processing.log_reader import LogDamaged, LogReader
from ..storage.lost_records import LostRecords, lost_by_loading
from ..storage.metadata import Generation, change_metadata
from ..storage.schema import SCHEMA
from ..storage.store import SagaStore

_BYTES_A_SECOND_MIN = 500_000
_CHUNK_BYTES_MAX = 128 * 1024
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


class Snapshots:
    def __init__(self, process: Process, store: SagaStore) -> None:
        self._broker = process.broker
        self._store = store
        self._bucket = process.broker.names.snapshots(*store.partition)
        # A fixed name for each node, so that what a killed node left is removed at its next start.
        self._scratch = store.path.with_name(f"{store.path.stem}.{process.name}.scratch")
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def publish(self, generation: Generation) -> None:
        objects = await ensure_snapshots(self._broker, self._store.partition)
        await self._drop_leftovers()
        chunk_bytes = min(_CHUNK_BYTES_MAX, self._broker.client.max_payload // 2)
        meta = api.ObjectMeta(options=api.ObjectMetaOptions(max_chunk_size=chunk_bytes))
        with self._scratch_file() as copy:
            await asyncio.to_thread(self._copy_to, copy)
            with copy.open("rb") as file:
                await objects.put(generation.name, file, meta)

    async def is_stored(self, generation: Generation) -> bool:
        """Whether the Object Store has all of a generation's snapshot."""
        try:
            objects = await self._broker.js.object_store(self._bucket)
            stored = await objects.get_info(generation.name)
        except NotFoundError:
            return False
        return (await self._chunks()).get(stored.nuid) == stored.chunks

    async def newest(self) -> Generation | None:
        """For when the lease names no generation. Only the snapshot itself knows its version."""
        stored = await self._list()
        if not stored:
            return None
        number, _, generation_id = max(stored, key=lambda one: one.mtime or "").name.partition("-")
        return Generation(number=int(number), id=generation_id)

    async def drop_superseded(self) -> None:
        """A snapshot that this store has not come from may be the last copy of what it holds."""
        with suppress(*OUTAGE):  # The next generation tries again.
            for stored in await self._list():
                if stored.name in self._store.metadata.ancestors:
                    # The Object Store's own `delete` leaves a tombstone, which each listing reads.
                    await self._purge("M", urlsafe_b64encode(stored.name.encode()).decode())
                    await self._purge("C", stored.nuid)

    async def load(
        self, generation: Generation, reader: LogReader, kept_by_givers: list[int] | None
    ) -> LostRecords | None:
        """Replace the store's content in one step, or return what only this store knows.

        Generation 0 has no snapshot, and starts from an empty store.
        """
        with self._scratch_file() as copy:
            if generation.number:
                await self._download(generation, copy)
            await asyncio.to_thread(prepare, copy, SCHEMA, create=True)
            try:
                await reader.verify()
                log_first = (await reader.extent()).first_seq
            except LogDamaged:
                log_first = None
            compared = self._store.path, copy, log_first, self._store.partition.number
            if lost := await asyncio.to_thread(lost_by_loading, *compared, kept_by_givers):
                return lost
            if kept := self._path_to_keep(generation, copy):
                await asyncio.to_thread(self._copy_to, copy.with_name("kept"))
                keep_private(copy.with_name("kept"))
                copy.with_name("kept").replace(kept)
                log.warning("%s is replaced; its old content is kept as %s", self._store.path, kept)

            def restore(db: sqlite3.Connection) -> None:
                with closing(sqlite3.connect(copy, isolation_level=None)) as snapshot:
                    snapshot.execute(
                        "UPDATE control SET store_id = ?, claim = ''", (self._store.id,)
                    )
                    change_metadata(snapshot, has_followed=True)
                    if generation.version:
                        change_metadata(snapshot, generation=generation)
                    snapshot.backup(db)

            await self._store.database.run(restore)
        return None

    async def _download(self, generation: Generation, target: Path) -> None:
        objects = await ensure_snapshots(self._broker, self._store.partition)
        try:
            size = (await objects.get_info(generation.name)).size or 0
        except NotFoundError:
            raise SagalabError(
                f"the snapshot of generation {generation.number} is missing from {self._bucket}; "
                "a running holder puts it back"
            ) from None
        # nats-py would wait for ever for the rest of a snapshot that is deleted meanwhile.
        async with asyncio.timeout(PATIENCE_S + size / _BYTES_A_SECOND_MIN):
            with target.open("wb") as file:
                await objects.get(generation.name, writeinto=file)

    def _path_to_keep(self, generation: Generation, snapshot: Path) -> Path | None:
        """Where the old content goes, unless the snapshot is just a later state of this store."""
        db, last_rebase = (
            self._store.reader,
            "SELECT max(done_us) FROM actions WHERE kind = 'rebase'",
        )
        with reading(snapshot) as theirs:
            is_rebased = (
                theirs.execute(last_rebase).fetchall() != db.execute(last_rebase).fetchall()
            )
        is_later = generation.number > self._store.metadata.generation.number and not is_rebased
        if is_later or not db.execute("SELECT 1 FROM history LIMIT 1").fetchall():
            return None
        suffix = f".before-{'rebase' if is_rebased else 'generation'}-{generation.number}"
        suffixes = chain([suffix], (f"{suffix}-{n}" for n in count(2)))
        return next(p for p in map(self._store.path.with_suffix, suffixes) if not p.exists())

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

    @contextmanager
    def _scratch_file(self) -> Iterator[Path]:
        self._scratch.mkdir(exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as own:
                yield Path(own, "snapshot")
        finally:
            with suppress(OSError):
                self._scratch.rmdir()

    def _copy_to(self, path: Path) -> None:
        with closing(connect_reader(self._store.path)) as reader:
            reader.execute("VACUUM INTO ?", (str(path),))
