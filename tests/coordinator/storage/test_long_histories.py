"""What a client asks about a saga must not read all of a history that may span years."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from functools import partial

from apps.memberships import Membership, Terms, app

from sagalab.coordinator.storage import queries
from sagalab.lab.simulation import simulate


def test_a_look_at_a_saga_or_for_a_message_takes_no_longer_in_a_long_history(tmp_path):
    async def story(lab):
        for saga_id, months in (("early", 2), ("later", 8)):
            terms = Terms(next_due=lab.now + timedelta(days=30 * (9 - months)))
            for _ in range(2):  # The second is a duplicate, which a look has to judge.
                await lab.client.start(Membership, terms, id=saga_id)
        await lab.advance("245d")

    simulate(app, story, directory=tmp_path)

    def instructions(query):
        counted = []
        with closing(sqlite3.connect(tmp_path / "monthly-box.saga.db")) as db:
            db.set_progress_handler(lambda: counted.append(1), 1)
            queries.read(db, query)
        return len(counted)

    def receipts(id):
        return queries.receipts(sagas=[id], messages={id: ["new"]})

    sendings = partial(queries.sendings, messages=["new"], identity="new")
    for query in (queries.current, sendings, receipts):
        early, later = (instructions(query(id=one)) for one in ("early", "later"))
        assert later < 1.02 * early
