"""What a forgotten action leaves in a participant's SQLite file."""

import random

import pytest

from sagalab.services import Participant
from sagalab.services.protocol.admission import ActionState
from sagalab.services.protocol.records import Changes, OperationRecord
from sagalab.services.storage import open_store
from sagalab.shared import Settings

MARKER = "Wisteria-Lane"
NOTES = "CREATE TABLE notes (text); INSERT INTO notes (rowid, text) VALUES (7, 'a'), (9, 'b');"


@pytest.mark.parametrize("seed", range(5))
async def test_no_fragment_stays_and_nothing_else_changes(tmp_path, seed):
    dice, office = random.Random(seed), Participant("office", sqlite=[NOTES])
    ids = [f"letter/l-{number}/stamp" for number in range(1000)]
    gone = dice.sample(ids, 700)

    def save(transaction, actions, *, is_forgotten=False):
        changes = Changes(forgotten=actions if is_forgotten else [])
        for action in actions:
            text = (MARKER if action in gone else "x" * len(MARKER)) * dice.randint(1, 30)
            command = None if is_forgotten else {"text": text}
            changes.records[action] = OperationRecord(
                action, "stamp", ActionState.SUCCEEDED, command=command
            )
        transaction.save(changes)

    def live(transaction):
        for number, action in enumerate(ids):
            save(transaction, [action, ids[max(0, number - dice.randint(0, 100))]])
        for action in gone:
            save(transaction, [action], is_forgotten=True)

    def contents(transaction):
        operations = transaction.tx.execute("SELECT * FROM operations ORDER BY rowid").fetchall()
        return operations, transaction.tx.execute("SELECT rowid, * FROM notes").fetchall()

    async with open_store(office, Settings(dir=tmp_path)) as store:
        await store.transaction(live)
        before = await store.transaction(contents)
        assert await store.scrub()
        assert await store.transaction(contents) == before
        assert not any(MARKER.encode() in path.read_bytes() for path in tmp_path.iterdir())
