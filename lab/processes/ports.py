"""Chooses the ports on loopback that a lab's processes listen on."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager

# Below the ports that the system hands to outgoing connections, so that none of those can take
# a crashed broker's port before it is back.
_PORTS = range(15000, 32000)


@contextmanager
def reserved_port() -> Iterator[int]:
    """A free TCP port, which no lab is given again until the block ends.

    A port looks free until its server has started, and again whenever that server is down. So the
    UDP port of the same number is held meanwhile, as a lock that every process can see.
    """
    while True:
        port = secrets.choice(_PORTS)
        with socket.socket(type=socket.SOCK_DGRAM) as lock, socket.socket() as probe:
            try:
                lock.bind(("127.0.0.1", port))
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            probe.close()
            yield port
            return
