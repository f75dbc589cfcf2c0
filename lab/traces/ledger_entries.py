"""Places what a participant's ledger says among the entries of a timeline.

An effect is drawn at the ledger's own time. The time at which the participant recorded it is no
substitute, since a provider can act long before its answer arrives.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...services import Effect
from ...services.runtime.books import Books
from ...shared.values import format_amount
from ...shared.wire.messages import undo_id
from ..reading.clock import lab_time
from .cut_off_calls import CUT_OFF, has_outcome
from .spans import TracedSpan
from .timeline_entries import TIME_NOT_KNOWN, State, TimelineEntry

# An effect this soon after the start of its call is drawn on the call's row.
_SAME_MOMENT_S = 0.02
_PAST = {"charge": "charged", "refund": "refunded", "reserve": "reserved", "release": "released"}


class _Change(NamedTuple):
    operation: str
    state: State
    time: float | None
    # Whether the participant has recorded it as done and, if that is known, when.
    is_recorded: bool = True
    recorded_at: float | None = None


def _changes(ledger: Books) -> Iterator[_Change]:
    for effect in map(Effect._make, ledger["effects"] or ()):
        size = format_amount(effect.amount_cents) if effect.amount_cents else effect.quantity
        words = f"{_PAST.get(effect.kind, effect.kind)} {size or ''}".strip()
        _, action, undo, decided = ledger["operations"].get(effect.operation_id, [None] * 4)
        if effect.kind in ledger["undoes"]:
            state = State(words, "undone")
            yield _Change(undo_id(effect.operation_id), state, effect.time, undo == "done")
        elif action == "succeeded":
            yield _Change(effect.operation_id, State(words, "stands"), effect.time, True, decided)
        else:
            yield _Change(effect.operation_id, State(words, "stands"), effect.time, False)
    for operation, (_, action, _, decided) in ledger["operations"].items():
        if action in ("failed", "fenced"):
            state = State("refused" if action == "failed" else action, "failed")
            yield _Change(operation, state, decided)
        elif action == "succeeded" and ledger["effects"] is None:
            yield _Change(operation, State("lists no effects", "unread"), decided)


def add_ledger_changes(
    entries: list[TimelineEntry], participant: str, ledger: Books, key_of: Callable[[str], str]
) -> None:
    """`key_of` gives the key of an operation's step."""
    placer = _Placer(entries, participant, key_of)
    for change in _changes(ledger):
        placer.place(change)


class _Placer:
    def __init__(
        self, entries: list[TimelineEntry], participant: str, key_of: Callable[[str], str]
    ) -> None:
        self._key_of = key_of
        self._entries = entries
        self._participant = participant
        self._about = defaultdict(list)
        self._first_sent: dict[str, TimelineEntry] = {}
        for entry in entries:
            self._about[entry.operation].append(entry)
            for operation in entry.sent:
                self._first_sent.setdefault(operation, entry)
        self._timeouts = [entry.time for entry in entries if entry.mark == "timeout"]
        # The spans that took on a command whose work was then done outside their transaction.
        self._continued = {m.span["parent_id"] for m in entries if m.span and _continues(m.span)}
        self._placed: set[tuple[str, str]] = set()

    def place(self, change: _Change) -> None:
        step, latest = self._key_of(change.operation), self._latest(change)
        work = [
            entry
            for entry in self._about[change.operation]
            if entry.lane == self._participant and entry.span and entry.time < latest
        ]
        is_effect = change.state.kind in ("stands", "undone")
        # A time after `latest` comes from a clock that is ahead, and tells nothing.
        if not is_effect or (change.time and change.time <= latest):
            when = min(change.time or latest, latest)
            covering = [entry for entry in work if self._covers(entry, when)]
            entry = covering[-1] if covering else self._add(change, when, "in its ledger")
            entry.truth[step] = change.state
        elif transactions := [entry for entry in work if self._has_made(entry, change)]:
            transactions[-1].truth[step] = change.state
        else:
            self._place_untimed(change, work, latest)

    def _latest(self, change: _Change) -> float:
        """Clocks may disagree, but an effect always happened before the participant reported it."""
        step, kind = self._key_of(change.operation), change.state.kind
        heard = [
            entry.time
            for entry in self._about[change.operation]
            if entry.sender == self._participant and step in entry.knew
            if entry.knew[step].kind in (kind, "due" if kind == "stands" else kind)
        ]
        # A report accounts for one effect. If the ledger has a second, that may have come later.
        is_second = (change.operation, kind) in self._placed
        self._placed.add((change.operation, kind))
        return (lab_time() if is_second or not heard else min(heard)) - 1e-6

    def _covers(self, entry: TimelineEntry, when: float) -> bool:
        """Whether a change at this time can be drawn on the row of this work."""
        assert entry.span
        if not entry.time <= when <= entry.span["end"] or entry.mark == CUT_OFF:
            return False
        # A call's row stands at its start, and the provider may have acted much later.
        is_later = when - entry.time > _SAME_MOMENT_S
        is_later |= any(entry.time < timeout < when for timeout in self._timeouts)
        return not ("saga.call" in entry.span["attributes"] and is_later)

    def _has_made(self, entry: TimelineEntry, change: _Change) -> bool:
        """Whether the effect was made in this entry's transaction, and so has its time."""
        assert entry.span
        has_run = entry.span["attributes"].get("saga.admission") == "run"
        return has_run and change.is_recorded and entry.span["span_id"] not in self._continued

    def _place_untimed(self, change: _Change, work: list[TimelineEntry], latest: float) -> None:
        """It happened after it was asked for, and before the first sign that it had."""
        step = self._key_of(change.operation)
        answers = [m.span["end"] for m in work if m.span and has_outcome(m.span)]
        by = min([latest, change.recorded_at or latest, *answers])
        taken_on = [entry for entry in work if entry.arrived and not entry.mark]
        asked = taken_on[0] if taken_on else self._first_sent.get(change.operation)
        if asked and asked.time < by:
            asked.truth[step] = TIME_NOT_KNOWN
        untimed = change.state._replace(is_timed=False)
        self._add(change, by, "by now, at the latest").truth[step] = untimed

    def _add(self, change: _Change, when: float, remark: str) -> TimelineEntry:
        entry = TimelineEntry(when, self._participant, change.state.words, remark=remark)
        entry.operation = change.operation
        self._entries.append(entry)
        return entry


def _continues(span: TracedSpan) -> bool:
    is_call = span["name"].startswith(("call ", "webhook "))
    return bool(is_call or span["attributes"].get("fault.do") == "slow")
