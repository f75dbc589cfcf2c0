"""Finds the `nats-server` program, or unpacks Debian's package of it without root."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ...shared.errors import SagalabError
from ...shared.locks import file_lock

OLDEST = (2, 9, 10)


def find_nats_server() -> Path:
    if named := os.environ.get("SAGALAB_NATS_SERVER"):
        if not (found := shutil.which(named)):
            raise SagalabError(f"SAGALAB_NATS_SERVER is {named!r}, which is not a program")
        return Path(found)
    if found := shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin"):
        return Path(found)
    if not shutil.which("apt-get"):
        how = "brew install nats-server" if sys.platform == "darwin" else "your package manager"
        raise SagalabError(
            f"nats-server is not installed: get it with `{how}` or from https://nats.io/download, "
            "or name it in SAGALAB_NATS_SERVER"
        )
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sagalab/nats-server")
    with file_lock(cached.with_suffix(".lock"), wait=True):
        if not cached.exists():
            print(f"Unpacking Debian's nats-server into {cached.parent} (once)", file=sys.stderr)
            _unpack_debian_package(cached)
    return cached


def version_of(program: Path) -> tuple[int, ...]:
    said = subprocess.run([program, "-v"], capture_output=True, text=True, check=False).stdout
    if not (match := re.search(r"nats-server\D+(\d+)\.(\d+)\.(\d+)", said)):
        raise SagalabError(f"{program} does not say that it is nats-server")
    version = tuple(map(int, match.groups()))
    if version < OLDEST:
        raise SagalabError(f"{said.strip()} is too old: sagalab needs 2.9.10 or later")
    return version


def _unpack_debian_package(target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        work = Path(scratch)
        for folder in ("lists/partial", "cache/archives/partial"):
            (work / folder).mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}/cache"]
        try:
            for command in ([*apt, "update"], [*apt, "download", "nats-server"]):
                subprocess.run(command, cwd=work, check=True, capture_output=True, text=True)
            unpack = ["dpkg-deb", "-x", str(next(work.glob("*.deb"))), "root"]
            subprocess.run(unpack, cwd=work, check=True, capture_output=True, text=True)
        except subprocess.CalledProcessError as error:
            cause = error.stderr.strip().rpartition("\n")[2]
            raise SagalabError(
                f"cannot fetch nats-server ({cause}): try `sudo apt-get install nats-server`"
            ) from None
        (work / "root/usr/sbin/nats-server").replace(target)
