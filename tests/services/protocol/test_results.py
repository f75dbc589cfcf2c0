"""What a compensation gets of a result that could not be sent."""

import math
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, SecretStr
from pydantic_core import from_json, to_json

from sagalab.services.protocol.results import recorded_result, result_to_record
from sagalab.shared import Nothing, Operation


class Slip(BaseModel, strict=True):
    at: datetime
    fee: float
    token: SecretStr | None = None
    scan: bytes = b""


PAY = Operation("bank", "pay", Nothing, result=Slip, undo="refund")
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def test_a_compensation_gets_each_field_as_it_was_given_or_not_at_all():
    given = Slip(at=NOON, fee=math.inf, token=SecretStr("tok-123"), scan=b"\xff")
    stored = to_json(result_to_record(PAY, given))
    assert b"tok-123" not in stored
    assert b"***" not in stored
    slip = recorded_result(PAY, from_json(stored))
    assert (slip.at, slip.fee) == (NOON, math.inf)
    for lost in ("token", "scan"):
        with pytest.raises(AttributeError, match=lost):
            getattr(slip, lost)
