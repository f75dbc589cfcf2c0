"""Decides, inside a process, which faults hit, and records each firing."""

import math
import threading
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from ..host import monotonic, this_host, wait_while, wall_time
from ..ids import random_hex
from ..tracing.spans import Span, now_us, parse_traceparent
from ..tracing.tracer import Tracer
from ..wire.envelope import Envelope
from .board import Attempt, Board, Firing
from .rules import Armed, FaultPlan, Rule

REFRESH_S = 0.05
RELEASE_POLL_S = 0.25
_READS_AFTER_COMMIT, _RARE_AFTER_S, _SHARE_OF_FREQUENT = 16, 0.5, 0.02

# For the `contradict` fault: the type and data of the opposite outcome, by outcome and operation.
Opposites = dict[str, dict[str, tuple[str, dict[str, object]]]]


class InjectedFault(RuntimeError):
    """What a `raise` rule makes a handler throw."""


class Hit(NamedTuple):
    armed: Armed
    firing: Firing
    # The wait that was drawn for this firing.
    wait_s: float

    @property
    def rule(self) -> Rule:
        return self.armed.rule


class Injector:
    def __init__(self, directory: Path | None, process: str, tracer: Tracer) -> None:
        self._rules: dict[int, Armed] = {}
        self._fresh_until = 0.0
        self.opposites: Opposites = {}
        self._board = Board(directory) if directory else None
        self._process = process
        self._tracer = tracer
        self._plan = FaultPlan()
        self._reads_at_risk = 0
        # By statement: when a coordinator last read its store with it.
        self._read_at: dict[str, float] = {}
        self._stamp: object = None
        self._attempts: Counter[tuple[int, str, str]] = Counter()
        self._fired: Counter[tuple[int, str]] = Counter()
        self._lock = threading.Lock()  # Handlers ask from threads of their own.

    @property
    def rules(self) -> dict[int, Armed]:
        """The rules in force. They are read when needed, so an idle process does not poll."""
        self._refresh()
        return self._rules

    def _refresh(self) -> None:
        if self._board and (now := monotonic()) >= self._fresh_until:
            if (stamp := self._board.plan_stamp()) != self._stamp:
                self._plan = self._board.plan()
                self._rules = {
                    n: a for n, a in self._plan.in_force().items() if not a.rule.is_timed
                }
            # The first saga starts as soon as the lab is ready, and must find its crash points.
            is_ready = all(armed.since for armed in self._rules.values())
            self._stamp, self._fresh_until = stamp, now + REFRESH_S if is_ready else 0.0

    def detour(self, subject: str) -> str:
        return self._plan.detours.get(subject, subject)

    def hits(self, kinds: Collection[str], message: Envelope) -> list[Hit]:
        """The firings of rules of these kinds on one sending or handling of a message."""
        candidates = [armed for armed in self.rules.values() if armed.rule.do in kinds]
        return [hit for armed in candidates if (hit := self._fire(armed, message))]

    def crash_point(self, point: str, messages: Iterable[Envelope]) -> None:
        for armed in self.rules.values():
            rule = armed.rule
            applies = rule.point == point and rule.process in (self._process, self._tracer.service)
            # A schedule is declared before the lab is ready, and a death then would end the lab.
            if applies and armed.since and any(self._fire(armed, message) for message in messages):
                this_host().die() if rule.do == "crash" else this_host().freeze()

    def disturb_disk(self, error: type[Exception]) -> None:
        """Apply `fail-disk`. Call it within a transaction, with the error that its store raises."""
        if self._board:
            self._refresh()
            if self._process in self._plan.failing_disks:
                raise error("disk I/O error, injected by a fault")
            self._reads_at_risk = _READS_AFTER_COMMIT if self._plan.failing_reads else 0

    def disturb_read(self, sql: str, error: type[Exception]) -> None:
        """Apply a `fail-disk` that has a `probability`.

        It strikes just after a commit, when the store has changed and what is cached has not. A
        statement that runs all the time is mostly spared, or the rare ones would never be reached.
        """
        is_rare = self._read_at.get(sql, -math.inf) < monotonic() - _RARE_AFTER_S
        self._read_at[sql] = monotonic()
        if self._reads_at_risk:
            self._reads_at_risk -= 1
            share = dict(self._plan.failing_reads).get(self._process, 0)
            if this_host().dice().random() < share * (1 if is_rare else _SHARE_OF_FREQUENT):
                raise error("disk I/O error, injected by a fault")

    def disturb_handler(self, message: Envelope) -> None:
        """Apply `raise` and `hang` faults. Call it on the handler's own thread."""
        for hit in self.hits(("raise", "hang"), message):
            if hit.rule.do == "raise":
                raise InjectedFault(f"injected by fault {hit.armed.number}: {hit.rule}")
            wakes_at = monotonic() + (hit.wait_s or math.inf)
            while monotonic() < wakes_at and not self.is_released(hit):
                this_host().sleep(0.02)
            self.conclude(hit, "woke")

    def is_released(self, hit: Hit) -> bool:
        """Whether `fault release` or `fault clear` has ended it.

        The end of the rule's `for` also ends a wait that has no length of its own.
        """
        armed = self.rules.get(hit.armed.number)
        if armed is None or armed.releases > hit.armed.releases:
            return True
        return not hit.wait_s and armed.window(wall_time()) == "over"

    async def wait_out(self, hit: Hit) -> None:
        """Sleep for the duration of a `delay` or `slow` fault, or until it is released."""
        elapsed = await wait_while(lambda: not self.is_released(hit), hit.wait_s, RELEASE_POLL_S)
        self.conclude(hit, "elapsed" if elapsed else "released")

    def conclude(self, hit: Hit, how: str) -> None:
        """Record the end of a fault that has lasted."""
        self._record(hit.firing.end(how))

    def _fire(self, armed: Armed, message: Envelope) -> Hit | None:
        rule = armed.rule
        if not rule.matches(message.type, message.subject) or armed.window(wall_time()) != "open":
            return None
        with self._lock:
            attempt = self._fired_attempt(armed, message)
            if attempt is None:
                return None
            firing = self._firing(armed, message)
            self._record(firing)
        share = self._plan.chance(armed, message.subject, message.type, attempt, "jitter")
        return Hit(armed, firing, rule.wait_s(share))

    def _fired_attempt(self, armed: Armed, message: Envelope) -> int | None:
        """If the rule fires on this message, the number of this attempt at it.

        Attempts are counted in the shared directory, so that a restart or takeover changes no
        answer.
        """
        assert self._board, "there are no rules without a board"
        for number, saga, kind, fired in self._board.new_attempts():
            self._attempts[number, saga, kind] += 1
            if fired:
                self._fired.update({(number, saga), (number, "")})
        rule, saga, kind = armed.rule, message.subject, message.type
        times = rule.times or (1 if rule.point else math.inf)
        if self._fired[armed.number, "" if rule.point else saga] >= times:
            return None
        attempt = self._attempts[armed.number, saga, kind] + 1
        fires = self._plan.chance(armed, saga, kind, attempt) < rule.probability
        self._board.note(Attempt(armed.number, saga, kind, fires))
        return attempt if fires else None

    def _firing(self, armed: Armed, message: Envelope) -> Firing:
        rule, moment, cause = armed.rule, now_us(), parse_traceparent(message.traceparent)
        span = None
        if self._tracer.enabled and (cause is None or cause.sampled):
            attributes = {
                "fault.do": rule.do,
                "fault.rule": armed.words,
                "saga.message": message.type,
                "messaging.message.id": message.id,
                "messaging.message.conversation_id": message.subject,
            }
            # A client's message has no trace yet, so the viewer attaches this span to the root.
            trace_id, parent_id = cause[:2] if cause else ("", None)
            name = f"fault {rule.do} {rule.point or message.type}"
            service = self._tracer.service
            where = (message.subject, trace_id, random_hex(16), parent_id, service, name)
            span = Span(*where, moment, moment, attributes)
        return Firing(
            number=armed.number,
            do=rule.do,
            rule=armed.words,
            process=self._process,
            pid=this_host().pid(),
            time_us=moment,
            saga=message.subject,
            message=message.type,
            message_id=message.id,
            span=span,
        )

    def _record(self, firing: Firing) -> None:
        assert self._board, "there are no rules without a board"
        self._board.record(firing)
        lasts = firing.do in ("delay", "hold", "hang", "slow")
        if firing.span and firing.span.trace_id and (firing.ended or not lasts):
            self._tracer.export([firing.span])
