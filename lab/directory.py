"""The files in a lab's directory, and how a command finds the lab to act on.

A persistent lab is started by `up` and runs until `down`. Any other lab exists for one run.
"""

import json
import secrets
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr

from ..coordinator.storage.schema import store_path
from ..shared import SagalabError, Settings
from ..shared.faults.board import Board
from ..shared.locks import file_lock, is_locked
from ..shared.privacy import (
    DEFAULT_DIRECTORY,
    keep_directory_private,
    open_private,
    stores_in,
    write_private,
)
from ..shared.settings import LAB_LOCK, LAB_SETTINGS

# What a lab writes, under names that the user's own files might have too.
_NAMES = (LAB_SETTINGS, "processes.json", "numbers.json", "accepted.txt", "faults", "broker")
_PATTERNS = ("lab.json", "*.books.json", "broker-[1-3]", "coordinator-[1-8]", "chaos-[0-9]*.toml")


class Manifest(BaseModel):
    format: int = 1
    # Whether the lab is persistent.
    standing: bool
    pid: int
    ready: bool = False
    own_broker: bool
    # None for the user's broker, of which it is not known.
    syncs_each_write: bool | None = None
    sagas: list[str]
    participants: list[str]
    external: list[str] = []
    # By participant in PostgreSQL: the identity of its store, which a restart must find again.
    postgres_stores: dict[str, str | None] = {}
    # Whether several coordinators each have a directory of their own.
    has_followers: bool = False
    inspector: str | None = None
    simulated: bool = False
    # When a run ended, by its own clock. A simulated run's dates have no bearing on the real one.
    ended: float | None = None


class LabDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / LAB_LOCK
        self.logs = path / "logs"
        self.faults = path / "faults"

    @classmethod
    def for_run(cls, name: str) -> "LabDirectory":
        """Named so that the latest sorts last. It is not created yet."""
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        unique = f"{time.time_ns() // 10**6 % 1000:03d}{secrets.token_hex(1)}"
        return cls(DEFAULT_DIRECTORY / "runs" / f"{stamp}-{unique}-{name}")

    @classmethod
    def to_inspect(cls, given: Settings) -> "LabDirectory | None":
        """The one that is named, else the persistent lab if it is up, else the latest run.

        None for a deployment, to which the files in the working directory do not belong.
        """
        if "dir" in given.model_fields_set:
            return cls(given.dir)
        if given.nats_url:
            return None
        persistent = cls(DEFAULT_DIRECTORY)
        runs = [lab for lab in map(cls, DEFAULT_DIRECTORY.glob("runs/*")) if lab.is_lab]
        if persistent.is_up or not runs:
            return persistent
        return max(runs, key=lambda lab: lab.path.name)

    @property
    def is_lab(self) -> bool:
        return (self.path / "lab.json").exists()

    @property
    def is_up(self) -> bool:
        return is_locked(self.lock)

    def prepare(self) -> None:
        """Make the directory ready for a lab's files, and keep those from other users."""
        if not self.is_lab and self.path.name != DEFAULT_DIRECTORY.name:
            for path in (self.path / name for name in _NAMES):
                if path.exists():
                    raise SagalabError(f"{path} is in a lab's way: give another --dir")
        if DEFAULT_DIRECTORY in self.path.parents:  # The other runs in it must be private too.
            keep_directory_private(DEFAULT_DIRECTORY)
        keep_directory_private(self.path, self._own_paths)
        self.logs.mkdir(mode=0o700, exist_ok=True)

    def _own_paths(self, path: Path) -> Iterator[Path]:
        yield from stores_in(path)
        if not self.is_lab:
            return
        yield from (path / name for name in _NAMES)
        yield from (found for pattern in _PATTERNS for found in path.glob(pattern))
        logs = {
            self.logs / f"{name}.log"
            for name in ("supervisor", "inspector", "printed", *self.processes())
        }
        yield from [self.logs] if logs >= set(self.logs.glob("*")) else logs

    def board(self) -> Board:
        return Board(self.faults)

    def stores(self, saga_type: str = "*", partition: int = 0) -> list[Path]:
        """More than one for a partition, where coordinators keep separate stores."""
        name = store_path(Path(), saga_type, partition).name
        return [*self.path.glob(name), *self.path.glob(f"coordinator-*/{name}")]

    def manifest(self) -> Manifest | None:
        stored = self._read("lab.json")
        return Manifest.model_validate(stored) if stored else None

    def write_manifest(self, manifest: Manifest) -> None:
        self._write("lab.json", manifest.model_dump())

    def processes(self) -> dict[str, dict[str, Any]]:
        return dict(self._read("processes.json") or {})

    def write_processes(self, processes: dict[str, dict[str, Any]]) -> None:
        self._write("processes.json", processes)

    def settings(self) -> Settings:
        """The settings of the lab's processes, with paths adjusted if the directory has moved."""
        # A lab on SQLite has stored no database, and the environment must not supply one.
        stored = {"database_url": None, **(self._read(LAB_SETTINGS) or {})}
        return Settings(**{**stored, "dir": self.path, "faults": self.faults})

    def write_settings(self, settings: Settings) -> None:
        self._write(LAB_SETTINGS, revealed(settings))

    def saved_ledger(self, participant: str) -> Any:
        """The ledger that was saved at the end of a run, for a participant with no file here."""
        return self._read(f"{participant}.books.json")

    def save_ledger(self, participant: str, ledger: object) -> None:
        self._write(f"{participant}.books.json", ledger)

    def saved_answers(self, participant: str) -> Any:
        """What else was saved of a participant whose database has been dropped."""
        return self._read(f"{participant}.answers.json")

    def save_answers(self, participant: str, answers: object) -> None:
        self._write(f"{participant}.answers.json", answers)

    def each_accepted(self) -> Iterator[tuple[str, str]]:
        """The (type, id) of each start that a client of the lab was told was accepted."""
        if (path := self.path / "accepted.txt").exists():
            with path.open(encoding="utf-8") as lines:
                for line in lines:
                    saga_type, _, saga_id = line.strip().partition("/")
                    yield saga_type, saga_id

    def accepted(self) -> set[tuple[str, str]]:
        return set(self.each_accepted())

    def note_accepted(self, saga_type: str, saga_ids: Iterable[str]) -> None:
        with open_private(self.path / "accepted.txt", "a") as file:
            file.write("".join(f"{saga_type}/{saga_id}\n" for saga_id in saga_ids))

    def take_numbers(self, saga_type: str, count: int, *, from_start: bool = False) -> int:
        """Reserve `count` consecutive numbers for saga ids, and return the first."""
        with file_lock(self.path / "numbers.lock", wait=True):
            used = self._read("numbers.json") or {}
            first = 1 if from_start else used.get(saga_type, 0) + 1
            last = max(used.get(saga_type, 0), first + count - 1)
            self._write("numbers.json", used | {saga_type: last})
        return first

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _write(self, name: str, value: object) -> None:
        write_file(self.path / name, json.dumps(value, indent=2))


def write_file(path: Path, text: str) -> None:
    """Replace the file atomically, with one that only its owner can read."""
    draft = path.with_name(f"{path.name}.draft")
    draft.unlink(missing_ok=True)
    write_private(draft, text)
    draft.replace(path)


def revealed(settings: Settings) -> dict[str, Any]:
    """The settings as a file or the environment gives them, secrets included."""
    values = settings.model_dump(mode="json", exclude_none=True)
    return values | {
        name: value.get_secret_value() for name, value in settings if isinstance(value, SecretStr)
    }


def proxy_name(participant: str) -> str:
    """The name under which an external participant's fault proxy answers `status`."""
    return f"{participant}.detour"  # No participant can have this name.
