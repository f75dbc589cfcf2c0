import threading
from contextlib import closing

import pytest

from sagalab.shared.blocking import Worker


async def test_jobs_run_in_order_and_one_that_is_cancelled_before_its_turn_does_not():
    done, may_go_on = [], threading.Event()
    with closing(Worker("test")) as worker:
        first = worker.run(may_go_on.wait)
        worker.run(lambda: done.append("cancelled")).cancel()
        failing = worker.run(lambda: 1 / 0)
        last = worker.run(lambda: done.append("last"))
        may_go_on.set()
        await last
    assert (first.result(), done) == (True, ["last"])
    with pytest.raises(ZeroDivisionError):
        failing.result()
