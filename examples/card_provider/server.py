"""A card provider behind HTTP, with books of its own. The card chooses how it misbehaves.

good                charges, and says so
charges-then-500    charges, then answers 500
charges-then-hangs  charges, then does not answer in time
busy                answers 429 twice, then charges
webhook             answers "pending", and later calls the webhook, twice
any other           declines

An authorisation, which is later captured or voided, goes the same way as a charge.
"""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from sagalab.shared import wall_time

from .web import TIMEOUT_S, Answer, Json, post, serving

CARDS = ("good", "charges-then-500", "charges-then-hangs", "busy", "webhook")
WEBHOOK_AFTER_S = 0.5
# A webhook can be lost, so in the end a look-up tells the outcome too.
PENDING_S = 20.0

_FILE = "provider.db"
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS entries (
        key TEXT PRIMARY KEY, reference TEXT, kind TEXT, amount_cents INTEGER, pending_until REAL
    );
"""
_ADD_TIMES = "BEGIN; ALTER TABLE entries ADD COLUMN time REAL; PRAGMA user_version = 1; COMMIT;"


class Provider:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._requests: Counter[str] = Counter()
        self._webhooks: set[asyncio.Task[None]] = set()

    async def use_card(self, kind: str, request: Json) -> Answer:
        key, card = request["key"], request["card"]
        if card not in CARDS:
            return 402, {"status": "declined", "reason": "the card was declined"}
        if card == "busy":
            self._requests[key] += 1
            if self._requests[key] <= 2:
                return 429, {}
        is_new = self._enter(kind, request, PENDING_S if card == "webhook" else 0)
        match card if is_new else None:
            case "charges-then-500":
                return 500, {}
            case "charges-then-hangs":
                await asyncio.sleep(2 * TIMEOUT_S)
            case "webhook":
                task = asyncio.create_task(self._notify(request["webhook"], key))
                self._webhooks.add(task)
                task.add_done_callback(self._webhooks.discard)
        return await self.lookup(request)

    async def follow_up(self, kind: str, request: Json) -> Answer:
        self._enter(kind, request, 0)
        return await self.lookup(request)

    async def lookup(self, request: Json) -> Answer:
        if not (entry := self._find(request["key"])):
            return 404, {"status": "unknown"}
        if wall_time() < entry[1]:
            return 202, {"status": "pending"}
        return 200, {"status": "succeeded", "id": entry[0]}

    async def _notify(self, url: str, key: str) -> None:
        await asyncio.sleep(WEBHOOK_AFTER_S)
        for _ in range(2):
            with suppress(OSError):
                await post(url, {"key": key, "id": self._find(key)[0]})

    def _enter(self, kind: str, request: Json, pending_s: float) -> bool:
        """Moves the money, once for each idempotency key."""
        entry = (request["key"], request["reference"], kind, request.get("amount_cents"))
        insert = "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?)"
        now = wall_time()
        return bool(self._db.execute(insert, (*entry, now + pending_s, now)).rowcount)

    def _find(self, key: str) -> tuple[str, float]:
        query = "SELECT kind || '_' || rowid, pending_until FROM entries WHERE key = ?"
        return tuple(self._db.execute(query, (key,)).fetchone() or ())


@asynccontextmanager
async def run_provider(directory: Path) -> AsyncIterator[str]:
    """Yields its URL."""
    with closing(sqlite3.connect(directory / _FILE, isolation_level=None)) as db:
        db.executescript(_SCHEMA)
        if db.execute("PRAGMA user_version").fetchone() == (0,):
            db.executescript(_ADD_TIMES)
        provider = Provider(db)
        async with serving(
            **{kind: partial(provider.use_card, kind) for kind in ("charge", "authorise")},
            **{kind: partial(provider.follow_up, kind) for kind in ("refund", "capture", "void")},
            lookup=provider.lookup,
        ) as url:
            yield url


def read_entries(directory: Path) -> list[Json]:
    """The provider's books. A capture has no amount of its own, and an old file has no times."""
    with closing(sqlite3.connect(directory / _FILE)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute("SELECT * FROM entries")]
