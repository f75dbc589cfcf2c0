"""How spans, ledgers and repeats become the rows of a saga's page. No process runs here."""

import pytest

from sagalab.coordinator.storage.queries.details import not_started
from sagalab.lab.status.backlog import Backlog
from sagalab.lab.traces.cut_off_calls import cut_off_calls
from sagalab.lab.traces.repeats import fold, history_rows, waterfall_rows
from sagalab.lab.traces.timeline import build_timeline
from sagalab.lab.wording import counted, saga_name, tallied

OPERATION = "purchase/p-1/payment"


def span(name, start, end=None, parent="admitted", id=None, **about):
    attributes = {key.replace("__", "."): value for key, value in about.items()}
    place = {"span_id": id or f"{name} {start}", "parent_id": parent, "trace_id": "t", "links": []}
    times = {"start": start, "end": end or start}
    return (
        {"name": name, "service": "payment", "saga": "p-1", "attributes": attributes}
        | place
        | times
    )


def admitted(admission="run", state="under way", message="charge"):
    about = {
        "saga__message": message,
        "saga__operation_id": OPERATION,
        "messaging__message__id": "m",
    }
    about |= {"saga__admission": admission, "saga__operation__state": state}
    return span(f"process {message}", 1, 1.001, "root", "admitted", **about)


def call(start, end, outcome):
    about = {"saga__call": "charge", "saga__outcome": outcome, "saga__operation_id": OPERATION}
    return span("call charge", start, end, **about)


def crash(start, end=None, process="payment"):
    return span(
        f"fault crash {process}", start, end, "root", fault__do="crash", fault__process=process
    )


def crash_at(point, start):
    return span(f"fault crash {point}", start, fault__do="crash", messaging__message__id="m")


@pytest.mark.parametrize(
    ("others", "cut_off"),
    [
        ([crash_at("after-gateway", 2)], [(1.001, 2)]),
        ([call(1.1, 1.2, "unknown"), crash(2, 3), crash(4)], [(1.2, 2), (3, 4)]),
        ([crash(2, 3), call(3.1, 3.2, "succeeded"), crash(4)], [(1.001, 2)]),
        (
            [
                span("fault slow", 1, 1.5, fault__do="slow", fault__ended="elapsed"),
                crash_at("after-gateway", 2),
            ],
            [(1.5, 2)],
        ),
        ([crash(2, process="reservation")], []),
        ([crash(0.5)], []),
        ([crash_at("after-commit", 1.002)], []),
        ([call(1.1, 2.001, "succeeded"), crash(2)], []),
        ([span("webhook charge", 1.5), crash(2)], []),
        ([span("fault slow", 1, fault__do="slow"), crash(2, 3), call(3, 4, "succeeded")], []),
    ],
)
def test_a_call_is_cut_off_only_by_a_crash_while_it_was_under_way(others, cut_off):
    found = list(cut_off_calls([admitted(), *others]))
    assert [(one["start"], one["end"]) for one in found] == cut_off
    assert len({one["span_id"] for one in found}) == len(found)


def test_work_in_a_transaction_is_never_cut_off():
    assert not list(cut_off_calls([admitted(state="succeeded"), crash(2)]))


def timeline_of(spans, *times, decided=None):
    """A purchase that has heard nothing of its charge. Its ledger has charges at `times`."""
    sent = [{"type": "charge", "to": "payment", "operation_id": OPERATION}]
    row = {
        "event": "purchase.requested",
        "time": 0.5,
        "position": 1,
        "message_id": "s",
        "sent": sent,
    }
    row |= {"verdict": "applied", "status": "pending", "source": "client", "operation_id": None}
    row["routine"] = False
    row |= {"facts": {}, "disputed": [], "data": {}, "note": ""}
    steps = {"payment": {"command": "charge", "undo": "refund", "harmless": False}}
    saga = not_started("p-1") | {"type": "purchase", "steps": steps, "history": [row]}
    record = ("charge", "succeeded" if decided else "under way", "none", decided)
    effects = [(OPERATION, "charge", 25_00, None, time) for time in times]
    ledger = {"effects": effects, "undoes": {}, "operations": {OPERATION: record}}
    return build_timeline(saga, {"spans": spans}, {"payment": ledger})


