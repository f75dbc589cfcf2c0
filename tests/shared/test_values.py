"""Durations, amounts, ids and envelopes: what is written is read back, and the rest is refused."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from sagalab.shared import SagalabError
from sagalab.shared.values import (
    AMOUNT_CENTS_MAX,
    DURATION_S_MAX,
    check_id,
    format_amount,
    format_duration,
    parse_amount,
    parse_duration,
)
from sagalab.shared.wire.envelope import MESSAGE_BYTES_MAX, Envelope, fingerprint

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

almost = st.text("0123456789.,-+e smhd_\n٣", max_size=12)
ids = st.text("aZ09._:@-", max_size=127).map("p".__add__)
scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=8)
data = st.dictionaries(st.text(max_size=5), scalars | st.lists(scalars, max_size=3), max_size=4)


def envelope(**fields):
    return Envelope(**{"id": "1", "source": "test", "type": "a.b", "subject": "p-1", **fields})


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("300ms", 0.3), (" 1.5 S ", 1.5), ("1m30s", 90), (0, 0), (timedelta(days=2), 172800)],
)
def test_durations_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("parse", "value", "cause"),
    [
        (parse_duration, 5, "has no unit"),
        (parse_duration, "-1s", "not a duration"),
        (parse_duration, "1 fortnight", "not a duration"),
        (parse_duration, "3651d", "longer than the limit"),
        (parse_duration, "1 s " * 5000 + "!", "not a duration"),
        (parse_amount, "1,000", "no separators"),
        (parse_amount, "0.001", "more than two decimals"),
        (parse_amount, -5, "above zero"),
        (parse_amount, "0.00", "above zero"),
        (parse_amount, float("nan"), "not an amount"),
        (parse_amount, "1000000000.01", "above the limit"),
        (check_id, "p" * 129, "at most 128"),
        (check_id, "p-1\n", "not an id"),
        (check_id, "a/b", "not an id"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:20],
)
def test_a_refusal_names_its_cause(parse, value, cause):
    with pytest.raises(ValueError, match=cause):
        parse(value)


@seeded
@given(st.floats(0, DURATION_S_MAX))
def test_a_duration_is_read_back_exactly(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@seeded
@given(st.integers(1, AMOUNT_CENTS_MAX))
def test_no_cent_is_lost_even_from_a_float(cents):
    assert parse_amount(format_amount(cents)) == parse_amount(cents / 100) == cents


@seeded
@given(almost)
@pytest.mark.parametrize(
    ("parse", "limit"), [(parse_duration, DURATION_S_MAX), (parse_amount, AMOUNT_CENTS_MAX)]
)
def test_any_text_is_in_range_or_refused_by_name(parse, limit, text):
    try:
        assert 0 <= parse(text) <= limit
    except ValueError as error:
        assert text.strip() in str(error) or repr(text) in str(error)


@seeded
@given(ids, data)
def test_an_envelope_survives_the_wire(subject, data):
    sent = envelope(subject=check_id(subject), data=data)
    assert Envelope.model_validate_json(sent.encode()) == sent


@seeded
@given(data)
def test_a_fingerprint_ignores_the_order_of_keys_and_nothing_else(data):
    assert fingerprint(data) == fingerprint(dict(reversed(data.items())))
    assert fingerprint(data) != fingerprint(data | {"one more": None})


@pytest.mark.parametrize(
    "fields",
    [
        {"subject": "p-1\n"},
        {"subject": "p.>"},
        {"type": "a b"},
        {"id": "1\r\nX: y"},
        {"replyto": "sagas.*"},
        {"specversion": "2.0"},
    ],
)
def test_what_could_leak_into_a_subject_or_header_is_refused(fields):
    with pytest.raises(ValidationError):
        envelope(**fields)


def test_the_limit_on_a_message_is_exact():
    room = MESSAGE_BYTES_MAX - len(envelope(data={"x": ""}).encode())
    assert len(envelope(data={"x": "a" * room}).encode()) == MESSAGE_BYTES_MAX
    with pytest.raises(SagalabError, match="the limit for a message is 256 KiB"):
        envelope(data={"x": "a" * (room + 1)}).encode()
