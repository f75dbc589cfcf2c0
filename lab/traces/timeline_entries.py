"""The entries of a timeline, and the gaps in which the coordinator's view differs from
the ledgers.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..reading.clock import lab_time
from .spans import TracedSpan

_NOTABLE_S = 0.25


class State(NamedTuple):
    words: str
    # One of: none, unknown, stands, due (it stands, and is to be undone), undone, failed, disputed,
    # unread.
    kind: str
    # False if the ledger has no time for it. It then happened at this entry or earlier.
    is_timed: bool = True


@dataclass(eq=False)
class TimelineEntry:
    time: float
    lane: str
    label: str
    # The word that makes it stand out, such as "late" or "dropped".
    mark: str | None = None
    remark: str = ""
    span: TracedSpan | None = None
    operation: str | None = None
    # The key of the step or wait that it is about, where the label does not tell.
    step: str | None = None
    # For a message from another saga: that saga, as TYPE/ID.
    relative: str | None = None
    # For a message: the lane that sent it and, if it was traced, the entry that caused it.
    sender: str | None = None
    cause: "TimelineEntry | None" = None
    # The span of the fault that delayed or held the message.
    wait: TracedSpan | None = None
    arrived: bool = True
    # The operations for which the coordinator sent a message here.
    sent: set[str] = field(default_factory=set)
    # What changed here for each step: in the coordinator's view, and in the ledger.
    knew: dict[str, State] = field(default_factory=dict)
    truth: dict[str, State] = field(default_factory=dict)


class Gap(NamedTuple):
    """A period in which the coordinator did not know of an effect, or was wrong about one."""

    step: str
    knew: State
    truth: State
    start: TimelineEntry
    end: TimelineEntry | None = None
    spans_timeout: bool = False

    @property
    def is_wrong(self) -> bool:
        return self.knew.kind != "unknown" and not self.is_unconfirmed

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it is about a compensation that has happened, and is still thought to be due."""
        return (self.knew.kind, self.truth.kind) == ("due", "undone")

    @property
    def is_notable(self) -> bool:
        """Whether to highlight it. Every effect is briefly unknown while its reply travels."""
        return self.is_wrong or not self.end or self.spans_timeout or self.seconds >= _NOTABLE_S

    @property
    def seconds(self) -> float:
        return (self.end.time if self.end else lab_time()) - self.start.time


NOT_ASKED, NOTHING = State("not asked", "none"), State("nothing", "none")
TIME_NOT_KNOWN = State("time not known", "unread")
_AT_ODDS = {
    ("unknown", "stands"),
    ("failed", "stands"),
    ("undone", "stands"),
    ("stands", "none"),
    ("stands", "failed"),
    ("due", "none"),
    ("due", "failed"),
    ("due", "undone"),
}


def find_gaps(entries: list[TimelineEntry], steps: list[str]) -> list[Gap]:
    gaps: list[Gap] = []
    for step in steps:
        knew, truth, is_open = NOT_ASKED, NOTHING, False
        for entry in entries:
            if is_open and entry.mark == "timeout":
                gaps[-1] = gaps[-1]._replace(spans_timeout=True)
            if step in entry.knew or step in entry.truth:
                knew, truth = entry.knew.get(step, knew), entry.truth.get(step, truth)
                if is_open:
                    gaps[-1] = gaps[-1]._replace(end=entry)
                if is_open := (knew.kind, truth.kind) in _AT_ODDS:
                    gaps.append(Gap(step, knew, truth, entry))
    # Once a compensation is confirmed, it no longer matters how long the confirmation took.
    return [gap for gap in gaps if not (gap.is_unconfirmed and gap.end)]