@pytest.mark.parametrize(
    ("spans", "time", "decided", "truths"),
    [
        ([admitted(), call(2, 5, "succeeded")], 2.001, 5.1, [(2, "charged 25.00", True)]),
        ([admitted(), call(2, 5, "succeeded")], 4, 5.1, [(4, "charged 25.00", True)]),
        ([admitted(state="succeeded")], None, 1, [(1, "charged 25.00", True)]),
        *(
            (
                [admitted(), call(2, 5, "succeeded")],
                time,
                5.1,
                [(1, "time not known", True), (5, "charged 25.00", False)],
            )
            for time in (None, 1e12)
        ),
        ([], None, 5.1, [(0.5, "time not known", True), (5.1, "charged 25.00", False)]),
    ],
)
def test_an_effect_stands_at_its_ledgers_time_or_is_marked(spans, time, decided, truths):
    entries = timeline_of(spans, time, decided=decided).entries
    found = [(m.time, state.words, state.is_timed) for m in entries for state in m.truth.values()]
    assert found == truths


@pytest.mark.parametrize(
    ("work", "drawn"),
    [
        (span("webhook charge", 2, saga__operation_id=OPERATION), ("charge webhook", None)),
        (span("process charge", 2, error__type="KeyError"), ("charge", "error")),
        (admitted("wait for action", message="refund"), ("refund", None)),
        (admitted("confirm", "failed", "refund"), ("refund", None)),
        (admitted("report mismatch"), ("charge", "rejected")),
        (admitted("repeat outcome", "succeeded"), ("charge", "duplicate")),
    ],
)
def test_work_has_a_name_and_only_a_repeat_is_a_duplicate(work, drawn):
    entry = timeline_of([work]).entries[-1]
    assert (entry.label, entry.mark) == drawn


def test_repeats_are_folded_between_decisions_and_decisions_never():
    items = [*"ab" * 50, "!", *"a" * 4, "!", *"c" * 9]
    folded = fold(items, [None if item == "!" else item for item in items], 100)
    assert "".join(one.item for one in folded.shown) == "abab!aaaa!cc"
    assert sum(one.repeats for one in folded.shown) == folded.left_out == 103
    assert sum(one.omitted for one in folded.shown) == 103

    numbers = range(1000)
    cut = fold(numbers, [None if n % 100 == 50 else n for n in numbers], 4)
    assert [one.item for one in cut.shown] == [0, 1, *range(50, 1000, 100), 998, 999]


def test_a_resolution_stays_in_sight_among_thousands_of_inquiries():
    saga = timeline_of([]).saga
    start = saga["history"][0]
    inquiry = start | {"event": "inquire_after", "sent": []}
    ruling = inquiry | {"event": "resolve", "note": "the statement"}
    saga["history"] += [*[inquiry] * 3000, ruling, *[inquiry] * 3000]
    assert [(one.item.event, one.repeats) for one in history_rows(saga, ()).shown[1:]] == [
        *(("inquire_after", 2998), ("inquire_after", 0), ("resolve", 0)),
        *(("inquire_after", 2998), ("inquire_after", 0)),
    ]


def test_a_long_chain_of_repeats_stays_one_tree():
    chain = [span("process inquire_after", n, id=str(n), parent=str(n - 1)) for n in range(5000)]
    rows = waterfall_rows({"spans": chain}, "cause").shown
    assert [(one.item["span_id"], one.item["depth"], one.repeats) for one in rows] == [
        ("0", 0, 4998),
        ("4999", 1, 0),
    ]
    assert len(waterfall_rows({"spans": chain}, "time", unfolded=True).shown) == 5000


def test_a_search_that_was_cut_short_says_so():
    assert Backlog().remarks() == []
    assert "1,200 unhandled records were not searched" in Backlog(unsearched=1200).remarks()[0]
    assert "the log could not be read" in Backlog(unsearched=None).remarks()[0]


def test_counts_and_names_read_as_english():
    assert [tallied(1, "charges"), tallied(2, "charges"), tallied(1, "pass")] == [
        *("1 charge", "2 charges", "1 pass")
    ]
    assert (counted(1, "saga"), counted(1200, "entry", "entries")) == ("1 saga", "1,200 entries")
    names = [saga_name({"type": "trip", "id": id}) for id in ("trip-3", "triple")]
    assert names == ["trip-3", "trip triple"]
