"""How much a participant may ask of a provider."""

import re
from typing import NamedTuple

from ...shared.values import parse_duration


class Limit(NamedTuple):
    """It covers every request for one operation: its action, look-ups and compensation."""

    # The time from one request to the next, or 0 if there is no rate.
    interval_s: float = 0.0
    concurrency: int | None = None


def parse_limit(rate: str | None, concurrency: int | None) -> Limit | None:
    if concurrency is not None and not (type(concurrency) is int and concurrency > 0):
        raise ValueError(f"concurrency must be a whole number above 0, not {concurrency!r}")
    if rate is None:
        return Limit(0.0, concurrency) if concurrency else None
    if found := re.fullmatch(r"([0-9]{1,9}) ?/ ?([0-9.]*)(ms|s|m|h|d)", str(rate)):
        count, period_s = int(found[1]), parse_duration(f"{found[2] or 1}{found[3]}")
        if count and period_s:
            return Limit(period_s / count, concurrency)
    raise ValueError(f'{rate!r} is not a rate: write it as "10/s", "600/m" or "50/10s"')
