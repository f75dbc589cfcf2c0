"""One run of a workflow's function: a small scheduler for its coroutines. It does no I/O.

The function stops at each call that needs an answer, and `deliver` resumes the branch that waits
for it. Nothing else resumes a branch. So giving a new run the same answers in the same order
brings it to the same place, which is how a workflow is restored.
"""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b
from types import TracebackType
from typing import Any, TypeVar

from ...shared.errors import describe
from ...shared.values import Json
from ..steps.calls import STEP_KINDS, Call, Progress
from .business_keys import Key
from .errors import StepRefused, WorkflowError, severity

T = TypeVar("T")

CALLS_MAX = 10_000
# More predecessors than this are stored once, as a join, so that the plan grows linearly.
_PREDECESSORS_MAX = 4
# Finding out whether the function catches a failure of `flow.all` takes a run from the top. A line
# whose failures have been caught this often is taken to catch the rest, which keeps loops linear.
_TRIALS_FOR_A_LINE_MAX = 16


@dataclass(slots=True, eq=False)
class Request:
    """A call as the running function makes it."""

    key: str
    call: Call
    # Turns the stored answer into what the `await` returns, or an exception for it to raise.
    read: Callable[[Json | None, bool], Any] = lambda answer, is_refusal: None
    timeout_s: float | None = None
    # Whether the stored call under this key is the same call.
    matches: Callable[[Call], bool] = lambda stored: True
    # For a wait, in place of a duration.
    until: datetime | None = None
    # For `continue_as_new`: the business keys that the next round does without.
    release: Sequence[Key] = ()
    is_in_all: bool = False
    # The line of the function that made it, if the call is new.
    origin: TracebackType | None = None

    def mistake(self, problem: str) -> WorkflowError:
        """An error whose traceback ends at the call, though it is found after the function ran."""
        return WorkflowError(problem).with_traceback(self.origin)


@dataclass(slots=True, eq=False)
class _Fork:
    """`flow.all`, which waits for its branches."""

    awaitables: Sequence[Awaitable[Any]]
    # Where the function called it.
    line: object = None
    limit: int | None = None
    lists_refusals: bool = False
    parent: "_Branch | None" = None
    branches: list["_Branch"] = field(default_factory=list)
    started: int = 0
    unfinished: int = 0
    failure: Exception | None = None


@dataclass(slots=True, eq=False)
class _Branch:
    steps: Generator[Any, Any, Any]
    after: tuple[str, ...] = ()
    fork: _Fork | None = None
    result: Any = None


class _Suspension:
    """The only thing that a workflow's coroutines may wait on."""

    def __init__(self, execution: "Execution", reason: Request | _Fork | None) -> None:
        self.execution = execution
        self.reason = reason

    def __await__(self) -> Generator["_Suspension", Any, Any]:
        if self.execution.is_discarded:
            raise GeneratorExit
        try:
            return (yield self)
        except GeneratorExit:
            # The garbage collector may be what closes it. Its `finally` blocks must do nothing.
            self.execution.is_discarded = True
            raise


