"""The directory through which a lab's processes share the fault plan and the record of firings.

Files and not the broker or a store, so that it works while either is the thing that is broken.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from ..locks import file_lock
from ..spans import Span
from .rules import Plan


class Firing(BaseModel):
    number: int
    do: str
    rule: str
    process: str
    pid: int
    time_us: int
    saga: str = ""
    message: str = ""
    message_id: str = ""
    # For a fault that lasts, a second entry tells how it ended.
    ended: str | None = None
    span: Span | None = None


class Board:
    def __init__(self, directory: Path) -> None:
        self._plan_path = directory / "plan.json"
        self._firings_path = directory / "firings.jsonl"
        self._read_bytes = 0

    def plan(self) -> Plan:
        try:
            return Plan.model_validate_json(self._plan_path.read_bytes())
        except FileNotFoundError:
            return Plan()

    def plan_stamp(self) -> tuple[int, int] | None:
        """Changes whenever the plan does."""
        try:
            stat = self._plan_path.stat()
        except FileNotFoundError:
            return None
        return stat.st_ino, stat.st_mtime_ns

    @contextmanager
    def editing(self) -> Iterator[Plan]:
        with file_lock(self._plan_path.with_suffix(".lock"), wait=True):
            plan = self.plan()
            yield plan
            draft = self._plan_path.with_suffix(".draft")
            draft.write_text(plan.model_dump_json(exclude_defaults=True), encoding="utf-8")
            draft.replace(self._plan_path)

    def record(self, firing: Firing) -> None:
        """One appending write, which neither kill -9 nor another process can tear."""
        with self._firings_path.open("ab", buffering=0) as file:
            file.write(firing.model_dump_json(exclude_defaults=True).encode() + b"\n")

    def new_firings(self) -> list[Firing]:
        """Those that this object has not returned before."""
        try:
            with self._firings_path.open("rb") as file:
                file.seek(self._read_bytes)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._read_bytes += len(whole_lines) + len(newline)
        return [Firing.model_validate_json(line) for line in whole_lines.splitlines()]
