"""Feeds a store's histories to the worker processes, and merges what they find."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from typing import Any

from ...shared.errors import SagalabError, suggest
from ...shared.values import parse_duration
from ..core.saga import Saga
from ..storage import queries
from ..storage.schema import store_path
from .checker import HUNG_MAX, Tally
from .report import KEPT_MAX, KINDS, Difference, Finding, ReplayReport
from .worker import Job, Worker

# Answers one of the store's queries, from its file or through its holder.
Ask = Callable[[str, dict[str, Any]], Any]

HANDLER_TIMEOUT = "10s"
SEEDS = 4
# This many seeds replay every history. The others replay only the first page, which is enough to
# show a set whose members are the same in every saga.
_FULL_SEEDS = 2
_NONDETERMINISTIC = Finding(
    "nondeterministic",
    "processes that ran the same record disagree, so the handler depends on the order of a set, "
    "on hash(), on the clock or on chance",
)


def replay(
    saga: type[Saga],
    store: str | os.PathLike[str],
    *,
    only_open: bool = False,
    ignore: Collection[str] = (),
    handler_timeout: str | timedelta = HANDLER_TIMEOUT,
    seeds: int = SEEDS,
) -> ReplayReport:
    """Replay the histories in a store's file or directory: `replay(Order, "backup").check()`."""
    path = Path(store)
    path = store_path(path, saga.definition.type) if path.is_dir() else path
    if not path.is_file():
        raise SagalabError(f"there is no store of {saga.definition.type} at {path}")
    return replay_histories(
        saga,
        lambda query, arguments: queries.run(path, query, arguments),
        only_open=only_open,
        ignore=ignore,
        handler_timeout_s=parse_duration(handler_timeout),
        seeds=seeds,
    )


def replay_histories(
    saga: type[Saga],
    ask: Ask,
    *,
    only_open: bool,
    ignore: Collection[str],
    handler_timeout_s: float,
    seeds: int,
    on_difference: Callable[[Difference], object] = lambda difference: None,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> ReplayReport:
    """`on_difference` hears of every difference, while the report keeps only the first ones."""
    for kind in ignore:
        if kind not in KINDS:
            raise SagalabError(f"cannot ignore {kind!r}; {suggest(kind, KINDS)}")
    if seeds < 1 or handler_timeout_s <= 0:
        raise SagalabError("a replay needs at least one hash seed, and a handler timeout above 0")
    job = Job(_import_name(saga), tuple(ignore), handler_timeout_s)
    totals = ask("history_totals", {"only_open": only_open})
    report = ReplayReport(
        saga.definition.type, job.code, unhandled_records=totals["unhandled_records"]
    )
    last_named = None
    with ExitStack() as stack:
        jobs = [job._replace(control=totals["control"]), *[job] * (seeds - 1)]
        workers = [stack.enter_context(closing(Worker(j, n))) for n, j in enumerate(jobs, 1)]
        for rows in _pages(ask, totals["generation"], only_open):
            for worker in workers:
                worker.send(rows)
            tallies = [worker.receive() for worker in workers]
            while len(workers) > _FULL_SEEDS:
                workers.pop().close()
            report.sagas += tallies[0].sagas
            report.records += tallies[0].records
            report.pruned += tallies[0].pruned
            report.refusal = tallies[0].refusal
            for difference in _merge(tallies):
                # In a history that spans pages, one worker may differ a page later than another.
                if difference.saga != last_named:
                    last_named = difference.saga
                    report.differing += 1
                    if len(report.differences) < KEPT_MAX:
                        report.differences.append(difference)
                    on_difference(difference)
            on_progress(report.sagas + report.pruned, totals["sagas"])
            if any(tally.gave_up for tally in tallies):
                report.stopped = f"handlers hung for {HUNG_MAX} sagas"
                break
    return report


def _import_name(saga: type[Saga]) -> str:
    if "<locals>" in saga.__qualname__ or saga.__module__ == "__main__":
        raise SagalabError(
            f"a replay runs {saga.__name__} in new processes, so the class must be defined at the "
            "top level of a module that they can import"
        )
    return f"{saga.__module__}:{saga.__qualname__}"


def _pages(ask: Ask, generation: int, only_open: bool) -> Iterator[Sequence[Sequence[Any]]]:
    """Every page, including the empty one at the end."""
    after: Sequence[Any] = ("", 0)
    while True:
        page = ask("history_page", {"after": after, "only_open": only_open})
        if page["generation"] != generation:
            raise SagalabError(
                "a reset, skip, prune or deploy changed the store during the replay; run it again"
            )
        yield page["rows"]
        if not page["rows"]:
            return
        after = page["rows"][-1][:2]


def _merge(tallies: list[Tally]) -> Iterator[Difference]:
    """The earliest difference of each saga. Workers that disagree about it show nondeterminism."""
    by_worker = [{one.saga: one for one in tally.differences} for tally in tallies]
    for saga in sorted(set().union(*by_worker)):
        seen = [found.get(saga) for found in by_worker]
        first = min((one for one in seen if one), key=lambda one: one.record)
        is_explained = any(kind in ("clock", "random", "hung") for kind, _ in first.findings)
        if is_explained or all(one == first for one in seen):
            yield first
        else:
            yield Difference(**{**vars(first), "findings": (_NONDETERMINISTIC, *first.findings)})