class Execution:
    def __init__(self, stored: Mapping[str, Progress]) -> None:
        # Calls that the function has made and that are not stored yet.
        self.new: list[Request] = []
        # By the key of each `receive` whose question the function has answered.
        self.replies: list[tuple[str, Json]] = []
        self.joins: dict[str, tuple[str, ...]] = {}
        self.has_returned = False
        self.result: Any = None
        self.raised: Exception | None = None
        self.is_discarded = False
        self.calls_made = 0
        # A `flow.all` is added here each time that it holds a failure back for the siblings. The
        # workflow counts how many of these it has judged.
        self.held: list[_Fork] = []
        self.judged = 0
        self._times_held: dict[object, int] = {}
        self._fails_fast = False
        # It stays suspended while other functions run, so a context that it enters is its own.
        self._context = copy_context()
        self._stored = stored
        self._mistake: Exception | None = None
        self._keys: set[str] = set()
        self._waiting: dict[str, tuple[_Branch, Request]] = {}
        self._unawaited: dict[Request | _Fork, Coroutine[Any, Any, Any]] = {}
        self._branches: dict[_Branch, None] = {}
        self._runnable: list[tuple[_Branch, Any]] = []

    # What `Flow` calls, from inside the function.

    def request(self, make: Callable[[], Request]) -> Coroutine[Any, Any, Any]:
        """`make` may raise. The function is then left waiting, so it cannot catch the error."""
        request = self._checked(make)
        return self._suspend(request)

    def notify(self, make: Callable[[], Request]) -> None:
        if (request := self._checked(make)) and request.key not in self._stored:
            self.new.append(request)

    def reply(self, make: Callable[[], tuple[str, Json]]) -> None:
        if reply := self._guarded(make):
            self.replies.append(reply)

    def fork(
        self, awaitables: Sequence[Awaitable[Any]], limit: int | None, *, lists_refusals: bool
    ) -> Coroutine[Any, Any, Any]:
        self.calls_made += 1
        frame = sys._getframe(2)
        if limit is not None and (type(limit) is not int or limit < 1):
            problem = f"the limit of flow.all is a whole number from 1, not {limit!r}"
            self._mistake = self._mistake or WorkflowError(problem).with_traceback(
                _calling_line(None)
            )
            limit = None
        return self._suspend(
            _Fork(awaitables, (frame.f_code, frame.f_lasti), limit, lists_refusals)
        )

    # What the workflow calls. These raise `WorkflowError`.

    def start(self, function: Coroutine[Any, Any, Any]) -> None:
        self._run(self._branch(function.__await__()), None)

    def deliver(self, key: str, stored: Json | None, *, is_refusal: bool) -> None:
        if key not in self._waiting:
            raise _not_reached(key, self._stored[key].call)
        branch, request = self._waiting.pop(key)
        try:
            answer = request.read(stored, is_refusal)
        except Exception as error:
            raise WorkflowError(
                f"the answer to {key!r} cannot be read: {describe(error)}"
            ) from error
        self._run(branch, answer)

    def release(self, index: int) -> None:
        """For a trial run: raise a held failure now, and let it leave every `flow.all` at once."""
        fork, self._fails_fast = self.held[index], True
        if fork.unfinished > 0:
            assert fork.parent
            fork.unfinished = -1
            self._run(fork.parent, fork.failure)

    def check_all_reached(self) -> None:
        """After the stored answers are delivered, every stored call must have been made again."""
        unawaited = {reason.key for reason in self._unawaited if isinstance(reason, Request)}
        for key, progress in self._stored.items():
            if not progress.is_carried and (key not in self._keys or key in unawaited):
                raise _not_reached(key, progress.call)

    def check_all_awaited(self) -> None:
        for reason in self._unawaited:
            problem = "was never awaited, so it would not happen; add `await`"
            if isinstance(reason, Request):
                raise reason.mistake(f"{reason.key!r} {problem}")
            raise WorkflowError(f"flow.all(...) {problem}")

    def is_stored(self, key: str) -> bool:
        return key in self._stored

    def waiting_keys(self) -> list[str]:
        return list(self._waiting)

    def discard(self) -> None:
        """End the run. Whatever its `finally` blocks call or raise has no effect."""
        self.is_discarded = True
        for branch in reversed(self._branches):
            with suppress(Exception):
                self._context.run(branch.steps.close)
        for reason, coroutine in self._unawaited.items():
            coroutine.close()
            for awaitable in reason.awaitables if isinstance(reason, _Fork) else ():
                if isinstance(awaitable, Coroutine):
                    awaitable.close()
        self._branches, self._unawaited, self._waiting = {}, {}, {}

    def _checked(self, make: Callable[[], Request]) -> Request | None:
        self.calls_made += 1
        request = self._guarded(lambda: self._claim_key(make()))
        if request and request.key not in self._stored:
            request.origin = _calling_line(None)
        return request

    def _guarded(self, make: Callable[[], T]) -> T | None:
        if self.is_discarded or self._mistake:
            return None
        try:
            return make()
        except Exception as error:
            # The engine's own frames say nothing about a mistake that it has put into words.
            inner = None if isinstance(error, WorkflowError) else error.__traceback__
            self._mistake = error.with_traceback(_calling_line(inner))
            return None

    def _claim_key(self, request: Request) -> Request:
        key, call = request.key, request.call
        if key in self._keys:
            raise WorkflowError(f"the key {key!r} is used twice; each call needs one of its own")
        if len(self._keys) >= CALLS_MAX:
            raise WorkflowError(
                f"{key!r} is past the limit of {CALLS_MAX:,} calls in one round; "
                "use flow.continue_as_new, or give some of the work to children"
            )
        self._keys.add(key)
        if key in self._stored:
            stored = self._stored[key].call
            if (stored.kind, stored.name) != (call.kind, call.name):
                raise _changed(key, f"{stored.kind} {stored.name}", f"{call.kind} {call.name}")
            if not request.matches(stored):
                raise _changed(key, *_differences(stored, call))
        return request

    def _suspend(self, reason: Request | _Fork | None) -> Coroutine[Any, Any, Any]:
        async def wait() -> Any:
            return await _Suspension(self, reason)

        coroutine = wait()
        if not self.is_discarded:
            self._unawaited[reason or _Fork(())] = coroutine
        return coroutine

    def _branch(
        self,
        steps: Generator[Any, Any, Any],
        parent: _Branch | None = None,
        fork: _Fork | None = None,
    ) -> _Branch:
        branch = _Branch(steps, parent.after if parent else (), fork)
        self._branches[branch] = None
        return branch

    def _run(self, branch: _Branch, answer: Any) -> None:
        self._runnable.append((branch, answer))
        while self._runnable and not self._mistake:
            branch, answer = self._runnable.pop()
            try:
                if isinstance(answer, Exception):
                    waited_on = self._context.run(branch.steps.throw, answer)
                else:
                    waited_on = self._context.run(branch.steps.send, answer)
            except StopIteration as end:
                branch.result = end.value
                self._finish(branch, None)
            except Exception as error:
                if isinstance(error, RuntimeError) and "event loop" in str(error):
                    self._mistake = self._mistake or _foreign("something that needs an event loop")
                    self._mistake.__cause__ = self._mistake.__cause__ or error
                self._finish(branch, error)
            else:
                self._wait(branch, waited_on)
        if self._mistake:
            raise self._mistake

    def _wait(self, branch: _Branch, waited_on: object) -> None:
        if not (isinstance(waited_on, _Suspension) and waited_on.execution is self):
            self._mistake = self._mistake or _foreign("something that is not a call of `flow`")
        elif isinstance(request := waited_on.reason, Request):
            del self._unawaited[request]
            request.call.after, request.is_in_all = branch.after, branch.fork is not None
            if request.call.kind in STEP_KINDS:
                branch.after = (request.key,)
            self._waiting[request.key] = branch, request
            if request.key not in self._stored:
                self.new.append(request)
        elif isinstance(fork := waited_on.reason, _Fork):
            self._split(branch, fork)

    def _split(self, parent: _Branch, fork: _Fork) -> None:
        for awaitable in fork.awaitables:
            if not isinstance(awaitable, Coroutine):
                self._mistake = self._mistake or _foreign(f"{awaitable!r:.80} in flow.all")
                return
        del self._unawaited[fork]
        fork.parent, fork.unfinished = parent, len(fork.awaitables)
        fork.branches = [self._branch(one.__await__(), parent, fork) for one in fork.awaitables]
        fork.started = min(fork.limit or fork.unfinished, fork.unfinished)
        self._runnable += [(branch, None) for branch in reversed(fork.branches[: fork.started])]
        if not fork.branches:
            self._runnable.append((parent, []))

    def _finish(self, branch: _Branch, failure: Exception | None) -> None:
        del self._branches[branch]
        if (fork := branch.fork) is None:
            self.has_returned, self.result, self.raised = not failure, branch.result, failure
            return
        assert fork.parent
        if fork.lists_refusals and isinstance(failure, StepRefused):
            branch.result, failure = failure, None
        # A failure does not keep the rest from starting: the limit changes only when they run.
        if fork.started < len(fork.branches):
            self._runnable.append((fork.branches[fork.started], None))
            fork.started += 1
        is_worse = severity(failure) > severity(fork.failure)
        fork.failure = failure if is_worse else fork.failure
        fork.unfinished -= 1
        if fork.unfinished > 0 and is_worse and not self._fails_fast:
            self._times_held[fork.line] = self._times_held.get(fork.line, 0) + 1
            if self._times_held[fork.line] <= _TRIALS_FOR_A_LINE_MAX:
                self.held.append(fork)
        elif fork.unfinished == 0 or (fork.unfinished > 0 and is_worse):
            fork.unfinished = -1  # In a trial run, a sibling that ends later must not resume it.
            fork.parent.after = self._join(fork.branches) or fork.parent.after
            answer = fork.failure or [one.result for one in fork.branches]
            self._runnable.append((fork.parent, answer))
            fork.branches = []  # They refer to the fork, and would wait for the garbage collector.

    def _join(self, branches: Sequence[_Branch]) -> tuple[str, ...]:
        after = tuple(dict.fromkeys(key for branch in branches for key in branch.after))
        if len(after) <= _PREDECESSORS_MAX:
            return after
        # No key can start with this sign.
        name = f"~{blake2b(' '.join(after).encode(), digest_size=8).hexdigest()}"
        self.joins[name] = after
        return (name,)


