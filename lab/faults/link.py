"""A TCP proxy between one process and the broker, which a `partition` fault can cut."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Protocol

from ..processes.brokers import url_of
from ..processes.ports import reserved_port


class Link(Protocol):
    url: str

    def cut(self) -> None: ...
    def mend(self) -> None: ...
    def close(self) -> None: ...


class TcpLink:
    def __init__(self) -> None:
        self.url = ""
        self._cuts = 0
        self._servers: list[asyncio.Server] = []
        self._open: set[asyncio.StreamWriter] = set()

    async def open(self, broker_ports: list[int]) -> None:
        ports = []
        for broker_port in broker_ports:
            relay = partial(self._relay, broker_port)
            with reserved_port() as port:
                self._servers.append(await asyncio.start_server(relay, "127.0.0.1", port))
            ports.append(port)
        self.url = url_of(ports)

    def cut(self) -> None:
        self._cuts += 1
        for writer in self._open:
            writer.transport.abort()

    def mend(self) -> None:
        self._cuts -= 1

    def close(self) -> None:
        self.cut()
        for server in self._servers:
            server.close()

    async def _relay(
        self, broker_port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        ends = {writer}
        try:
            with suppress(OSError, asyncio.CancelledError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", broker_port)
                ends.add(far_writer)
                self._open |= ends
                if not self._cuts:
                    await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))
        finally:
            self._open -= ends
            for end in ends:
                end.close()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
    writer.close()
