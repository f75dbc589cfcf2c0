"""Each schedule is a small, unlisted saga in the log of the type that it starts.

It depends on its records alone, so a reset or a replay decides the same under any later code:

1. The holder appends `Declare` whenever the app's timetable is not the stored one.
2. The deadline fires, and the times that have come join `pending`.
3. The holder calls the app's `request` for the oldest, and appends the result as `Prepared`
   (cluster/schedules.py). So that function may fail, hang or change without stalling anything.
4. The decision on that sends the start through the outbox. The run's id comes from its due time, so
   a repeat starts nothing. It is sent again until the run reports back (scheduled_runs.py).
"""

from functools import cache
from itertools import islice, takewhile
from typing import Literal

from pydantic import BaseModel, Field

from ...shared.values import Id, Json
from ...shared.wire.messages import TYPE_PATTERN, Message, saga_address
from .context import Command, Context
from .cron import check_cron, times_after
from .definition import SCHEDULE_DUE, Definition, deadline, on
from .instance import BUSINESS_KEY, Standing, Verdict
from .saga import Saga
from .scheduled_runs import INQUIRY, OPEN, REJECTED, Reported

Overlap = Literal["allow", "skip"]

CATCH_UP_MAX = 1000
SENT, SKIPPED, MISSED, FAILED = "sent", "skipped", "missed", "failed"
_RECENT_MAX = 10
_UNSTARTED_MAX = 20
# Each keeps its message in the schedule. With this many, later times wait.
_UNANSWERED_MAX = 10
_RESEND_S_MIN, _RESEND_S_MAX = 5, 3600
# So that a handler's time is bounded, however long an outage was.
_COUNTED_MAX = 10_000
# While it waits for the holder. Without a near deadline, a simulation would leap to the next time.
_REMIND_S = 5
_CLOCK_SKEW_S = 60


class Timetable(BaseModel):
    cron: str
    zone: str
    overlap: Overlap
    catch_up: int = Field(ge=1, le=CATCH_UP_MAX)


class Declare(Message, type="schedule.declare"):
    # None once the app no longer has the schedule.
    timetable: Timetable | None


class Prepared(Message, type="schedule.prepared"):
    due: int
    id: Id
    type: str = Field(pattern=TYPE_PATTERN)
    data: Json


class Unprepared(Message, type="schedule.unprepared"):
    due: int
    error: str


class Steer(Message, type="schedule.steer"):
    """From an operator."""

    action: Literal["pause", "resume", "start", "dismiss"]
    by: str
    # For a start: the time that the run is for.
    due: int = Field(default=0, ge=0)


class Run(BaseModel):
    """What became of one due time, or of several in a row that started nothing."""

    due: int
    outcome: str
    id: str | None = None
    note: str = ""
    times: int = 1
    last_due: int | None = None