def _calling_line(inner: TracebackType | None) -> TracebackType:
    """The line of the function that has called `Flow`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return TracebackType(inner, frame, frame.f_lasti, frame.f_lineno)


_REMEDY = (
    "An open saga must go on making the calls that it has made. Raise the class's version to N, "
    "and put the change under `if flow.version >= N:`, which only sagas started from then on enter"
)


def _not_reached(key: str, call: Call) -> WorkflowError:
    return WorkflowError(
        f"this saga has made the call {key!r} ({f'{call.kind} {call.name}'.strip()}), and this run "
        f"of its function does not reach it. {_REMEDY}"
    )


def _changed(key: str, was: str, now: str) -> WorkflowError:
    return WorkflowError(
        f"the call {key!r} was {was:.300}, and this run of the function makes it {now:.300}. "
        f"{_REMEDY}"
    )


def _differences(stored: Call, call: Call) -> tuple[str, str]:
    was, now = stored.data or {}, call.data or {}
    fields = [name for name in {**was, **now} if was.get(name) != now.get(name)]
    return str({n: was[n] for n in fields if n in was}), str(
        {n: now[n] for n in fields if n in now}
    )


def _foreign(what: str) -> WorkflowError:
    return WorkflowError(
        f"the function awaits {what}. A workflow may await only calls of `flow`, and its own "
        "coroutines that do the same; use flow.all, flow.sleep, or a step for I/O"
    )
