"""TCP in memory: connections that keep their order, and deliver after a seeded delay."""

import asyncio
import errno
from collections import Counter, deque
from collections.abc import Iterable
from contextvars import copy_context
from itertools import count
from typing import Any, cast

from .confinement import LOOPBACK, SOCKET
from .loop import Call, ProcessLoop, ProtocolFactory
from .scheduler import Scheduler

LATENCY_S_MEAN = 0.0005
_FIRST_PORT = 4222


class Network:
    """Its faults name a process, and so they also hold for that process after a restart."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.latency_s_mean = LATENCY_S_MEAN
        self.scheduler = scheduler
        self._dice = scheduler.dice("latency")
        # A port stays known when its listener has gone. Any other must be meant as a real one.
        self._ports: dict[int, _Listener | None] = {}
        self._ends: dict[_End, None] = {}
        self._cuts: Counter[str] = Counter()
        self._silences: Counter[str] = Counter()

    def reserve_port(self) -> int:
        port = next(port for port in count(_FIRST_PORT) if port not in self._ports)
        self._ports[port] = None
        return port

    def cut(self, name: str) -> None:
        """Reset a process's connections, and refuse new ones until each cut has been mended."""
        self._cuts[name] += 1
        for end in list(self._ends):
            if name in (end.name, end.peer.name):
                end.lose(ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"))

    def mend(self, name: str) -> None:
        self._cuts[name] -= 1

    def silence(self, name: str) -> None:
        """Hold back all that is sent to or by a process. Its connections stay open."""
        self._silences[name] += 1

    def end_silence(self, name: str) -> None:
        self._silences[name] -= 1
        for end in list(self._ends):
            end.arrive_later()

    def listen(self, loop: ProcessLoop, factory: ProtocolFactory, port: int) -> "_Listener":
        if self._ports.get(port):
            raise OSError(errno.EADDRINUSE, f"port {port} is in use")
        listener = self._ports[port] = _Listener(loop, factory)
        return listener

    async def connect(
        self, loop: ProcessLoop, factory: ProtocolFactory, host: str | None, port: int | None
    ) -> tuple[asyncio.Transport, asyncio.Protocol]:
        if host not in LOOPBACK or port not in self._ports:
            loop.process.refuse(f"{SOCKET[0]} to {host}:{port}", SOCKET[1])
        await asyncio.sleep(self.latency_us() / 1e6)
        listener = self._ports[port]
        if not listener or any(self._cuts[one.process.name] for one in (loop, listener.loop)):
            raise ConnectionRefusedError(errno.ECONNREFUSED, f"Connect call failed {host, port}")
        near, far = _End(self, loop), _End(self, listener.loop)
        near.peer, far.peer = far, near
        self._ends |= {near: None, far: None}
        listener.loop.call_soon(far.open, listener.factory)
        near.open(factory)
        return near, near.get_protocol()

    def latency_us(self) -> int:
        return int(self._dice.expovariate(1e-6 / self.latency_s_mean)) + 1

    def is_silenced(self, end: "_End") -> bool:
        silences = self._silences
        return bool(silences and (silences[end.name] or silences[end.peer.name]))

    def forget(self, end: "_End") -> None:
        del self._ends[end]


class _Listener:
    """What `create_server` returns. It is false once it has stopped listening."""

    def __init__(self, loop: ProcessLoop, factory: ProtocolFactory) -> None:
        self.loop = loop
        self.factory = factory
        self._is_closed = False

    def __bool__(self) -> bool:
        return not self._is_closed and self.loop.is_running()

    def close(self) -> None:
        self._is_closed = True

    async def wait_closed(self) -> None:
        pass


class _End(asyncio.Transport):
    """One end of a connection. Its buffers have no limit, so a writer never waits."""

    peer: "_End"
    _protocol: asyncio.Protocol

    def __init__(self, network: Network, loop: ProcessLoop) -> None:
        super().__init__()
        self.loop = loop
        self.name = loop.process.name
        self._network = network
        self._context = copy_context()
        # What is on its way to this end. An empty part is the end of the stream.
        self._incoming: deque[bytes] = deque()
        self._is_arriving = self._is_paused = self._is_closed = False
        self._withdraw = loop.process.at_exit(self.close)

    def open(self, factory: ProtocolFactory) -> None:
        self._protocol, self._context = factory(), copy_context()
        self._protocol.connection_made(self)

    def lose(self, error: Exception | None) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._withdraw()
            self._network.forget(self)
            self.loop.call_soon(lambda: self._protocol.connection_lost(error))

    def arrive_later(self) -> None:
        """What is sent before the arrival comes along with it, as in one packet."""
        if self._incoming and not self._is_arriving:
            self._is_arriving = True
            scheduler, call = self._network.scheduler, Call(self._arrive, (), self._context)
            when_us = scheduler.now_us + self._network.latency_us()
            scheduler.at(when_us, self.loop.deliver, call)

    def _receive(self, data: bytes) -> None:
        if not self._is_closed:
            self._incoming.append(data)
            self.arrive_later()

    def _arrive(self) -> None:
        self._is_arriving = False
        if self._is_closed or self._is_paused or self._network.is_silenced(self):
            return
        data, is_last = b"".join(self._incoming), not self._incoming[-1]
        self._incoming.clear()
        if data:
            self._protocol.data_received(data)
        if is_last and not self._is_closed and not self._protocol.eof_received():
            self.close()

    # The rest is asyncio's interface.

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self._is_closed:
            self.peer._receive(bytes(data))

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        self.write(b"".join(list_of_data))

    def close(self) -> None:
        """What has been written still arrives, even if the writer has been killed."""
        if not self._is_closed:
            self.peer._receive(b"")
            self.lose(None)

    abort = close

    def is_closing(self) -> bool:
        return self._is_closed

    def pause_reading(self) -> None:
        self._is_paused = True

    def resume_reading(self) -> None:
        self._is_paused = False
        self.arrive_later()

    def get_protocol(self) -> asyncio.Protocol:
        return self._protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast(asyncio.Protocol, protocol)

    def get_write_buffer_size(self) -> int:
        return 0
