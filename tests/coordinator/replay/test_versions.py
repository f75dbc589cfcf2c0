"""A saga is replayed with the plan, and the messages, of the version that started it."""

from pydantic import BaseModel
from stores import differences, refusal, to, write_store

from sagalab.coordinator import StepSaga, step, upgrade
from sagalab.coordinator.processing import offline
from sagalab.shared import Message, Operation


class Booked(Message, type="booked"):
    headcount: int = 1


class BookedForGuests(Message, type="booked"):
    guests: int = 1


class Seats(BaseModel):
    count: int


HOLD = Operation("hall", "hold", Seats, undo="free")
CATER = Operation("kitchen", "cater", Seats, undo="uncater")


class Party(StepSaga, type="party"):
    request: Booked

    @step(HOLD)
    def seats(self):
        return Seats(count=self.request.headcount)


class Catered(Party, version=2):
    @step(CATER, since=2)
    def food(self):
        return Seats(count=self.request.headcount)


class CateredForAll(Party, version=2):
    @step(CATER, after="seats")
    def food(self):
        return Seats(count=self.request.headcount)


class ForGuests(StepSaga, type="party", version=2):
    request: BookedForGuests

    @staticmethod
    @upgrade(from_version=1, message=BookedForGuests, was=Booked)
    def rename(data):
        return {"guests": data["headcount"]}

    @step(HOLD)
    def seats(self):
        return Seats(count=self.request.guests)


def held(saga_id):
    return offline.envelope("hall.succeeded", saga_id, {}, operationid=f"party/{saga_id}/seats")


def test_sagas_of_two_versions_each_keep_their_own_steps(tmp_path):
    path = write_store(tmp_path, Party, [to("done", Booked()), held("done"), to("old", Booked())])
    assert (differences(path, Catered), refusal(path, Catered)) == ([], None)
    write_store(tmp_path, Catered, [held("old"), to("new", Booked()), held("new")])
    assert (differences(path, Catered), refusal(path, Catered)) == ([], None)


def test_a_step_that_an_open_saga_did_not_start_with_is_refused_though_no_record_differs(tmp_path):
    path = write_store(tmp_path, Party, [to("open", Booked())])
    assert differences(path, CateredForAll) == []
    assert "party open is open and must keep the plan" in refusal(path, CateredForAll)


def test_an_upgraded_request_is_no_difference(tmp_path):
    path = write_store(tmp_path, Party, [to("p", Booked(headcount=5)), held("p")])
    assert (differences(path, ForGuests), refusal(path, ForGuests)) == ([], None)
