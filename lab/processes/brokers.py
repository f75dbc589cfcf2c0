"""The lab's own broker: one nats-server or a cluster, on loopback, behind a random token."""

import asyncio
import json
import secrets
import sys
from contextlib import AsyncExitStack, ExitStack
from functools import cache
from pathlib import Path
from typing import Protocol

from ...shared.errors import SagalabError
from ..directory import write_file
from .nats_binary import find_nats_server, version_of
from .ports import reserved_port


def url_of(ports: list[int]) -> str:
    return ",".join(f"nats://127.0.0.1:{port}" for port in ports)


def broker_names(count: int) -> list[str]:
    return ["broker"] if count == 1 else [f"broker-{n + 1}" for n in range(count)]


def will_sync(wanted: bool | None) -> bool:
    """Whether the lab's broker syncs each write. None asks for that wherever the server can."""
    version = version_of(find_nats_server())
    if wanted is False or version >= (2, 10):
        return wanted is not False
    cannot = f"nats-server {'.'.join(map(str, version))} cannot sync each write"
    remedy = "name version 2.10 or later in SAGALAB_NATS_SERVER"
    if wanted:
        raise SagalabError(f"{cannot}; {remedy}")
    _say_once(f"{cannot}, so a power cut can lose what it has acknowledged; {remedy}")
    return False


@cache
def _say_once(warning: str) -> None:
    """One command may start many labs."""
    print(f"warning: {warning}", file=sys.stderr)


class BrokerSet(Protocol):
    names: list[str]
    ports: list[int]
    token: str
    syncs_each_write: bool

    def command(self, name: str, lab: Path) -> list[str]: ...
    async def wait_listening(self) -> None: ...


class Brokers:
    def __init__(
        self, count: int, stack: ExitStack | AsyncExitStack, *, sync_each_write: bool | None
    ) -> None:
        """Check the options, and reserve ports until `stack` closes. Nothing is started yet."""
        self.program = find_nats_server()
        self.syncs_each_write = will_sync(sync_each_write)
        self.names = broker_names(count)
        self.ports = [stack.enter_context(reserved_port()) for _ in self.names]
        self.token = f"t{secrets.token_hex(16)}"
        self._routes = [stack.enter_context(reserved_port()) for _ in self.names if count > 1]

    def command(self, name: str, lab: Path) -> list[str]:
        index, home = self.names.index(name), (lab / name).resolve()
        home.mkdir(mode=0o700, exist_ok=True)
        jetstream = {"store_dir": str(home)}
        config: dict[str, object] = {
            "server_name": name,
            "listen": f"127.0.0.1:{self.ports[index]}",
            "authorization": {"token": self.token},
            "jetstream": jetstream | ({"sync_interval": "always"} if self.syncs_each_write else {}),
        }
        if self._routes:
            config["cluster"] = {
                "name": "sagalab",
                "listen": f"127.0.0.1:{self._routes[index]}",
                "authorization": {"user": "route", "password": self.token},
                "routes": [f"nats://route:{self.token}@127.0.0.1:{port}" for port in self._routes],
                # If servers advertised their addresses, clients could bypass a partition.
                "no_advertise": True,
            }
        write_file(home / "nats.conf", json.dumps(config, indent=2, ensure_ascii=False))
        return [str(self.program), "-c", str(home / "nats.conf")]

    async def wait_listening(self) -> None:
        for port in self.ports:
            while True:
                try:
                    reader, writer = await asyncio.open_connection("127.0.0.1", port)
                except OSError:
                    await asyncio.sleep(0.01)
                else:
                    await reader.readline()
                    writer.close()
                    break
