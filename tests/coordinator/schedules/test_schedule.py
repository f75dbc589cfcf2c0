"""What a schedule may say, and the times that a cron line gives."""

from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from scheduled import Payout, Run, Tick, payouts

from sagalab.coordinator import Saga, Schedule, on
from sagalab.coordinator.core.cron import times_after
from sagalab.lab.app import load_app
from sagalab.shared import SagalabError, Settings

BERLIN = ZoneInfo("Europe/Berlin")
SPRING, AUTUMN = "2030-03-31T00:45+01:00", "2030-10-27T00:45+02:00"


async def later(due):
    return Run(due=due)


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"cron": "61 2 * * *"}, "'61 2 * * *' is invalid or never due: bad minute"),
        ({"cron": "0 2 31 2 *"}, "invalid or never due: bad day-of-month"),
        ({"cron": "0 2 */20 * 1#2"}, "is never due"),
        ({"cron": "@daily"}, "must have five fields"),
        ({"cron": "0 0 2 * * *"}, "must have five fields"),
        ({"zone": "Europe/Berln"}, "there is no zone 'Europe/Berln'"),
        ({"zone": "Europe"}, "there is no zone 'Europe'"),
        ({"overlap": "queue"}, 'must be "allow" or "skip"'),
        ({"catch_up": 0}, "from 1 to 1,000"),
        ({"request": later}, "a plain function of the due time"),
        ({"request": lambda: None}, "a plain function of the due time"),
        ({"name": "Pay Outs"}, "is not a name"),
    ],
)
def test_a_mistake_is_named_where_the_schedule_is_declared(given, error):
    with pytest.raises(SagalabError) as raised:
        payouts(**given)
    assert error in str(raised.value)


def test_a_schedule_brings_its_saga_and_needs_a_name_of_its_own():
    assert load_app(Settings(), [payouts()]).sagas["payout"] is Payout
    with pytest.raises(SagalabError, match="two schedules have the name 'payouts'"):
        load_app(Settings(), [payouts(), payouts(cron="0 0 * * *")])


def test_a_request_must_return_a_starting_message():
    with pytest.raises(SagalabError, match="it must return a Run, not Tick"):
        payouts(request=lambda due: Tick()).prepare(0)


def test_a_saga_that_takes_its_id_from_its_message_keeps_doing_so():
    class ByDay(Saga, type="by-day"):
        @on(Run, by="takes", starts=True)
        def start(self, event, ctx): ...

    schedule = Schedule("d", ByDay, cron="0 0 * * *", request=lambda t: Run(due=t, takes=f"{t:%F}"))
    assert schedule.prepare(86400).id == "1970-01-02"


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", SPRING, ["31 03:00+0200", "01 02:30+0200"]),
        ("30 2 * * *", AUTUMN, ["27 02:30+0200", "28 02:30+0100"]),
        ("30 2 * * *", "2030-10-27T02:10+01:00", ["28 02:30+0100"]),
        ("0 */2 * * *", SPRING, ["31 03:00+0200", "31 04:00+0200"]),
        ("0 */2 * * *", AUTUMN, ["27 02:00+0200", "27 04:00+0100"]),
        ("*/30 2 * * *", AUTUMN, ["27 02:00+0200", "27 02:30+0200", "28 02:00+0100"]),
        ("0 * * * *", AUTUMN, ["27 01:00+0200", "27 02:00+0200", "27 02:00+0100"]),
    ],
)
def test_a_local_time_that_is_missing_or_repeated_is_due_once(cron, after, expected):
    times = times_after(cron, "Europe/Berlin", int(datetime.fromisoformat(after).timestamp()))
    found = [datetime.fromtimestamp(due, BERLIN) for due in islice(times, len(expected))]
    assert [f"{due:%d %H:%M%z}" for due in found] == expected
