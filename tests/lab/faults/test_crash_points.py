"""kill -9 at each named point of each process: every effect still happens exactly once."""

import pytest
from harness import until

from sagalab.lab.operating import actions
from sagalab.lab.traces.trace import load_trace
from sagalab.shared.contracts.transfer import TransferRequested

COMPLETED, UNDONE = "completed", "cancelled"
# For each process: the point, the message that is at it, and how that saga is to end.
CRASHES = {
    "coordinator": [
        ("before-commit", "payment.succeeded", COMPLETED),
        ("after-commit", "purchase.requested", COMPLETED),
        ("after-publish", "refund", UNDONE),
    ],
    "reservation": [
        ("before-commit", "reserve", COMPLETED),
        ("after-commit", "release", UNDONE),
        ("after-publish", "reservation.succeeded", COMPLETED),
    ],
    "payment": [
        ("before-commit", "payment.succeeded", COMPLETED),
        ("after-commit", "charge", COMPLETED),
        ("after-gateway", "charge", COMPLETED),
        ("after-gateway", "refund", UNDONE),
        ("after-publish", "payment.succeeded", COMPLETED),
    ],
    "bank": [
        ("before-commit", "debit", COMPLETED),
        ("after-commit", "payback", UNDONE),
        ("after-publish", "DebitConfirmed", COMPLETED),
    ],
}
# The command to decline so that this process has something to undo, and its effects' names.
UNDOING = {
    "coordinator": ("reserve", "charges", "refunds"),
    "reservation": ("charge", "reservations", "releases"),
    "payment": ("reserve", "charges", "refunds"),
    "bank": ("credit", "debit", "payback"),
}


async def start(lab, process, saga_id):
    if process != "bank":
        return await lab.purchase()
    starts = [(TransferRequested(transfer_id=saga_id), saga_id)]
    await actions.start_sagas(lab.view, lab.view.app.sagas["transfer"], starts, timeout_s=None)


@pytest.mark.parametrize("process", CRASHES)
async def test_each_crash_point_loses_and_repeats_nothing(lab, process):
    sagas = {"start": [{"type": "transfer", "count": 0}]} if process == "bank" else {}
    lab = await lab(timing={"lease": "1s", "inquire_after": "1m"}, **sagas)
    victim = lab.children["coordinator-1" if process == "coordinator" else process]
    declined, done, undone = UNDOING[process]

    for number, (point, on, status) in enumerate(CRASHES[process], 1):
        saga_id = f"p-{number}"
        await lab.fault("crash", process=process, point=point, on=on)
        if status == UNDONE:
            await lab.fault("decline", on=declined, saga=saga_id)
        await start(lab, process, saga_id)
        await until(lambda: victim.restarts == number)  # noqa: B023

        findings = await lab.settle()
        assert findings["verdict"] == "pass", (point, findings)
        assert (await lab.saga(saga_id))["status"] == status, point
        assert findings["ledgers"][done] == number, point
        spans = (await load_trace(lab.view, saga_id))["spans"]
        assert f"fault crash {point}" in [span["name"] for span in spans]
        parents = {span["parent_id"] for span in spans} - {span["span_id"] for span in spans}
        assert parents == {None}, f"after {point}, a span lacks its parent"

    assert findings["ledgers"][undone] == 1
    assert victim.restarts == len(CRASHES[process])
