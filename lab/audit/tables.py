"""Keeps what the audit has read in temporary SQLite files, so that its memory does not grow."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ...coordinator.storage.queries.answers import Claim
from ...services import Effect
from ...services.runtime.books import Books
from ...shared.wire.messages import OperationId

SagaKey = tuple[str, str]
ByOperation = dict[str, list[Effect]]

# The shipped effects have plural names in results. Any other goes by its command.
LEDGER_NAMES = {
    "charge": "charges",
    "refund": "refunds",
    "reserve": "reservations",
    "release": "releases",
}


class _Scratch(sqlite3.Connection):
    """A private database that is never committed.

    SQLite makes its file only once the cache is full, and deletes it at once.
    """

    def __init__(self, schema: str) -> None:
        # The garbage collector may close it from any thread.
        super().__init__("", isolation_level=None, check_same_thread=False)
        self.executescript(f"PRAGMA cache_size = -512; {schema}; BEGIN")

    def __del__(self) -> None:
        self.close()


class Claims(Mapping[str, Claim]):
    """One reading of a saga type: each saga's claim, by its id."""

    def __init__(self) -> None:
        self._db = _Scratch("CREATE TABLE claims (id TEXT UNIQUE, claim BLOB)")

    def add(self, claims: Mapping[str, Claim]) -> None:
        rows = ((saga_id, pickle.dumps(claim)) for saga_id, claim in claims.items())
        self._db.executemany("INSERT INTO claims VALUES (?, ?)", rows)

    def __getitem__(self, saga_id: str) -> Claim:
        for (stored,) in self._db.execute("SELECT claim FROM claims WHERE id = ?", (saga_id,)):
            claim: Claim = pickle.loads(stored)
            return claim
        raise KeyError(saga_id)

    def __iter__(self) -> Iterator[str]:
        return (saga_id for (saga_id,) in self._db.execute("SELECT id FROM claims ORDER BY rowid"))

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM claims").fetchone()[0])


class SagaKeys:
    """A set of sagas that can be gone through many times."""

    def __init__(self, keys: Iterable[SagaKey]) -> None:
        self._db = _Scratch("CREATE TABLE keys (type TEXT, id TEXT, UNIQUE (type, id))")
        self._db.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", keys)

    def __iter__(self) -> Iterator[SagaKey]:
        return self._db.execute("SELECT type, id FROM keys")


class Exposure:
    """A sum of stakes, in which one that is added again counts only at its largest amount."""

    def __init__(self) -> None:
        # As text, because a ledger's amounts need not fit SQLite's integers.
        self._db = _Scratch("CREATE TABLE stakes (operation TEXT, cents TEXT, place INTEGER)")

    def add(self, stakes: Iterable[tuple[str, int, int]]) -> None:
        rows = ((operation, str(cents), place) for operation, cents, place in stakes if cents)
        self._db.executemany("INSERT INTO stakes VALUES (?, ?, ?)", rows)

    def cents(self) -> int:
        query = "SELECT group_concat(cents) FROM stakes GROUP BY operation, place"
        return sum(max(map(int, amounts.split(","))) for (amounts,) in self._db.execute(query))


