"""Before a client sends a message under its own id, it looks for that id in the saga's history."""

import sqlite3
from contextlib import closing

from apps.memberships import ChangePlan, Membership, Terms, app

from sagalab.coordinator.storage import queries
from sagalab.lab.simulation import simulate


def test_looking_for_a_message_takes_no_longer_in_a_long_history(tmp_path):
    async def story(lab):
        for saga_id, questions in (("young", 1), ("old", 30)):
            await lab.client.start(Membership, Terms(), id=saga_id)
            for _ in range(questions):
                await lab.client.ask(Membership, saga_id, ChangePlan())

    simulate(app, story, directory=tmp_path)

    def instructions(saga_id):
        counted = []
        with closing(sqlite3.connect(tmp_path / "monthly-box.saga.db")) as db:
            db.set_progress_handler(lambda: counted.append(1), 1)
            queries.read(db, queries.sendings(id=saga_id, messages=["new"], identity="new"))
        return len(counted)

    assert instructions("old") == instructions("young")
