import json
import sqlite3
from contextlib import closing

from library import Loan, LoanRequested
from stores import to, write_store

from sagalab.coordinator.storage import history

# What is stored for a phrase, and a phrase itself, as a user's text.
TITLE = '\x01\x05 {"specversion":"1.0","id":" "amount_cents": é'


def test_the_plain_columns_give_back_exactly_what_was_stored_in_less_room(tmp_path):
    start, garbage = to("l-1", LoanRequested(title=TITLE)), b"\x01\xff\x00 not a message"
    with closing(sqlite3.connect(write_store(tmp_path, Loan, [start, garbage], skip=[1]))) as db:
        assert db.execute("SELECT message FROM history").fetchall() == [
            (start.encode(),),
            (garbage,),
        ]
        state, sent, packed = db.execute("SELECT state, sent, packed_state FROM history").fetchone()
        assert history.load(db, ["l-1"]).instances["l-1"].standing.unknown == ("book",)
    assert Loan.restore("l-1", state, 1).stored() == state
    assert (json.loads(state)["request"], json.loads(sent)[0]["data"]) == ({"title": TITLE},) * 2
    assert len(packed) < len(state) / 2
