"""One trace a saga: whole, linked, exported, and proof against kill -9."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest
from collector import attributes_of, collecting
from harness import PATIENCE_S, until
from opentelemetry import trace

from sagalab.coordinator.storage import queries
from sagalab.lab.traces.timeline import load_timeline
from sagalab.lab.traces.trace import NotTraced, load_trace
from sagalab.services.runtime import queries as participant_queries
from sagalab.shared.contracts.purchase import PurchaseRequested

SERVICES = {"coordinator", "reservation", "payment"}


def assert_whole(found, parent_id=None):
    spans = found["spans"]
    ids = {span["span_id"] for span in spans}
    assert [span["parent_id"] for span in spans if span["parent_id"] not in ids] == [parent_id]
    assert {span["trace_id"] for span in spans} == {found["trace_id"]}
    assert {span["service"] for span in spans} - {"lab"} == SERVICES
    operations = filter(None, (span["attributes"].get("saga.operation_id") for span in spans))
    assert {operation.split("/")[1] for operation in operations} == {found["saga"]}


def named(found, name):
    return [span for span in found["spans"] if span["name"] == name]


async def start_under(lab, saga_id, number, *, sampled):
    flags = trace.TraceFlags(int(sampled) | trace.TraceFlags.RANDOM_TRACE_ID)
    caller = trace.SpanContext(number, number, True, flags, trace.TraceState([("shop", "a1")]))
    with trace.use_span(trace.NonRecordingSpan(caller)):
        await lab.client.start(lab.view.app.sagas["purchase"], PurchaseRequested(), id=saga_id)
    await lab.saga(saga_id, status="completed")


async def test_late_payment_is_one_trace_stored_exported_and_reported(cli, tmp_path):
    ran = await cli(
        "run", "late-payment", "--report", "run.html", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert ran.code == 0, ran.out
    assert "starlette" not in ran.err and "uvicorn" not in ran.err
    files = ("--otlp", "t.json", "--html", "t.html", "--mermaid", "t.mmd")
    found = (await cli("trace", "p-1", "--json", *files)).json

    assert_whole(found)
    (timeout,), (late,) = named(found, "process timeout"), named(found, "process payment.succeeded")
    assert late["attributes"]["saga.verdict"] == "late"
    assert [(k["span_id"], k["reason"]) for k in late["links"]] == [(timeout["span_id"], "missed")]

    resources = json.loads((tmp_path / "t.json").read_text())["resourceSpans"]
    exported = {s["spanId"]: s for r in resources for s in r["scopeSpans"][0]["spans"]}
    assert {i: s.get("parentSpanId") for i, s in exported.items()} == {
        span["span_id"]: span["parent_id"] for span in found["spans"]
    }
    assert exported[late["span_id"]]["links"][0]["spanId"] == timeout["span_id"]
    assert exported[late["span_id"]]["traceId"] == found["trace_id"]

    for name in ("run.html", "t.html"):
        page = (tmp_path / name).read_text()
        assert "<b>charged 25.00</b> while the coordinator had payment as <b>unknown</b>" in page
        assert not any(outside in page for outside in ("<script", "http:", "https:", 'href="/'))
    assert "p2-->>p1: payment.succeeded (late, after a hold)" in (tmp_path / "t.mmd").read_text()
    assert "no directory" in (await cli("trace", "p-1", "--html", "nowhere/t.html")).error


async def test_a_collector_gets_what_is_stored_and_a_caller_sets_the_parent(lab, monkeypatch):
    with collecting() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "500")
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
        lab = await lab(fault=[{"do": "duplicate", "on": "payment.succeeded", "saga": "ours"}])
        await lab.purchase()
        await start_under(lab, "unsampled", 7, sampled=False)
        await lab.saga("p-1", status="completed")
        names = lab.broker.names
        wires = [
            await lab.broker.client.subscribe(channel.subject)
            for channel in (names.commands("payment"), names.log("purchase"))
        ]
        await start_under(lab, "ours", 9, sampled=True)
        for wire, count in zip(wires, (1, 3), strict=True):
            for _ in range(count):
                headers = (await wire.next_msg(PATIENCE_S)).headers
                assert (headers["traceparent"][-3:], headers["tracestate"]) == ("-03", "shop=a1")
        await lab.saga("ours", duplicate=1)

        found = await load_trace(lab.view, "ours")
        assert found["trace_id"] == f"{9:032x}"
        assert_whole(found, parent_id=f"{9:016x}")
        original, copy = named(found, "process payment.succeeded")
        assert copy["attributes"]["saga.verdict"] == "duplicate"
        assert [(k["span_id"], k["reason"]) for k in copy["links"]] == [
            (original["span_id"], "original")
        ]

        for saga_id in ("p-1", "unsampled"):
            with pytest.raises(NotTraced):
                await load_trace(lab.view, saga_id)
            assert (
                await lab.view.ask_participant("payment", participant_queries.spans(id=saga_id))
                == []
            )
        untraced = await load_timeline(lab.view, "p-1")
        assert {gap.truth.words for gap in untraced.gaps} == {"charged 25.00", "reserved 1"}

        await until(lambda: len(collector.spans) >= len(found["spans"]))
        assert {
            (service, s.trace_id.hex(), s.span_id.hex(), s.parent_span_id.hex(), len(s.links))
            for service, s in collector.spans
        } == {
            (s["service"], s["trace_id"], s["span_id"], s["parent_id"], len(s["links"]))
            for s in found["spans"]
        }

        handled = [span for _, span in collector.spans if not span.name.startswith("fault")]
        assert {span.trace_state for span in handled} == {"shop=a1"}

        def verdicts():
            metric = collector.metrics.get("sagalab.verdicts")
            points = metric.sum.data_points if metric else ()
            return {attributes_of(point)["saga.verdict"]: point.as_int for point in points}

        await until(lambda: verdicts() == {"applied": 9, "duplicate": 1})


async def test_kill_9_with_commands_in_the_outbox_breaks_no_trace(lab):
    """Two starts commit in one batch, and the coordinator dies before it sends anything."""
    lab = await lab()
    await lab.stop("coordinator-1")
    await lab.fault("crash", process="coordinator", point="after-commit", on="purchase.requested")
    await lab.fault("crash", process="coordinator", point="before-commit", on="payment.succeeded")
    placing = asyncio.create_task(lab.purchase(2))

    async def both_are_logged():
        log = await lab.broker.js.stream_info(lab.broker.names.log("purchase").stream)
        return log.state.last_seq >= 2

    await until(both_are_logged)
    await lab.start("coordinator-1")
    await placing
    assert (await lab.settle())["verdict"] == "pass"

    assert lab.children["coordinator-1"].restarts == 2
    starts = [(await lab.saga(saga_id))["history"][0] for saga_id in ("p-1", "p-2")]
    assert starts[0]["committed"] == starts[1]["committed"]
    first, second = [await load_trace(lab.view, saga_id) for saga_id in ("p-1", "p-2")]
    assert first["trace_id"] != second["trace_id"]
    for found in (first, second):
        assert_whole(found)
        root = named(found, "process purchase.requested")[0]
        commands = named(found, "process charge") + named(found, "process reserve")
        assert {span["parent_id"] for span in commands} == {root["span_id"]}
        assert any(
            m.label.startswith("crash")
            for m in (await load_timeline(lab.view, found["saga"])).entries
        )


@pytest.mark.simulated
async def test_a_reset_leaves_the_spans_their_first_times(lab):
    lab = await lab()
    await lab.purchase()
    await lab.settle()
    before = await lab.view.ask_saga("purchase", queries.spans(id="p-1"))
    assert [
        (span["attributes"]["saga.status.before"], span["attributes"]["saga.status.after"])
        for span in before
    ] == [("none", "pending"), ("pending", "pending"), ("pending", "completed")]

    await lab.client.checkpoints("purchase").reset(to=0, reason="to replay")
    await lab.settle()
    after = (await load_trace(lab.view, "p-1"))["spans"]
    assert all(span | {"saga": "p-1"} in after for span in before)


def test_a_collector_that_never_answers_holds_up_neither_work_nor_exit(monkeypatch):
    """Waiting for it would take an hour, so ending at all is the proof."""
    program = """
from sagalab.shared.tracing.spans import Span
from sagalab.shared.tracing.tracer import Tracer
tracer = Tracer("coordinator", enabled=True)
tracer.export([Span("p", "1" * 32, "1" * 16, None, "c", "n", 1, 2, {})] * 5000)
tracer.close()
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
        subprocess.run([sys.executable, "-P", "-c", program], check=True, timeout=90)
