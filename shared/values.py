"""Durations, amounts, ids and names as people type them."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

# A JSON object, as queries return it and commands print it.
Json = dict[str, Any]

ID_LENGTH_MAX = 128
ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._:@-]*$"
AMOUNT_CENTS_MAX = 1_000_000_000_00
DURATION_S_MAX = 3650 * 86400

_UNIT_S = {
    spelling: seconds
    for seconds, spellings in (
        (Decimal("0.001"), "ms msec millisecond milliseconds"),
        (Decimal(1), "s sec secs second seconds"),
        (Decimal(60), "m min mins minute minutes"),
        (Decimal(3600), "h hr hrs hour hours"),
        (Decimal(86400), "d day days"),
    )
    for spelling in spellings.split()
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_DURATION_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]+)\s*"


def parse_duration(value: object) -> float:
    """Seconds from "300ms", "1.5 s" or "1m30s". A bare number has no unit, so it is refused."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}s"
    text = str(value).strip().lower()
    if re.fullmatch(r"0+(\.0*)?", text):
        return 0.0
    if re.fullmatch(r"[0-9.]+", text):
        raise ValueError(f'{value} has no unit: write "{text}s" or "{text}ms"')
    parts = re.findall(_DURATION_PART, text) if re.fullmatch(f"({_DURATION_PART})+", text) else []
    if not parts or any(unit not in _UNIT_S for _, unit in parts):
        raise ValueError(f'{value!r} is not a duration: write it as "300ms", "1.5s" or "2m"')
    seconds = float(sum(Decimal(number) * _UNIT_S[unit] for number, unit in parts))
    if seconds > DURATION_S_MAX:
        raise ValueError(f"{value!r} is longer than the limit of 3650 days")
    return seconds


def format_duration(seconds: float) -> str:
    """The exact form that `parse_duration` reads back."""
    return f"{Decimal(repr(seconds)).normalize():f}s"


def parse_amount(value: object) -> int:
    """Minor units from 25, 25.0 or "25.00"."""
    text = str(value).strip()
    if not re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)", text):
        raise ValueError(f"{value!r} is not an amount: write it as 25 or 25.00, with no separators")
    if len(text.partition(".")[2]) > 2:
        raise ValueError(f"{text} has more than two decimals: write it as 25 or 25.00")
    cents = int(Decimal(text) * 100)
    if cents <= 0:
        raise ValueError(f"an amount must be above zero, not {text}")
    if cents > AMOUNT_CENTS_MAX:
        raise ValueError(f"{text} is above the limit of {format_amount(AMOUNT_CENTS_MAX)}")
    return cents


def format_amount(cents: int) -> str:
    return f"{Decimal(cents).scaleb(-2):f}"


def printable(value: object) -> str:
    """The text with control characters escaped, so that none can affect a terminal or a page."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))


def as_unicode(text: str) -> str:
    """A lone surrogate cannot be written as UTF-8, so it is spelled out."""
    return text.encode(errors="backslashreplace").decode()


def check_id(text: str) -> str:
    if len(text) > ID_LENGTH_MAX:
        raise ValueError(f"an id has at most {ID_LENGTH_MAX} characters, not {len(text)}")
    if not re.fullmatch(ID_PATTERN, text):
        raise ValueError(
            f"{text!r} is not an id: start with a letter or digit, "
            "then use letters, digits and . _ : @ -"
        )
    return text


def check_name(text: str) -> str:
    """Check the name of a saga type, participant or node.

    It becomes part of subjects, streams and file names.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", text):
        raise ValueError(
            f"{text!r} is not a name: start with a lower-case letter, "
            "then use up to 39 of a-z, 0-9, _ and -"
        )
    return text


Duration = Annotated[
    float, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json")
]
Amount = Annotated[
    int, BeforeValidator(parse_amount), PlainSerializer(format_amount, when_used="json")
]
Id = Annotated[str, AfterValidator(check_id)]
Name = Annotated[str, AfterValidator(check_name)]
