import os
import time

import pytest

from sagalab.lab.faults.states import state_of
from sagalab.shared.faults.board import Firing
from sagalab.shared.faults.rules import Armed, Rule

HOLD = {"do": "hold", "on": "charge"}
DROP_ONCE = {"do": "drop", "on": "charge", "times": 1}
CRASH = {"do": "crash", "process": "payment"}
# No system gives out a process id as high as this.
NO_PROCESS = 2**31 - 1


def fired(message_id="", pid=None):
    where = {"process": "payment", "pid": pid or os.getpid(), "time_us": 0}
    return Firing(number=1, do="", rule="", message_id=message_id, **where)


@pytest.mark.parametrize(
    ("rule", "firings", "words"),
    [
        (HOLD, [], "in force"),
        (HOLD, [fired("a"), fired("b"), fired("c"), fired("a").end("over")], "holding 2 messages"),
        (HOLD, [fired("a", NO_PROCESS)], "in force"),
        (HOLD, [fired("a"), fired("a"), fired("a").end("released")], "in force"),
        (HOLD | {"at": "1h"}, [], "waiting"),
        (HOLD | {"for": "1s"}, [], "spent"),
        (DROP_ONCE | {"saga": "p-1"}, [fired("a")], "spent"),
        (DROP_ONCE | {"saga": "p-*"}, [fired("a")], "in force"),
        (CRASH, [], "waiting"),
        (CRASH, [fired(pid=NO_PROCESS)], "holding payment down"),
        (CRASH, [fired(), fired().end("restarted")], "spent"),
        (CRASH | {"point": "after-commit", "times": 2}, [fired(), fired().end("over")], "in force"),
        ({"do": "trim"}, [fired().fail("no holder")], "failed no holder"),
    ],
)
def test_a_rule_says_what_it_is_doing(rule, firings, words):
    armed = Armed(number=1, rule=Rule.model_validate(rule), since=time.time() - 60)
    assert " ".join(state_of(armed, firings, is_running=True, is_local=True)).strip() == words
    assert state_of(armed, firings, is_running=False, is_local=True).word not in (
        "holding",
        "in force",
        "waiting",
    )
