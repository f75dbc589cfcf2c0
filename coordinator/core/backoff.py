"""How the wait grows for whatever is sent again until it is answered.

A handler knows no settings, so it only counts multiples of a deadline's duration. They become a
wait in seconds outside of it.
"""

from zlib import crc32

# The setting `deadlines` changes it under this name.
BACKOFF_MAX, BACKOFF_MAX_S = "backoff_max", 600.0
# From the default of one second, these come to ten minutes and to an hour.
_TIMES_MAX, _TIMES_MAX_WITH_EFFECTS = 600, 3600
# From the default `backoff_max`, this comes to a day.
_TIMES_MAX_PATIENT = 144 * _TIMES_MAX
# The first waits are exact. Each later one is shortened by up to this share.
_EXACT_TIMES_MAX, _JITTER = 4, 0.2


def doubled(times: int, *, has_new_effects: bool = False) -> int:
    """A new attempt, such as another charge of a declined card, costs more than a repeat does."""
    return min(2 * times, _TIMES_MAX_WITH_EFFECTS if has_new_effects else _TIMES_MAX)


def patient(times: int) -> int:
    """For an answer that may rightly take years. Past the usual limit, each wait grows by half.

    So a lost answer costs at most about half of the time that has been waited already.
    """
    return doubled(times) if times < _TIMES_MAX else min(times + times // 2, _TIMES_MAX_PATIENT)


def wait_s(first_s: float, times: float, max_s: float, saga_id: str) -> float:
    """The jitter spreads sagas that began to wait together, and is the same in every replay."""
    longest_s = max(first_s, max_s * max(1, times / _TIMES_MAX))
    share = crc32(f"{saga_id} {times:g}".encode()) / 2**32 if times > _EXACT_TIMES_MAX else 0
    return min(first_s * times, longest_s) * (1 - _JITTER * share)
