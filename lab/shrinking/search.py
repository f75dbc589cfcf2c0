"""Searches for the smallest scenario that fails in the same way as a given one.

Theory of operation

The search is greedy: it plays a smaller case, and goes on from that if it still fails. A run takes
seconds, so it starts with guesses that can save most of the runs: one saga that showed the failure,
under only the rules that struck it. Then it takes out halves, quarters and so on of each list
(delta debugging), and lowers the counts, until a whole round changes nothing.

Real processes interleave differently each time, so a case that failed once may have done so by
chance. The result is therefore played several times more, which gives its rate of failure.

The search starts no process and reads no file. It is given the function that plays a case.
"""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...shared import SagalabError
from ..wording import counted
from .cuts import Case, Part, count_of
from .failure import Failures, RunFailure

# A scenario that passes this many times in a row is taken not to fail.
FIRST_TRIES = 3
GUESSES_MAX = 3
# A smaller case that takes twice as long as the given one, and this much more, is stuck in some
# other way, and is not waited for.
PATIENCE_S = 10.0


class Struck(NamedTuple):
    """A saga's series, and the rules that struck it or its children, as indexes into the case."""

    series: int
    rules: frozenset[int]


class Run(NamedTuple):
    failures: Failures
    # The indexes of the rules that fired.
    fired: frozenset[int]
    # By the id of each saga in `failures`.
    struck: Mapping[str, Struck]
    dir: str


class Invalid(Exception):
    """The case is no valid scenario, as when a rule is about a saga type that was taken out."""


# Plays a case. It returns None if the run took longer than the seconds that it is given.
Play = Callable[[Case, float], Awaitable[Run | None]]


class Played(NamedTuple):
    case: Case
    run: Run
    seconds: float


@dataclass(frozen=True)
class Shrunk:
    failure: RunFailure
    case: Case
    # The directory of a run in which it failed.
    dir: str
    # It was played `played` more times after the search, and `failed` of them failed the same way.
    failed: int
    played: int
    # Whether the search ran out of cuts to try, and not out of time.
    is_finished: bool
    runs: int


class _OutOfTime(Exception):
    pass


