"""The digest of every message that the broker takes or sends, and of its time."""

import hashlib
from collections.abc import Callable

from ..scheduler import Scheduler


class Traffic:
    def __init__(self, scheduler: Scheduler) -> None:
        self.messages = 0
        # Text that may differ between equal runs, such as the run's directory.
        self.ignored: list[bytes] = []
        # Gets each entry, so that two runs with different digests can be compared.
        self.tap: Callable[[bytes], object] | None = None
        self._scheduler = scheduler
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def record(self, way: str, subject: str, reply: str, head: bytes, body: bytes) -> None:
        line = f"{self._scheduler.calendar_us} {way} {subject} {reply} ".encode()
        entry = b"".join((line, head, body, b"\n"))
        for text in self.ignored:
            entry = entry.replace(text, b"")
        self.messages += 1
        self._hash.update(entry)
        if self.tap:
            self.tap(entry)
