"""When a deadline is due. Every node, and every replay, must come to the same answer.

A deadline counts from the broker's timestamp on the record that armed it. The exception is a
record that also sent commands: its deadlines count from the sending, or else a backlog would time
out steps that had only just left. The holder notes in the lease which records it handled late,
so that a follower, or a replay after a reset, can work out when their commands were sent.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...shared.values import DURATION_S_MAX
from ..core.definition import Definition
from ..core.records import Entry

# A record that is handled sooner than this after it was stored counts as handled at once.
PROMPT_US = 100_000
LATE_SENDINGS_MAX = 64


class LateSending(NamedTuple):
    """Records from one position to another, whose commands were sent late."""

    first: int
    last: int
    sent_us: int


class DueTimes:
    def __init__(self, definition: Definition, overrides: Mapping[str, float]) -> None:
        self.late_sendings: list[LateSending] = []
        self._latest: LateSending | None = None
        self._definition = definition
        self._overrides = overrides

    def note_sending(self, entries: Sequence[Entry], now_us: int, *, after: int) -> None:
        """The holder is about to send these entries' commands, for the first time past `after`."""
        late = [
            record.position
            for entry in entries
            if entry.decision.commands
            and now_us - (record := entry.item.record).time_us > PROMPT_US
            and record.position is not None
            and record.position > after
        ]
        if not late:
            return
        backlog, earlier = LateSending(min(late), max(late), now_us), self.late_sendings
        if (
            earlier
            and earlier[-1] is self._latest
            and earlier[-1].sent_us // 10**6 == now_us // 10**6
        ):
            backlog, earlier = backlog._replace(first=min(earlier[-1].first, *late)), earlier[:-1]
        self.late_sendings = [*earlier, backlog][-LATE_SENDINGS_MAX:]
        self._latest = backlog

    def note_unparking(self, entries: Sequence[Entry], now_us: int) -> None:
        """These records were late by themselves, and the records between them were not."""
        positions = {entry.item.record.position for entry in entries if entry.decision.armed}
        alone = [LateSending(position, position, now_us) for position in positions if position]
        self.late_sendings = [*self.late_sendings, *alone][-LATE_SENDINGS_MAX:]

    def sent_us(self, position: int | None, stored_us: int) -> int:
        """When the commands of a record that has been handled before were sent."""
        late = (b.sent_us for b in self.late_sendings if b.first <= (position or 0) <= b.last)
        return max([stored_us, *late])

    def due_us(self, saga: str, deadline: str, times: float, from_us: int) -> int | None:
        """None for a deadline that has no duration."""
        wait_s = self._definition.wait_s(saga, deadline, times, self._overrides)
        return None if wait_s is None else from_us + int(1e6 * min(wait_s, DURATION_S_MAX))
