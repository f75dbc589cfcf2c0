"""Random ids that no other process shares, whether it was forked or seeded alike."""

import os
from functools import lru_cache
from random import Random


def random_hex(digits: int) -> str:
    """The result is never all zeros, which W3C trace context forbids. Do not use it as a secret."""
    return f"{_generator_of(os.getpid()).getrandbits(4 * digits) or 1:0{digits}x}"


@lru_cache(maxsize=1)
def _generator_of(pid: int) -> Random:
    """A generator that the system seeds, and that the application's `random.seed` cannot affect.

    It is cached by pid because a server that forks in C, as uWSGI does, runs no fork hooks. Asking
    the system for each id would make a handler's thread give up the GIL each time.
    """
    return Random()
