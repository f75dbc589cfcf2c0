"""Feeds a store's histories to the worker processes, and merges what they find."""

import os
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ...shared.errors import SagalabError, suggest
from ...shared.questions import Question
from ...shared.values import parse_duration
from ..core.saga import Saga
from ..storage import queries
from ..storage.schema import store_path
from .checker import HUNG_MAX, Tally
from .report import KEPT_MAX, KINDS, Difference, Finding, ReplayReport
from .worker import Chunk, Job, Worker

# Answers one of the store's queries, from its file or through its holder.
Ask = Callable[[Question[Any]], Any]

HANDLER_TIMEOUT = "10s"
SEEDS = 4
# Findings that already say why workers may disagree.
_EXPLANATIONS = ("clock", "random", "hung")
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
    counts = queries.run(path, queries.progress())["counts"]

    def ask(question: Question[Any]) -> Any:
        number = question.arguments.pop("partition", 0)
        file = store_path(path.parent, saga.definition.type, number) if number else path
        if not file.is_file():
            raise SagalabError(f"the store of partition {number} is missing: there is no {file}")
        return queries.run(file, question, counts)

    if counts != [1] and path != store_path(path.parent, saga.definition.type):
        raise SagalabError(f"{path} is one partition's store; give the directory that has them all")
    return replay_histories(
        saga,
        ask,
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
    code = _import_name(saga)
    counts = ask(queries.progress())["counts"]
    asks: list[Ask] = [partial(_ask_one, ask, number) for number in range(max(counts))]
    asks = [ask] if counts == [1] else asks
    totals = [one(queries.history_totals(only_open=only_open)) for one in asks]
    unhandled, sagas = (sum(its[key] for its in totals) for key in ("unhandled_records", "sagas"))
    report = ReplayReport(saga.definition.type, code, unhandled_records=unhandled)

    def tallies() -> Generator[Tally, None, None]:
        for ask_one, its in zip(asks, totals, strict=True):
            if its["sagas"] or ask_one is asks[0]:
                job = Job(code, tuple(ignore), handler_timeout_s, its["control"])
                chunks = whole_histories(ask_one, its["generation"], only_open=only_open)
                with ExitStack() as stack:
                    workers = [
                        stack.enter_context(closing(Worker(job, n + 1))) for n in range(seeds)
                    ]
                    yield from _tallies(workers, chunks)

    hung = 0
    with closing(tallies()) as found:
        for tally in found:
            report.sagas += tally.sagas
            report.records += tally.records
            report.pruned += tally.pruned
            report.refusal = report.refusal or tally.refusal
            report.differing += len(tally.differences)
            report.differences += tally.differences[: KEPT_MAX - len(report.differences)]
            for difference in tally.differences:
                hung += difference.has("hung")
                on_difference(difference)
            on_progress(report.sagas + report.pruned, sagas)
            if hung >= HUNG_MAX:
                report.stopped = f"handlers hung for {hung} sagas"
                break
    return report


def _ask_one(ask: Ask, partition: int, question: Question[Any]) -> Any:
    return ask(question.given(partition=partition))


def _import_name(saga: type[Saga]) -> str:
    if "<locals>" in saga.__qualname__ or saga.__module__ == "__main__":
        raise SagalabError(
            f"a replay runs {saga.__name__} in new processes, so the class must be defined at the "
            "top level of a module that they can import"
        )
    return f"{saga.__module__}:{saga.__qualname__}"


def whole_histories(ask: Ask, generation: int, *, only_open: bool = False) -> Iterator[Chunk]:
    """The store's rows, about a page at a time, cut so that no saga's history is split."""
    after: Sequence[Any] = ("", 0)
    rows: Chunk = []
    while True:
        page = ask(queries.history_page(after=after, only_open=only_open))
        if page["generation"] != generation:
            raise SagalabError(
                "a reset, skip, prune or deploy changed the store during the replay; run it again"
            )
        if not page["rows"]:
            yield rows
            return
        after = page["rows"][-1][:2]
        if rows and rows[-1][0] != after[0]:
            yield rows + [row for row in page["rows"] if row[0] != after[0]]
            rows = [row for row in page["rows"] if row[0] == after[0]]
        else:
            rows += page["rows"]


def _tallies(workers: list[Worker], chunks: Iterator[Chunk]) -> Iterator[Tally]:
    """Every worker replays the first chunk. They share out the others, to run in parallel.

    One run of a record is already a comparison of two hash seeds, since the coordinator that stored
    it had its own. A saga that differs is run by a second worker, to tell whether that is why.
    """
    first = next(chunks)
    yield _merged(_run(workers, [first] * len(workers)))
    while batch := list(islice(chunks, len(workers))):
        tallies = _run(workers, batch)
        if len(workers) > 1:
            suspects = [_suspects(*pair) for pair in zip(batch, tallies, strict=True)]
            again = _run([*workers[1:], workers[0]], suspects)
            tallies = [_merged(pair) for pair in zip(tallies, again, strict=True)]
        yield from tallies


def _run(workers: list[Worker], chunks: list[Chunk]) -> list[Tally]:
    for worker, chunk in zip(workers, chunks, strict=False):
        worker.send(chunk)
    return [worker.receive() for worker in workers[: len(chunks)]]


def _suspects(chunk: Chunk, tally: Tally) -> Chunk:
    sagas = {one.saga for one in tally.differences if not one.has(*_EXPLANATIONS)}
    return [row for row in chunk if row[0] in sagas]


def _merged(tallies: Sequence[Tally]) -> Tally:
    """The first tally, with the earliest difference that any of the workers found for each saga."""
    by_worker = [{one.saga: one for one in tally.differences} for tally in tallies]
    differences = []
    for saga in sorted(set().union(*by_worker)):
        seen = [found.get(saga) for found in by_worker]
        first = min((one for one in seen if one), key=lambda one: one.record)
        if not (first.has(*_EXPLANATIONS) or all(one == first for one in seen)):
            first = replace(first, findings=(_NONDETERMINISTIC, *first.findings))
        differences.append(first)
    return replace(tallies[0], differences=differences)
