"""The faults that only a simulation can bring about."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...shared.faults.rules import Rule
from .jetstream import NatsServer
from .world import World


@contextmanager
def struck(world: World, server: NatsServer, rule: Rule, name: str) -> Iterator[None]:
    """The fault lasts as long as the block. `name` is that of the process that it strikes."""
    process = next(one for one in reversed(world.processes) if one.name == name)
    match rule.do:
        case "skew":
            process.skew_s += rule.by
            yield
            process.skew_s -= rule.by
        case "silence":
            world.network.silence(name)
            yield
            world.network.end_silence(name)
        case "lose-leader":
            server.lose_leader()
            yield
            server.elect_leader()
        case "lose-ack":
            for _ in range(rule.times or 1):
                server.lose_acknowledgement()
            yield
        case "lose-tail":
            server.lose_writes_since(process.time_ns() - round(1e9 * rule.by))
            yield
        case _:
            raise AssertionError(f"nothing brings about the fault {rule.do}")
