"""How each kind of trouble is told and drawn."""

import xml.etree.ElementTree as xml

from harness import until

from sagalab.lab.traces.mermaid import as_mermaid
from sagalab.lab.traces.timeline import build_timeline, load_timeline
from sagalab.lab.traces.timeline_entries import TimelineEntry
from sagalab.lab.web.diagram import Diagram
from sagalab.lab.web.plots import plot
from sagalab.lab.web.reports import saga_report
from sagalab.services.runtime import queries as participant_queries


def marks(timeline):
    return [(entry.lane, entry.label, entry.mark) for entry in timeline.entries if entry.mark]


async def test_faults_are_drawn_as_what_they_are(lab):
    lab = await lab(
        fault=[
            {"do": "hold", "on": "charge", "until": "payment.failed", "saga": "p-1"},
            {"do": "drop", "on": "payment.succeeded", "times": 1, "saga": "p-2"},
            {"do": "duplicate", "on": "reserve", "saga": "p-2"},
            {"do": "crash", "process": "payment", "point": "after-gateway", "saga": "p-3"},
        ]
    )
    await lab.purchase(2)
    await lab.saga("p-2", waiting_for=["payment"])

    async def shows(saga_id, mark):
        return mark in marks(await load_timeline(lab.view, saga_id))

    await until(lambda: shows("p-1", ("payment", "charge", "held")))
    await until(lambda: shows("p-2", ("coordinator", "payment.succeeded", "dropped")))
    for saga_id in ("p-1", "p-2"):
        await lab.client.cancel("purchase", saga_id)
    await lab.settle()
    await lab.purchase()
    await lab.settle()
    fenced, lost, crashed = [await load_timeline(lab.view, f"p-{n}") for n in (1, 2, 3)]

    assert {("payment", "inquire", "fenced"), ("payment", "charge", "fenced")} <= {*marks(fenced)}
    assert [gap for gap in fenced.gaps if gap.step == "payment"] == []
    assert {
        ("coordinator", "payment.succeeded", "dropped"),
        ("coordinator", "payment.succeeded", "late"),
        ("reservation", "reserve", "duplicate"),
    } <= {*marks(lost)}
    (blind,) = [gap for gap in lost.gaps if gap.step == "payment"]
    assert (blind.knew.words, blind.truth.words, blind.end.mark) == (
        "unknown",
        "charged 25.00",
        "late",
    )
    order = [m.label for m in crashed.entries if m.lane == "payment"]
    assert order.index("charged 25.00") < order.index("crash after-gateway")

    # A ledger with no times, or with a clock that is ahead, must not make the coordinator wrong.
    books = await lab.view.ask_participant(
        "payment", participant_queries.books(prefix="purchase/p-2/")
    )
    for ahead_s in (None, 3600):
        effects = [e._replace(time=ahead_s and e.time + ahead_s) for e in books["effects"]]
        for trace in (lost.trace, None):
            retold = build_timeline(
                lost.saga, trace, {"payment": books | {"effects": effects}, "reservation": None}
            )
            assert [(gap.step, gap.is_wrong) for gap in retold.gaps] == [("payment", False)]

    lost.entries[1].label = "</text>;\n%%{init}<script>"
    svg = saga_report(lost).split("<svg")[2].partition("</svg>")[0]
    assert "</text>;\\n%%{init}<script>" in "".join(xml.fromstring(f"<svg{svg}</svg>").itertext())
    diagram = as_mermaid(lost)
    assert len(diagram.splitlines()) == 1 + len(lost.lanes) + len(lost.entries)
    assert "#60;#47;text#62;#59;#10;#37;#37;#123;init#125;#60;script#62;" in diagram

    last = lost.entries[-1].time
    lost.entries += [TimelineEntry(last + n, "payment", "inquire") for n in range(1, 5000)]
    rows = Diagram(lost).rows
    assert len(rows) < 100 and len(rows) + sum(row.omitted for row in rows) == len(lost.entries)


def test_plots_count_each_saga_in_its_second():
    plots = plot([(100.2, 0.1), (100.7, 0.3), (100.9, 0.2), (102.5, 2.0)])
    assert [tuple(bucket) for bucket in plots.buckets[-3:]] == [
        (3, 0.2, 0.3),
        (0, None, None),
        (1, 2.0, 2.0),
    ]
    assert (plots.sagas, plots.p50_s, plots.p99_s) == (4, 0.2, 2.0)
    assert plot([(0.0, 1.0), (86400.0, 1.0)]).sagas == 1
    assert plot([]) is None
