"""Steps in sequence: results, compensation in reverse, and the point of no return."""

import pytest
from pydantic import BaseModel

from sagalab.coordinator import Cancel, Resolve, StepSaga, compensation, step
from sagalab.coordinator.sagas import Transfer
from sagalab.coordinator.testing import SagaFixture, reply, wait
from sagalab.shared import Message, Nothing, Operation
from sagalab.shared.wire.messages import ResultWithheld


class Ordered(Message):
    pass


class Ref(BaseModel):
    ref: str


QUOTE = Operation("quotes", "quote", Nothing)
BOOK = Operation("legs", "book", Ref, result=Ref, undo="unbook", example_result=Ref(ref="r"))
ISSUE = Operation("tickets", "issue", Nothing)
MAIL = Operation("mailer", "mail", Nothing)


class Journey(StepSaga, type="journey", timeout="2s"):
    request: Ordered

    @step(QUOTE, harmless=True)
    def quote(self):
        return Nothing()

    @step(BOOK, after="quote")
    def out(self):
        return Ref(ref="first")

    @step(BOOK, after="out")
    def back(self):
        return self.result(BOOK, "out")

    @compensation("back")
    def unbook_back(self):
        return self.result(BOOK, "back")

    @step(ISSUE, after="back", point_of_no_return=True)
    def ticket(self):
        return Nothing()

    @step(MAIL, after="ticket")
    def mail(self):
        return Nothing()


def quoted():
    return SagaFixture(Journey).given(Ordered(), QUOTE.succeeded)


def booked():
    return quoted().given(BOOK.succeeded, reply(BOOK.succeeded, Ref(ref="B")))


def steps_sent(saga):
    return [command.operation_id.removeprefix("journey/s-1/") for command in saga.sent]


def test_a_step_reads_the_result_of_the_one_before():
    quoted().when(reply(BOOK.succeeded, Ref(ref="A"))).then(sent=[Ref(ref="A")], unknown=["back"])


def test_each_step_gets_the_whole_timeout():
    saga = quoted().given(wait("1.5s"), BOOK.succeeded)
    saga.when(wait("1.5s")).then(status="pending").when(wait("0.5s")).then(status="cancelling")


def test_compensations_run_in_reverse_and_skip_the_harmless():
    saga = booked().when(ISSUE.failed).then(sent=[Ref(ref="B")])
    assert steps_sent(saga) == ["back/undo"]
    assert steps_sent(saga.when(BOOK.undone)) == ["out/undo"]
    saga.when(BOOK.undone).then(status="cancelled", sent=[])


def test_nothing_is_undone_while_a_later_step_is_unknown():
    saga = quoted().given(BOOK.succeeded).when("timeout").then(sent=[], unknown=["back"])
    assert steps_sent(saga.when(BOOK.failed)) == ["out/undo"]


def test_no_further_step_is_sent_once_the_intent_stands():
    saga = quoted().given(Cancel()).when(BOOK.succeeded).then(verdict="late")
    assert steps_sent(saga) == ["out/undo"]


def test_the_point_of_no_return_overtakes_an_intent():
    saga = booked().given("timeout").when(ISSUE.succeeded).then(status="pending", sent=["mail"])
    saga.when(Cancel()).then(verdict="rejected")
    saga.when(MAIL.succeeded).then(status="completed")


def test_past_it_a_silent_step_is_sent_again_and_never_fenced():
    saga = booked().given(ISSUE.succeeded).when(wait("5s")).then(sent=["mail", "mail"])
    assert steps_sent(saga) == ["mail", "mail"]
    saga.when(wait("30s")).then(status="pending", escalated=True, due=[])
    saga.when(MAIL.succeeded).then(status="completed", escalated=False)


def test_past_it_a_refused_step_is_tried_under_a_new_id():
    saga = booked().given(ISSUE.succeeded, MAIL.failed).then(waiting_for=["mail"])
    assert steps_sent(saga.when(wait("1s"))) == ["mail~2"]
    saga.when(MAIL.succeeded).then(status="completed")


def test_an_earlier_attempt_that_claims_success_after_all_is_a_dispute():
    saga = booked().given(ISSUE.succeeded, MAIL.failed, wait("1s"))
    saga.when(reply(MAIL.failed, step="mail~1")).then(verdict="duplicate", unknown=["mail"])
    saga.when(reply(MAIL.succeeded, step="mail~1")).then(verdict="conflict", escalated=True)


def test_an_operator_must_give_a_result_that_later_steps_need():
    bare = Resolve(step="out", outcome="succeeded", evidence="phoned")
    saga = quoted().when(bare).then(verdict="rejected")
    saga.when(bare.model_copy(update={"result": {"ref": "P"}})).then(sent=[Ref(ref="P")])


def test_a_compensation_that_two_steps_share_is_resolved_by_its_step():
    saga = booked().given(ISSUE.failed)
    saga.when(Resolve(step="unbook", outcome="confirmed", evidence="phoned"))
    saga.then(verdict="rejected", note="unbook undoes out and back; name the step")
    saga.when(Resolve(step="back", outcome="confirmed", evidence="phoned"))
    assert steps_sent(saga.then(sent=["inquire", "unbook"])) == ["back/undo", "out/undo"]


def test_asking_for_a_result_that_cannot_be_there_says_why():
    with pytest.raises(LookupError, match="back has no result yet"):
        quoted().state.result(BOOK, "back")
    with pytest.raises(LookupError, match="choose from back, out"):
        quoted().state.result(BOOK)


def test_a_success_that_cannot_be_undone_in_a_cancelled_saga_waits_for_an_operator():
    saga = SagaFixture(Transfer).given(
        Transfer.example, "DebitConfirmed", "TransferFailed", "payback.confirmed", "CreditConfirmed"
    )
    saga.when(Resolve(step="credit", outcome="succeeded", evidence="statement"))
    saga.then(status="cancelling", escalated=True, waiting_for=["operator"])
    saga.when(Resolve(step="credit", outcome="confirmed", evidence="taken back by hand"))
    saga.then(status="cancelled", escalated=False)


TOO_LARGE = ResultWithheld(reason="it is 300,000 bytes")
BOOKED = reply(BOOK.pending, TOO_LARGE)


def test_a_success_whose_result_is_withheld_is_undone_and_never_built_on():
    saga = quoted().when(BOOKED).then(unknown=["out"], sent=[], note="it is 300,000 bytes")
    saga.when("timeout", BOOKED).then(verdict="late", sent=["unbook"])
    saga.when(BOOK.undone).then(status="cancelled")


def test_a_withheld_result_that_is_needed_waits_for_an_operator_to_give_it():
    saga = quoted().given(BOOK.succeeded, "timeout").when(BOOKED).then(unknown=["back"], sent=[])
    saga.when(Resolve(step="back", outcome="succeeded", evidence="portal", result={"ref": "P"}))
    saga.then(sent=[Ref(ref="P")])
    saga.when(BOOKED, BOOK.undone, BOOK.undone).then(status="cancelled", scheduled=[])

    saga = booked().given("timeout").when(reply(ISSUE.pending, TOO_LARGE))
    saga.then(unknown=["ticket"], sent=[])


def test_a_withheld_result_disputes_an_operator_who_says_that_it_failed():
    saga = quoted().given(Resolve(step="out", outcome="failed", evidence="a guess"))
    saga.when(BOOKED).then(verdict="conflict", disputed=["out"])
