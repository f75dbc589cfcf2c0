import sqlite3
from contextlib import closing

from library import Loan, LoanRequested
from stores import to, write_store

from sagalab.coordinator import Cancel
from sagalab.coordinator.processing.offline import EPOCH_US
from sagalab.coordinator.storage import history, moved_sagas
from sagalab.coordinator.storage.due_times import DueTimes, LateSending
from sagalab.shared.database import reading


def test_a_reset_does_not_take_a_moved_sagas_position_for_one_of_this_log(tmp_path):
    (tmp_path / "giver").mkdir()
    giver = write_store(tmp_path / "giver", Loan, [to("l-1", LoanRequested())])
    taker = write_store(tmp_path, Loan, [])
    with closing(sqlite3.connect(taker)) as db, reading(giver) as frozen:
        with db:
            moved_sagas.take_sagas(db, [frozen], 0, 1)
        armed = dict(db.execute("SELECT name, due_us FROM deadlines"))
        write_store(tmp_path, Loan, [to("l-1", Cancel())])

        # This log's own record 1 was handled late, a day after the saga's start in the other log.
        due_times = DueTimes(Loan.definition, {})
        due_times.late_sendings = [LateSending(1, 1, EPOCH_US + 86_400 * 10**6)]
        history.rewind(db, history.Cut(floor_id=1, position=0), due_times)
        after = dict(db.execute("SELECT name, due_us - 1 FROM deadlines"))
    assert armed and after == armed
