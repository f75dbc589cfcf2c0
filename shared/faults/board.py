"""The directory through which a lab's processes share the fault plan and the record of firings.

A firing is one occasion on which a fault rule took effect. Both are kept in files, so that they
still work while the broker or a store is the thing that is broken.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from ..locks import file_lock
from ..tracing.spans import Span, now_us
from .rules import FaultPlan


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
    # For a fault that strikes storage: its stream, bucket or log, and the saga type, if only one.
    target: str = ""
    saga_type: str = ""
    # The fault could not be injected, and `ended` says why. Such a firing has only this entry.
    failed: bool = False
    # A fault that lasts gets a second entry, which says how it ended.
    ended: str | None = None
    ended_us: int | None = None
    span: Span | None = None

    def end(self, how: str) -> Self:
        """The entry that ends this firing. Its span covers the whole duration."""
        moment, span = now_us(), self.span
        if span:
            span = span._replace(end_us=moment, attributes={**span.attributes, "fault.ended": how})
        return self.model_copy(update={"ended": how, "ended_us": moment, "span": span})

    def fail(self, why: str) -> Self:
        return self.end(why).model_copy(update={"failed": True})


class Attempt(NamedTuple):
    """A message that a rule matched, and whether the rule then fired."""

    number: int
    saga: str
    message: str
    fired: bool


class _Journal:
    """A file of lines that all processes append to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_bytes = 0

    def append(self, line: bytes) -> None:
        """Use a single write, so that neither kill -9 nor another process can split the line."""
        with self._path.open("ab", buffering=0) as file:
            file.write(line + b"\n")

    def new_lines(self) -> list[bytes]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._read_bytes)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._read_bytes += len(whole_lines) + len(newline)
        return whole_lines.splitlines()


class Board:
    def __init__(self, directory: Path) -> None:
        self._plan_path = directory / "plan.json"
        self._firings = _Journal(directory / "firings.jsonl")
        self._attempts = _Journal(directory / "attempts.jsonl")

    def plan(self) -> FaultPlan:
        try:
            return FaultPlan.model_validate_json(self._plan_path.read_bytes())
        except FileNotFoundError:
            return FaultPlan()

    def plan_stamp(self) -> bytes | None:
        """Changes whenever the plan does."""
        try:
            return self._plan_path.read_bytes()
        except FileNotFoundError:
            return None

    @contextmanager
    def editing(self) -> Iterator[FaultPlan]:
        with file_lock(self._plan_path.with_suffix(".lock"), wait=True):
            plan = self.plan()
            yield plan
            draft = self._plan_path.with_suffix(".draft")
            draft.write_text(plan.model_dump_json(exclude_defaults=True), encoding="utf-8")
            draft.replace(self._plan_path)

    def record(self, firing: Firing) -> None:
        self._firings.append(firing.model_dump_json(exclude_defaults=True).encode())

    def new_firings(self) -> list[Firing]:
        """The firings that this object has not returned before."""
        return [Firing.model_validate_json(line) for line in self._firings.new_lines()]

    def note(self, attempt: Attempt) -> None:
        self._attempts.append(to_json(attempt))

    def new_attempts(self) -> list[Attempt]:
        return [Attempt(*from_json(line)) for line in self._attempts.new_lines()]