class Shrinker:
    def __init__(
        self,
        play: Play,
        *,
        budget_s: float,
        repeats: int,
        first_tries: int = FIRST_TRIES,
        on_smaller: Callable[[RunFailure, Case], object] = lambda failure, case: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`on_smaller` is told of each case that the search goes on from, the given one first."""
        self._play = play
        self._budget_s = budget_s
        self._repeats = repeats
        self._first_tries = first_tries
        self._on_smaller = on_smaller
        self._clock = clock
        self._ends_at = clock() + budget_s
        self._runs = 0
        # Each is smaller than the one before it.
        self._found: list[Played] = []
        self._passed: list[Case] = []
        # How often the given case had to be played before it failed. Each cut gets as many tries.
        self._tries = 0
        self._failure: RunFailure

    async def shrink(self, given: Case) -> Shrunk:
        await self._see_it_fail(given)
        is_finished = False
        with suppress(_OutOfTime):
            await self._guess()
            while await self._round():
                pass
            is_finished = True
        while True:
            failed, played, latest = await self._repeat()
            if failed or not played or len(self._found) == 1 or not self._has_time_to_repeat():
                break
            # Its one failure was chance, so the case before it is the better answer.
            self._found.pop()
            self._on_smaller(self._failure, self._case)
        return Shrunk(
            self._failure, self._case, latest.dir, failed, played, is_finished, self._runs
        )

    @property
    def _case(self) -> Case:
        return self._found[-1].case

    @property
    def _left_s(self) -> float:
        return self._ends_at - self._clock()

    def _has_time_to_repeat(self) -> bool:
        return self._left_s > self._repeats * self._found[-2].seconds

    async def _run(self, case: Case, limit_s: float) -> Played | None:
        began = self._clock()
        run = await self._play(case, limit_s)
        self._runs += 1
        return run and Played(case, run, self._clock() - began)

    async def _see_it_fail(self, given: Case) -> None:
        while self._tries < self._first_tries:
            self._tries += 1
            if not (first := await self._run(given, self._left_s)):
                passes = f", after it had passed {self._tries - 1} times" if self._tries > 1 else ""
                raise SagalabError(f"the budget ran out before it failed{passes}; raise --budget")
            if first.run.failures:
                self._failure = next(iter(first.run.failures))
                return self._accept(first._replace(case=given.expecting_only(self._failure)))
        runs = counted(self._tries, "run")
        raise SagalabError(
            f"it does not fail, so there is nothing to shrink: {runs} went as expected"
        )

    def _accept(self, failing: Played) -> None:
        self._found.append(failing)
        self._on_smaller(self._failure, failing.case)

    async def _try(self, case: Case) -> bool:
        """Go on from this case if it fails in the same way."""
        if case == self._case or case in self._passed:
            return False
        slowest_s = 2 * self._found[0].seconds + PATIENCE_S
        # One run's time more than the repeats need, since no two runs take equally long.
        reserved_s = min((self._repeats + 1) * self._found[-1].seconds, self._budget_s / 3)
        with suppress(Invalid):
            for _ in range(self._tries):
                if (left_s := self._left_s - reserved_s) <= 0:
                    raise _OutOfTime
                failing = await self._run(case, min(left_s, slowest_s))
                if failing and self._failure in failing.run.failures:
                    self._accept(failing)
                    return True
                if not failing and left_s <= slowest_s:
                    raise _OutOfTime
        self._passed.append(case)
        return False

    async def _guess(self) -> None:
        case, run, _ = self._found[-1]
        if not case.expects_a_number_of_sagas():
            struck = (run.struck[id] for id in run.failures[self._failure] if id in run.struck)
            # Rules that explain many of the sagas are the likeliest to do it again.
            suspects = Counter(one for one in struck if one.rules).most_common(GUESSES_MAX)
            for (series, rules), _ in suspects:
                if await self._try(_with_rules(case, rules).with_one_saga(series)):
                    return
        await self._try(_with_rules(case, run.fired))

    async def _round(self) -> bool:
        """Try every kind of cut once. Whether any of them was kept."""
        before = len(self._found)
        await self._take_out("fault")
        await self._try(self._case.with_plain_processes())
        await self._try(self._case.with_plain_simulation())
        if not self._case.expects_a_number_of_sagas():
            await self._cut_sagas()
            # Without its messages, a saga would stay open for no fault's sake.
            if self._failure.kind != "open":
                await self._take_out("cancel")
                await self._take_out("send")
        for index in range(len(self._case.fault)):
            await self._try(self._case.with_certain_rule(index))
        return len(self._found) > before

    async def _take_out(self, part: Part) -> None:
        """Try without the whole list, then without each half, and so on down to single tables."""
        size = len(getattr(self._case, part))
        while size:
            start = 0
            while start < len(tables := getattr(self._case, part)):
                left = (*tables[:start], *tables[start + size :])
                has_sagas = left or part != "series"
                if not (has_sagas and await self._try(self._case.with_part(part, left))):
                    start += size
            size = (size + 1) // 2 if size > 1 else 0

    async def _cut_sagas(self) -> None:
        for index in range(len(self._case.series)) if self._case.sagas > 1 else ():
            if await self._try(self._case.with_one_saga(index)):
                return
        await self._take_out("series")
        for index in range(len(self._case.series)):
            await self._lower_count(index)

    async def _lower_count(self, index: int) -> None:
        def count() -> int:
            return count_of(self._case.series[index])

        # A timed fault needs a saga that is open at that time, so at first the series is thinned.
        while count() > 1 and "rate" in self._case.series[index]:
            if not await self._try(self._case.with_count(index, count() // 2, keeps_duration=True)):
                break
        too_few = 0
        while count() - too_few > 1:
            middle = (too_few + count()) // 2
            if not await self._try(self._case.with_count(index, middle)):
                too_few = middle

    async def _repeat(self) -> tuple[int, int, Run]:
        """How many of how many more runs fail in the same way, and the latest that did."""
        failed, played, latest = 0, 0, self._found[-1].run
        while played < self._repeats and self._left_s > 0:
            if not (again := await self._run(self._case, self._left_s)):
                break
            played += 1
            if self._failure in again.run.failures:
                failed, latest = failed + 1, again.run
        return failed, played, latest


def _with_rules(case: Case, indexes: frozenset[int]) -> Case:
    return replace(case, fault=tuple(case.fault[index] for index in sorted(indexes)))
