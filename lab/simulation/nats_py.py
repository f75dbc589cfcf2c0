"""Gives nats-py the simulation's clock and dice, for which it has no parameters.

If a release of nats-py moves one of these names, patching it fails.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, tzinfo
from types import SimpleNamespace
from unittest.mock import patch

from .process import Process


@contextmanager
def repeatable_nats_py(running: Callable[[], Process]) -> Iterator[None]:
    def token_hex(size: int) -> str:
        return running().dice.randbytes(size).hex()

    def now(zone: tzinfo) -> datetime:
        return datetime.fromtimestamp(running().time_ns() / 1e9, zone)

    time = SimpleNamespace(monotonic=lambda: running().loop.time())
    replacements = {
        "nats.aio.client.shuffle": lambda servers: running().dice.shuffle(servers),
        "nats.aio.client.time": time,
        "nats.aio.client.token_hex": token_hex,
        "nats.js.client.time": time,
        "nats.js.client.token_hex": token_hex,
        "nats.js.object_store.datetime": SimpleNamespace(now=now),
        "nats.nuid.randbelow": lambda limit: running().dice.randrange(limit),
        "nats.nuid.token_bytes": lambda size: running().dice.randbytes(size),
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        yield
