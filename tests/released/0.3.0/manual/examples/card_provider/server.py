"""A card provider behind HTTP, with books of its own. The card chooses how it misbehaves.

good                charges, and says so
charges-then-500    charges, then answers 500
charges-then-hangs  charges, then does not answer in time
busy                answers 429 twice, then charges
webhook             answers "pending", and later calls the webhook, twice
3ds                 answers "pending" until its holder approves it, and then calls the webhook
any other           declines

An authorisation, which is later captured or voided, goes the same way as a charge.

`approve` stands for the holder's 3-D Secure page, and takes a request's `key` or `reference`.
`abandon` makes sure that a key will move no money, unless it has already.
"""

import asyncio
import json
import sqlite3
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from sagalab.shared import wall_time

from .web import TIMEOUT_S, Answer, Endpoint, Json, post, serving

CARDS = ("good", "charges-then-500", "charges-then-hangs", "busy", "webhook", "3ds")
WEBHOOK_AFTER_S = 0.5
# A webhook can be lost, so in the end a look-up tells the outcome too.
PENDING_S = 20.0

_FILE = "provider.db"
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS entries (
        key TEXT PRIMARY KEY, reference TEXT, kind TEXT, amount_cents INTEGER, pending_until REAL
    );
    CREATE TABLE IF NOT EXISTS challenges (
        key TEXT PRIMARY KEY, reference TEXT, kind TEXT, request TEXT
    );
    CREATE TABLE IF NOT EXISTS abandoned (key TEXT PRIMARY KEY);
"""
_ADD_TIMES = "BEGIN; ALTER TABLE entries ADD COLUMN time REAL; PRAGMA user_version = 1; COMMIT;"


class Provider:
    def __init__(self, db: sqlite3.Connection, rate: int | None) -> None:
        self._db = db
        self._rate = rate
        self._taken_at: deque[float] = deque(maxlen=rate or 0)
        self._requests: Counter[str] = Counter()
        self._webhooks: set[asyncio.Task[None]] = set()

    def limited(self, endpoint: Endpoint) -> Endpoint:
        """Answers 429 if `rate` requests have been taken in the last second."""

        async def take(request: Json) -> Answer:
            if len(self._taken_at) == self._rate and wall_time() - self._taken_at[0] < 1:
                return 429, {"retry_after": 1}
            self._taken_at.append(wall_time())
            return await endpoint(request)

        return take

    async def use_card(self, kind: str, request: Json) -> Answer:
        key, card = request["key"], request["card"]
        if card not in CARDS:
            return 402, {"status": "declined", "reason": "the card was declined"}
        if card == "busy":
            self._requests[key] += 1
            if self._requests[key] <= 2:
                return 429, {}
        if self._has("abandoned", key):
            return await self.lookup(request)
        if card == "3ds":
            challenge = key, request["reference"], kind, json.dumps(request)
            self._db.execute("INSERT OR IGNORE INTO challenges VALUES (?, ?, ?, ?)", challenge)
            return await self.lookup(request)
        is_new = self._enter(kind, request, PENDING_S if card == "webhook" else 0)
        match card if is_new else None:
            case "charges-then-500":
                return 500, {}
            case "charges-then-hangs":
                await asyncio.sleep(2 * TIMEOUT_S)
            case "webhook":
                self._notify_soon(request)
        return await self.lookup(request)

    async def approve(self, approval: Json) -> Answer:
        query = "SELECT kind, request FROM challenges WHERE key = ? OR reference = ?"
        found = self._db.execute(query, (approval.get("key"), approval.get("reference"))).fetchone()
        if not found:
            return 404, {"status": "unknown"}
        request = json.loads(found[1])
        if not self._has("abandoned", request["key"]) and self._enter(found[0], request, 0):
            self._notify_soon(request)
        return await self.lookup(request)

    async def abandon(self, request: Json) -> Answer:
        if not self._find(request["key"]):
            self._db.execute("INSERT OR IGNORE INTO abandoned VALUES (?)", (request["key"],))
        return await self.lookup(request)

    async def follow_up(self, kind: str, request: Json) -> Answer:
        self._enter(kind, request, 0)
        return await self.lookup(request)

    async def lookup(self, request: Json) -> Answer:
        if self._has("abandoned", request["key"]):
            return 402, {"status": "declined", "reason": "the payment was abandoned"}
        if not (entry := self._find(request["key"])):
            is_challenged = self._has("challenges", request["key"])
            return (202, {"status": "pending"}) if is_challenged else (404, {"status": "unknown"})
        if wall_time() < entry[1]:
            return 202, {"status": "pending"}
        return 200, {"status": "succeeded", "id": entry[0]}

    def _has(self, table: str, key: str) -> bool:
        return bool(self._db.execute(f"SELECT 1 FROM {table} WHERE key = ?", (key,)).fetchone())

    def _notify_soon(self, request: Json) -> None:
        task = asyncio.create_task(self._notify(request["webhook"], request["key"]))
        self._webhooks.add(task)
        task.add_done_callback(self._webhooks.discard)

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
async def run_provider(directory: Path, *, rate: int | None = None) -> AsyncIterator[str]:
    """Yields its URL. `rate` is how many requests it takes in a second."""
    with closing(sqlite3.connect(directory / _FILE, isolation_level=None)) as db:
        db.executescript(_SCHEMA)
        if db.execute("PRAGMA user_version").fetchone() == (0,):
            db.executescript(_ADD_TIMES)
        provider = Provider(db, rate)
        endpoints: dict[str, Endpoint] = {
            **{kind: partial(provider.use_card, kind) for kind in ("charge", "authorise")},
            **{kind: partial(provider.follow_up, kind) for kind in ("refund", "capture", "void")},
            "lookup": provider.lookup,
            "abandon": provider.abandon,
        }
        limited = {name: provider.limited(endpoint) for name, endpoint in endpoints.items()}
        async with serving(**limited, approve=provider.approve) as url:
            yield url


def read_entries(directory: Path) -> list[Json]:
    """The provider's books. A capture has no amount of its own, and an old file has no times."""
    with closing(sqlite3.connect(directory / _FILE)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute("SELECT * FROM entries")]
