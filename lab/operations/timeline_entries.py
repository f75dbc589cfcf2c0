"""The entries of a timeline, and the gaps in which the coordinator's view differs from
the ledgers.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...services import Effect
from ...shared.values import Json, format_amount
from ...shared.wire.messages import undo_id
from .calls import step_of

_NOTABLE_S = 0.25


class State(NamedTuple):
    words: str
    # One of: none, unknown, stands, undone, failed, disputed, unread.
    kind: str


@dataclass(eq=False)
class Entry:
    time: float
    lane: str
    label: str
    # The word that makes it stand out, such as "late" or "dropped".
    mark: str | None = None
    remark: str = ""
    span: Json | None = None
    operation: str | None = None
    # The key of the step or wait that it is about, where the label does not tell.
    step: str | None = None
    # For a message from another saga: that saga, as TYPE/ID.
    relative: str | None = None
    # For a message: the lane that sent it and, if it was traced, the entry that caused it.
    sender: str | None = None
    cause: "Entry | None" = None
    # The span of the fault that delayed or held the message.
    wait: Json | None = None
    arrived: bool = True
    # What changed here for each step: in the coordinator's view, and in the ledger.
    knew: dict[str, State] = field(default_factory=dict)
    truth: dict[str, State] = field(default_factory=dict)


class Gap(NamedTuple):
    """A period in which the coordinator did not know of an effect, or was wrong about one."""

    step: str
    knew: State
    truth: State
    start: Entry
    end: Entry | None = None
    spans_timeout: bool = False

    @property
    def is_wrong(self) -> bool:
        return self.knew.kind != "unknown"

    @property
    def is_notable(self) -> bool:
        """Whether to highlight it. Every effect is briefly unknown while its reply travels."""
        return self.is_wrong or not self.end or self.spans_timeout or self.seconds >= _NOTABLE_S

    @property
    def seconds(self) -> float:
        return (self.end.time if self.end else time.time()) - self.start.time


NOT_ASKED, NOTHING = State("not asked", "none"), State("nothing", "none")
_AT_ODDS = {
    ("unknown", "stands"),
    ("failed", "stands"),
    ("undone", "stands"),
    ("stands", "none"),
    ("stands", "failed"),
}
_PAST = {"charge": "charged", "refund": "refunded", "reserve": "reserved", "release": "released"}


def _ledger_changes(ledger: Json) -> Iterator[tuple[float | None, str, State]]:
    """Yield each change's time (if the ledger has one), its operation id, and the new state."""
    for effect in map(Effect._make, ledger["effects"] or ()):
        size = format_amount(effect.amount_cents) if effect.amount_cents else effect.quantity
        words = f"{_PAST.get(effect.kind, effect.kind)} {size or ''}".strip()
        if effect.kind in ledger["undoes"]:
            yield effect.time, undo_id(effect.operation_id), State(words, "undone")
        else:
            decided = ledger["operations"].get(effect.operation_id, [None] * 4)[3]
            yield effect.time or decided, effect.operation_id, State(words, "stands")
    for operation, (_, action, _, decided) in ledger["operations"].items():
        if action in ("failed", "fenced"):
            yield decided, operation, State("refused" if action == "failed" else action, "failed")
        elif action == "succeeded" and ledger["effects"] is None:
            yield decided, operation, State("lists no effects", "unread")


def add_ledger_changes(entries: list[Entry], participant: str, ledger: Json) -> None:
    by_operation = defaultdict(list)
    for entry in entries:
        by_operation[entry.operation].append(entry)
    for when, operation, state in _ledger_changes(ledger):
        step = step_of(operation)
        # Clocks may disagree, but an effect always happened before the participant reported it.
        heard = [
            m.time
            for m in by_operation[operation]
            if m.sender == participant and step in m.knew
            if m.knew[step].kind == state.kind
        ]
        latest = min(heard, default=time.time()) - 1e-6
        work = [
            m
            for m in by_operation[operation]
            if m.lane == participant and m.span and m.time < latest
            if (m.time <= when <= m.span["end"] if when else not m.mark)
        ]
        if not work:
            # No span covers this effect. For example, the process was killed before it stored the
            # span.
            when = min(when or latest, latest)
            work = [
                Entry(when, participant, state.words, remark="in its ledger", operation=operation)
            ]
            entries += work
        work[-1].truth[step] = state


def find_gaps(entries: list[Entry], steps: list[str]) -> list[Gap]:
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
    return gaps
