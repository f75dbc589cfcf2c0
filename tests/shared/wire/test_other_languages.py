"""Messages as programs in other languages write them: with nulls, base64 and camel case."""

import json
from base64 import b64encode

import pytest
from harness import until
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass
from stores import write_fixture

from sagalab.coordinator import Saga, StepSaga, on, step
from sagalab.coordinator.storage import queries
from sagalab.coordinator.testing import SagaFixture
from sagalab.lab.audit.rules import Ledgers, judge
from sagalab.shared import Failure, Message, Operation
from sagalab.shared.wire.data import from_data
from sagalab.shared.wire.envelope import Envelope

REQUIRED = {"id": "1", "source": "wall", "type": "wall.succeeded", "subject": "l-1"}
OPTIONAL = sorted(Envelope.model_fields.keys() - REQUIRED.keys())


def read(**attributes):
    return Envelope.model_validate_json(json.dumps(REQUIRED | attributes))


def in_base64(text):
    return b64encode(text.encode()).decode()


@pytest.mark.parametrize("nothing", [None, ""])
def test_an_optional_attribute_without_a_value_is_absent(nothing):
    assert read(**dict.fromkeys([*OPTIONAL, "data_base64"], nothing)) == read()


@pytest.mark.parametrize("header", ["00-ab cd", "é", "0" * 201, 7, {}, "00-ab\r\nNats-Msg-Id: 1"])
def test_a_trace_context_that_cannot_be_passed_on_is_dropped_and_the_message_kept(header):
    assert read(traceparent=header) == read()


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        ({"data_base64": "%%%"}, "data_base64 is not JSON in base64"),
        ({"data_base64": in_base64("<doors/>")}, "data_base64 is not JSON in base64"),
        ({"data_base64": 7}, "data_base64 is not JSON in base64"),
        ({"data_base64": in_base64("[1]")}, "data\n.*should be a"),
        ({"data_base64": in_base64("{}"), "data": {"a": 1}}, "both data and data_base64"),
        ({"data": "ok"}, "data is text, and not a JSON object"),
        ({"data": 0}, "data\n.*should be a"),
        ({"subject": None}, "subject\n.*required"),
    ],
)
def test_data_that_cannot_be_read_is_never_taken_as_empty(attributes, problem):
    with pytest.raises(ValidationError, match=problem):
        read(**attributes)


def test_null_is_an_empty_list_or_map_only_where_the_model_has_no_other_use_for_it():
    class Shelf(BaseModel):
        tags: set[str]
        sizes: dict[str, list[int]]

    class Wall(BaseModel):
        shelves: list[Shelf]
        spare: list[int] | None
        count: int = 1

    shelves = [{"tags": None, "sizes": None}, {"tags": ["a"], "sizes": {"s": None}}]
    data = {"shelves": shelves, "spare": None}
    assert from_data(Wall, data).model_dump() == {
        "shelves": [{"tags": set(), "sizes": {}}, {"tags": {"a"}, "sizes": {"s": []}}],
        "spare": None,
        "count": 1,
    }
    assert shelves[0] == {"tags": None, "sizes": None}
    with pytest.raises(ValidationError, match=r"1 validation error for Wall\ncount"):
        from_data(Wall, data | {"count": None})


def test_a_failure_whose_reason_is_null_has_no_reason():
    assert from_data(Failure, {"reason": None}) == Failure()


def test_the_audit_compares_an_amount_that_has_an_alias(tmp_path):
    class Deposit(Message, alias_generator=to_camel):
        amount_cents: int = 500

    take = Operation("till", "take", Deposit, undo="give_back")

    class Deposited(StepSaga, type="deposit"):
        request: Deposit

        @step(take)
        def money(self) -> Deposit:
            return self.request

    saga = SagaFixture(Deposited).given(Deposit(), take.succeeded)
    claims = {"deposit": queries.run(write_fixture(tmp_path, saga)["deposit"], queries.claims())}
    effects = [("deposit/s-1/money", "take", 900, None, 0)]
    till = {"effects": effects, "undoes": {}, "operations": {}, "broken": []}
    (violation,) = judge(claims, Ledgers({"till": till}), claims, set(), {})["violations"]
    assert violation["detail"] == "take: amount_cents is 900, not 500"


def test_a_dataclass_with_aliases_is_not_taken_for_a_renamed_field():
    @dataclass(config=ConfigDict(alias_generator=to_camel))
    class Door:
        door_number: int = 1

    class Chosen(Message):
        door: Door

    class Choice(Saga, type="choice"):
        @on(Chosen, starts=True)
        def chosen(self, event, ctx):
            ctx.end(f"door {event.door.door_number}")

    SagaFixture(Choice).given(Chosen(door=Door(doorNumber=2))).then(status="door 2")


async def lockers(lab, **settings):
    start = [{"type": "rental", "count": 0}]
    return await lab(settings, app="lockers:app", start=start, timing={"timeout": "1h"})


async def test_such_replies_complete_their_sagas(lab):
    lab = await lockers(lab)
    await lab.stop("wall")
    rental = lab.view.app.sagas["rental"]
    rented = rental.model_fields["request"].annotation
    replies = {
        "go": ({"data": None, "undoes": "", "traceparent": "not a trace"}, {}),
        "php": ({"data": []}, {}),
        "nil": ({"data": {"numbers": None}}, {"numbers": None}),
        "text": ({"data": '{"numbers": [3]}'}, {"numbers": [3]}),
        "bytes": ({"data_base64": in_base64('{"numbers": [4]}')}, {"numbers": [4]}),
    }
    for name, (attributes, _) in replies.items():
        await lab.client.start(rental, rented(lockerId=name))
        ids = {"id": name, "subject": name, "operationid": f"rental/{name}/doors"}
        body = json.dumps(REQUIRED | ids | attributes).encode()
        await lab.broker.js.publish(lab.broker.names.log("rental").subject, body)
    for name, (_, result) in replies.items():
        assert await lab.client.wait(rental, name, timeout_s=20) == "completed"
        assert (await lab.client.get(rental, name)).steps["doors"].result == result
        assert (await lab.saga(name))["history"][-1]["data"] == result


async def test_an_id_under_an_alias_is_accepted_and_keeps_events_in_order(lab):
    lab = await lockers(lab, partitions={"logbook": 4})
    logbook = lab.view.app.sagas["logbook"]
    for arguments in (["logbook", "--id", "l-1"], ["rental", "--data", '{"lockerId": "l-1"}']):
        started = await lab.cli("start", *arguments)
        assert started.code == 0, started.err

    async def all_numbers():
        numbers = (await lab.client.get(logbook, "l-1")).state["numbers"]
        return len(numbers) == 16 and numbers

    assert await until(all_numbers) == list(range(16))
    sent = await lab.cli("send", "logbook", "l-1", "Returned")
    assert sent.code == 0, sent.err
    assert await lab.client.wait(logbook, "l-1", timeout_s=20) == "returned"
