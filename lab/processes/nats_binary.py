"""Finds the `nats-server` program, or unpacks Debian's package of it without root.

`python -m sagalab.lab.processes.nats_binary SUITE` prints the path of one Debian suite's server.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ...shared.errors import SagalabError
from ...shared.locks import file_lock

OLDEST = (2, 9, 10)
# The Debian suite with the newest server. Its program also runs on Debian 12 and 13.
NEWEST_SUITE = "forky"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_SUITE_ALIASES = ("oldstable", "stable", "testing", "unstable", "sid")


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
    if _debian_mirrors():
        try:
            return packaged_server(NEWEST_SUITE)
        except SagalabError as error:
            print(f"Using this system's older nats-server for now: {error}", file=sys.stderr)
    try:
        return packaged_server(None)
    except SagalabError as error:
        raise SagalabError(f"{error}: try `sudo apt-get install nats-server`") from None


def version_of(program: Path) -> tuple[int, ...]:
    said = subprocess.run([program, "-v"], capture_output=True, text=True, check=False).stdout
    if not (match := re.search(r"nats-server\D+(\d+)\.(\d+)\.(\d+)", said)):
        raise SagalabError(f"{program} does not say that it is nats-server")
    version = tuple(map(int, match.groups()))
    if version < OLDEST:
        raise SagalabError(f"{said.strip()} is too old: sagalab needs 2.9.10 or later")
    return version


def packaged_server(suite: str | None) -> Path:
    """The server of a Debian suite, or with None of this system's own release. Fetched once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sagalab")
    program = cache / (f"{suite}/nats-server" if suite else "nats-server")
    with file_lock(program.with_suffix(".lock"), wait=True):
        if not program.exists():
            print(f"Unpacking nats-server into {program.parent} (once)", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
                unpacked = _unpack(suite, Path(scratch))
                version_of(unpacked)  # A program that cannot run here must not be kept.
                unpacked.replace(program)
    return program


def _debian_mirrors() -> list[str]:
    """Where apt gets this system's own release from. Empty on anything but Debian."""
    if (
        not shutil.which("apt-get")
        or (system := platform.freedesktop_os_release())["ID"] != "debian"
    ):
        return []
    ask = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    listed = subprocess.run([*ask, "Component: main"], capture_output=True, text=True, check=False)
    own = (system.get("VERSION_CODENAME"), *_SUITE_ALIASES)
    sources = [line.partition(" ") for line in listed.stdout.splitlines()]
    return sorted({uri for release, _, uri in sources if release in own})


def _unpack(suite: str | None, work: Path) -> Path:
    """apt keeps its lists under `work`, so the system's own are left as they are."""
    for folder in ("lists/partial", "cache/archives/partial", "sources.list.d"):
        (work / folder).mkdir(parents=True)
    options = [f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}/cache", "Acquire::Retries=1"]
    if suite:
        if not (mirrors := _debian_mirrors()):
            raise SagalabError(
                f"cannot fetch {suite}'s nats-server: apt uses no Debian mirror here"
            )
        # Another vendor's repository may be among them. Debian's keys accept only Debian's.
        lines = [f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n" for mirror in mirrors]
        (work / "sources.list").write_text("".join(lines))
        options += [
            f"Dir::Etc::SourceList={work}/sources.list",
            f"Dir::Etc::SourceParts={work}/sources.list.d",
            "Acquire::Languages=none",
            "APT::Default-Release=",
        ]
    apt = ["apt-get", *(f"-o{option}" for option in options)]
    said = ""

    def succeeds(*command: str) -> bool:
        nonlocal said
        ran = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
        said = said or (ran.stderr.strip().rpartition("\n")[2] if ran.returncode else "")
        return ran.returncode == 0

    succeeds(*apt, "update", "--error-on=any")  # One source may fail while another has the package.
    if not (
        succeeds(*apt, "download", "nats-server")
        and succeeds("dpkg-deb", "-x", str(next(work.glob("*.deb"))), "root")
    ):
        raise SagalabError(f"cannot fetch nats-server{f' from {suite}' if suite else ''} ({said})")
    return work / "root/usr/sbin/nats-server"


if __name__ == "__main__":
    try:
        print(packaged_server(sys.argv[1]))
    except SagalabError as error:
        sys.exit(str(error))