class Ledgers:
    """The ledgers of all participants, indexed by saga and operation."""

    def __init__(self, by_participant: dict[str, Books]) -> None:
        self._db = _Scratch(
            """
            CREATE TABLE effects (
                participant TEXT, type TEXT, saga TEXT, kind TEXT, is_undo INTEGER, effect BLOB
            );
            CREATE INDEX effects_by_saga ON effects (type, saga);
            CREATE TABLE states (participant TEXT, operation TEXT, state TEXT);
            CREATE INDEX states_by_operation ON states (operation)
            """
        )
        # Each participant's books without their effects and operations.
        self._summaries: dict[str, Books] = {}
        # The rules ask about one saga several times in a row.
        self._latest: tuple[SagaKey, tuple[ByOperation, ByOperation]] | None = None
        for name, books in by_participant.items():
            self.add(name, books)

    def add(self, participant: str, books: Books) -> None:
        """Add a participant's books, or the next part of them."""
        effects = (
            (
                participant,
                *OperationId.parse(effect.operation_id)[:2],
                effect.kind,
                effect.kind in books["undoes"],
                pickle.dumps(tuple(effect)),
            )
            for effect in map(Effect._make, books["effects"] or ())
        )
        self._db.executemany("INSERT INTO effects VALUES (?, ?, ?, ?, ?, ?)", effects)
        states = ((participant, key, str(record[1])) for key, record in books["operations"].items())
        self._db.executemany("INSERT INTO states VALUES (?, ?, ?)", states)
        earlier = self._summaries[participant]["broken"] if participant in self._summaries else []
        self._summaries[participant] = books | {
            "effects": None if books["effects"] is None else [],
            "operations": {},
            "broken": [*earlier, *books["broken"]],
        }

    def forget(self, participant: str) -> None:
        """Take back the parts of books that did not arrive whole."""
        self._summaries.pop(participant, None)
        for table in ("effects", "states"):
            self._db.execute(f"DELETE FROM {table} WHERE participant = ?", (participant,))

    @property
    def audited(self) -> set[str]:
        return {name for name, books in self._summaries.items() if books["effects"] is not None}

    @property
    def publishers(self) -> list[str]:
        return [name for name, books in self._summaries.items() if books.get("publishes")]

    @property
    def reversible(self) -> set[str]:
        """The kinds of effect that some compensation undoes."""
        return {kind for books in self._summaries.values() for kind in books["undoes"].values()}

    @property
    def broken(self) -> list[str]:
        return [f"{name}: {text}" for name, b in self._summaries.items() for text in b["broken"]]

    def counts(self) -> dict[str, int]:
        counts = Counter(dict.fromkeys([*LEDGER_NAMES.values(), "fenced"], 0))
        kinds = self._db.execute("SELECT kind FROM effects ORDER BY rowid")
        counts.update(LEDGER_NAMES.get(kind, kind) for (kind,) in kinds)
        fenced = "SELECT count(DISTINCT operation) FROM states WHERE state = 'fenced'"
        (counts["fenced"],) = self._db.execute(fenced).fetchone()
        return dict(counts)

    def state(self, operation: str) -> str:
        query = "SELECT state FROM states WHERE operation = ? ORDER BY rowid DESC"
        return next((state for (state,) in self._db.execute(query, (operation,))), "unseen")

    def sagas_with_effects(self, saga_type: str) -> Iterator[SagaKey]:
        return self._db.execute(
            "SELECT type, saga FROM effects WHERE type = ? AND NOT is_undo"
            " GROUP BY saga ORDER BY min(rowid)",
            (saga_type,),
        )

    def done(self, saga: SagaKey) -> ByOperation:
        return self._effects_of(saga)[0]

    def undone(self, saga: SagaKey) -> ByOperation:
        return self._effects_of(saga)[1]

    def in_effect(self, saga: SagaKey) -> list[Effect]:
        done, undone = self._effects_of(saga)
        return [
            effect
            for operation, effects in done.items()
            for effect in effects[len(undone.get(operation, ())) :]
        ]

    def _effects_of(self, saga: SagaKey) -> tuple[ByOperation, ByOperation]:
        if self._latest is None or self._latest[0] != saga:
            sides: tuple[ByOperation, ByOperation] = {}, {}
            query = "SELECT is_undo, effect FROM effects WHERE type = ? AND saga = ? ORDER BY rowid"
            for is_undo, stored in self._db.execute(query, saga):
                effect = Effect._make(pickle.loads(stored))
                sides[is_undo].setdefault(effect.operation_id, []).append(effect)
            self._latest = saga, sides
        return self._latest[1]