class ScheduleSaga(Saga):
    """Times are in seconds since 1970."""

    timetable: Timetable | None = None
    is_removed: bool = False
    paused_by: str | None = None
    # Every due time up to this one has been dealt with, or is pending.
    until: int = 0
    # Oldest first: the times that are still to be started, and those that an operator has added.
    pending: list[int] = Field(default_factory=list)
    by_hand: list[int] = Field(default_factory=list)
    # The starts that have been sent, and not answered.
    unanswered: list[Prepared] = Field(default_factory=list)
    # The latest run, while it is open, and when its start was first sent.
    running: Run | None = None
    running_since: int = 0
    # The times that were skipped since it last reported. It may have ended before them.
    skipped: list[int] = Field(default_factory=list)
    recent: list[Run] = Field(default_factory=list)
    # The times that should have started a saga and did not, until an operator dismisses them.
    unstarted: list[Run] = Field(default_factory=list)
    # How many older ones no longer fit in that list.
    unlisted: int = 0

    @property
    def is_active(self) -> bool:
        return not self.is_removed and self.paused_by is None

    @property
    def next_due(self) -> int | None:
        if not (self.timetable and self.is_active):
            return None
        return next(times_after(self.timetable.cron, self.timetable.zone, self.until), None)

    @property
    def wanted(self) -> int | None:
        """The time whose request it waits for."""
        if self._run_in_the_way or len(self.unanswered) >= _UNANSWERED_MAX:
            return None
        return next(iter(self.by_hand or (self.pending if self.is_active else ())), None)

    @property
    def declaration(self) -> Declare:
        return Declare(timetable=None if self.is_removed else self.timetable)

    def standing(self) -> Standing:
        return Standing(status=BUSINESS_KEY)

    @on(Declare, starts=True, repeats=True, after_end=True)
    def on_declare(self, event: Declare, ctx: Context) -> Verdict:
        try:
            if event.timetable:
                check_cron(event.timetable.cron, event.timetable.zone)
        except ValueError as error:
            return self._rest(ctx, ctx.reject(str(error)))
        if event == self.declaration:
            return self._rest(ctx, Verdict.DUPLICATE)
        if event.timetable == self.timetable and self.paused_by is None:
            # In a rolling deploy, older code removes a new schedule whenever it has the partition.
            come, rest = self._times_that_have_come(ctx)
            self._note_unstarted(come, f"the code that ran then did not have the schedule{rest}")
        # What was due before the change belongs to the old timetable.
        self._collect(ctx)
        self._pass_over_the_past(ctx)
        self.timetable = event.timetable or self.timetable
        self.is_removed = event.timetable is None
        if self.is_removed:
            self._note_unstarted(self.pending + self.by_hand, "the schedule was removed")
            self.pending, self.by_hand, self.skipped = [], [], []
        return self._rest(ctx)

    @deadline(SCHEDULE_DUE, after=None)
    def on_due(self, ctx: Context) -> Verdict:
        self._collect(ctx)
        for start in self.unanswered:
            self._send(start, start.type, start.data, ctx)
        return self._rest(ctx)

    @on(Prepared, after_end=True)
    def on_prepared(self, event: Prepared, ctx: Context) -> Verdict:
        if not self._take(event.due):
            return self._rest(ctx, Verdict.DUPLICATE)
        run = Run(due=event.due, outcome=SENT, id=event.id)
        self._send(event, event.type, event.data, ctx)
        self.running, self.running_since = run.model_copy(), int(ctx.now.timestamp())
        self.skipped = []
        self.unanswered.append(event)
        self.unstarted = [one for one in self.unstarted if (one.due, one.times) != (run.due, 1)]
        self._note(run)
        return self._rest(ctx)

    @on(Unprepared, after_end=True)
    def on_unprepared(self, event: Unprepared, ctx: Context) -> Verdict:
        if not self._take(event.due):
            return self._rest(ctx, Verdict.DUPLICATE)
        ctx.note = event.error
        self._note(Run(due=event.due, outcome=FAILED, note=event.error), is_unstarted=True)
        return self._rest(ctx)

    @on(Reported, after_end=True)
    def on_reported(self, event: Reported, ctx: Context) -> Verdict:
        self._collect(ctx)
        others = [start for start in self.unanswered if start.due != event.due]
        is_first, self.unanswered = others != self.unanswered, others
        if self.running and self.running.due == event.due:
            is_open = event.outcome == OPEN
            self.running = Run(due=event.due, outcome=OPEN, id=event.id) if is_open else None
            if not is_open:
                self._add_pending([due for due in self.skipped if due > event.ended_s])
            self.skipped = []
        if event.outcome != REJECTED:
            for run in self.recent:
                if run.id == event.id and run.due == event.due and run.outcome in (SENT, OPEN):
                    run.outcome = event.outcome
        elif is_first:
            self._note(Run(**event.model_dump()), is_unstarted=True)
        return self._rest(ctx)

    @on(Steer, after_end=True)
    def on_steer(self, event: Steer, ctx: Context) -> Verdict:
        self._collect(ctx)
        return self._rest(ctx, self._steer(event, ctx))

    def _steer(self, event: Steer, ctx: Context) -> Verdict:
        match event.action:
            case "dismiss":
                self.unstarted, self.unlisted = [], 0
            case _ if self.is_removed:
                return ctx.reject("the app no longer has this schedule")
            case "pause" if self.is_active:
                self.paused_by = event.by
            case "resume" if not self.is_active:
                self.paused_by = None
                self._pass_over_the_past(ctx)
            case "start" if run := self._run_in_the_way:
                return ctx.reject(f'{run.id} is still open, and the schedule has overlap="skip"')
            case "start" if event.due > ctx.now.timestamp() + _CLOCK_SKEW_S:
                return ctx.reject("that time has not come yet")
            case "start" if event.due not in self.by_hand:
                self.by_hand.append(event.due)
            case _:
                return Verdict.DUPLICATE
        return Verdict.APPLIED

    @property
    def _run_in_the_way(self) -> Run | None:
        return self.running if self.timetable and self.timetable.overlap == "skip" else None

    def _collect(self, ctx: Context) -> None:
        """Deal with the times that have come."""
        if not (self.timetable and self.is_active):
            return
        timetable, (come, rest) = self.timetable, self._times_that_have_come(ctx)
        self._pass_over_the_past(ctx)
        if run := self._run_in_the_way:
            # The times of an outage were due before that run began, so they wait for its end.
            if skipped := [due for due in come if due >= self.running_since]:
                self._note(_in_a_row(skipped, SKIPPED, f"{run.id} was still open{rest}"))
                self.skipped = [*self.skipped, *skipped][: timetable.catch_up]
                if run.outcome == OPEN:  # The broker may have lost the report of its end.
                    self._send(run, INQUIRY, {}, ctx)
            come = [due for due in come if due < self.running_since]
        self._add_pending(come, rest)

    def _add_pending(self, times: list[int], rest: str = "") -> None:
        assert self.timetable
        room = max(0, self.timetable.catch_up - len(self.pending))
        self.pending += times[:room]
        self._note_unstarted(times[room:], f"past catch_up={self.timetable.catch_up}{rest}")

    def _times_that_have_come(self, ctx: Context) -> tuple[list[int], str]:
        """If they are too many to count, the text says so, as the end of a note."""
        assert self.timetable
        now_s = ctx.now.timestamp()
        later = times_after(self.timetable.cron, self.timetable.zone, self.until)
        come = [*islice(takewhile(lambda due: due <= now_s, later), _COUNTED_MAX)]
        rest = f"; likewise all later ones up to {ctx.now:%F %R} UTC"
        return come, rest if len(come) == _COUNTED_MAX else ""

    def _pass_over_the_past(self, ctx: Context) -> None:
        self.until = max(self.until, int(ctx.now.timestamp()))

    def _take(self, due: int) -> bool:
        """False for a copy, and for an answer that a pause has overtaken."""
        if due != self.wanted:
            return False
        self.pending = [one for one in self.pending if one != due]
        self.by_hand = [one for one in self.by_hand if one != due]
        return True

    def _send(self, run: Run | Prepared, message_type: str, data: Json, ctx: Context) -> None:
        assert run.id, "only a run that was started gets messages"
        address = saga_address(self.definition.type, run.id)
        ctx.commands.append(Command(message_type, address, ctx.operation_id(str(run.due)), data))

    def _note_unstarted(self, times: list[int], why: str) -> None:
        if times:
            self._note(_in_a_row(times, MISSED, why), is_unstarted=True)

    def _note(self, run: Run, *, is_unstarted: bool = False) -> None:
        self.recent = [*(one for one in self.recent if one.due != run.due), run][-_RECENT_MAX:]
        if is_unstarted:
            others = (one for one in self.unstarted if (one.due, one.times) != (run.due, run.times))
            self.unstarted = [*others, run]
            if len(self.unstarted) > _UNSTARTED_MAX:
                self.unlisted += self.unstarted.pop(0).times

    def _rest(self, ctx: Context, verdict: Verdict = Verdict.APPLIED) -> Verdict:
        """Ends every record. A schedule is never open work, so nothing waits for it to settle."""
        ctx.ending, now_s = BUSINESS_KEY, int(ctx.now.timestamp())
        wakes_s = [next_due] if (next_due := self.next_due) else []
        if self.wanted is not None:
            wakes_s.append(now_s + _REMIND_S)
        if self.unanswered:  # Each wait is as long as all the earlier ones together.
            waited_s = now_s - self.running_since
            wakes_s.append(now_s + min(max(waited_s, _RESEND_S_MIN), _RESEND_S_MAX))
        if wakes_s:
            ctx.schedule(SCHEDULE_DUE, times=min(wakes_s))
        else:
            ctx.cancel(SCHEDULE_DUE)
        return verdict


@cache
def schedule_saga_of(saga_type: str, version: int) -> type[ScheduleSaga]:
    """It has the type and version of the sagas whose log it shares."""
    saga: type[ScheduleSaga] = type("ScheduleSaga", (ScheduleSaga,), {"__module__": __name__})
    saga.definition = Definition(saga_type, version)
    saga._define(saga.definition)
    return saga


def _in_a_row(times: list[int], outcome: str, note: str) -> Run:
    last_due = max(times) if times[1:] else None
    return Run(due=min(times), outcome=outcome, note=note, times=len(times), last_due=last_due)
