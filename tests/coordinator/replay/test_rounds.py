"""`replay` over commits, rounds, questions and a termination."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from apps.memberships import BILL, SEND_BOX, Bill, ChangePlan, Membership, Terms
from stores import differences, refusal, write_fixture

from sagalab.coordinator import Terminate
from sagalab.coordinator.storage import pruning
from sagalab.coordinator.storage.queries import rounds
from sagalab.coordinator.testing import SagaFixture, reply, wait

PAID = (BILL.succeeded, SEND_BOX.succeeded)


class Dearer(Membership, type="monthly-box", version=1):
    """It differs only once the plan has been changed, in the third round."""

    async def run(self, flow) -> str:
        if self.request.plan == "large":
            await flow.step("bill", BILL, Bill(amount_cents=4500))
        return await super().run(flow)


@pytest.mark.parametrize("first_round", [1, 2])
def test_the_same_code_repeats_every_round_and_other_code_is_found_out(tmp_path, first_round):
    saga = SagaFixture(Membership)
    saga.given(Terms(next_due=saga.now + timedelta(days=30)), *PAID, wait("30d"), *PAID)
    saga.given(ChangePlan(), wait("30d"), *PAID, wait("30d"), BILL.succeeded)
    saga.when(reply(BILL.succeeded, step="bill@r2")).then(verdict="duplicate")
    saga.when(Terminate(reason="in court"), SEND_BOX.failed).then(status="terminated")
    path = write_fixture(tmp_path, saga)["monthly-box"]
    if first_round > 1:
        with closing(sqlite3.connect(path)) as db, db:
            pruning.fold(db, [("s-1", rounds.find(db, "s-1", first_round).rows.first)])
    assert differences(path, Membership) == []
    assert refusal(path, Membership) is None
    (difference,) = differences(path, Dearer)
    assert "4500" in str(difference)
