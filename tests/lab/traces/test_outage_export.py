"""What a process cannot export itself reaches the collector from the lab."""

from collector import attributes_of, collecting
from harness import until

from sagalab.lab.traces.trace import highlight, load_trace


async def test_crashes_pauses_partitions_and_a_cut_off_call_are_exported(lab, monkeypatch):
    with collecting() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        # Only a lab that knows of a partition from its start can cut a link.
        later = {"do": "partition", "process": "payment", "at": "1h"}
        lab = await lab(fault=[later], timing={"run_for": "2h"})

        def exported(name):
            return [span for _, span in collector.spans if span.name == name]

        await lab.fault("pause", process="reservation", lasts="50ms")
        (alone,) = await until(lambda: exported("fault pause reservation"))
        assert not alone.parent_span_id, "it met no saga, so it is a trace of its own"

        await lab.fault("crash", process="payment", point="after-gateway")
        await lab.fault("hold", on="payment.succeeded")
        await lab.purchase()
        await until(lambda: any(firing.do == "hold" for firing in lab.view.firings()))
        await lab.fault("pause", process="payment", lasts="50ms")
        await lab.fault("partition", process="reservation", lasts="50ms")
        await lab.fault("crash", process="coordinator")
        outages = ["crash after-gateway", "pause payment", "partition reservation"]
        outages += ["crash coordinator-1"]
        await until(lambda: all(exported(f"fault {outage}") for outage in outages))

        stored = {span["span_id"]: span for span in (await load_trace(lab.view, "p-1"))["spans"]}
        calls = [span for span in stored.values() if span["name"] == "call charge"]
        assert [highlight(call) for call in calls] == ["cut off", None]
        (cut_off,) = [s for s in exported("call charge") if "error.type" in attributes_of(s)]
        for (span,) in ([cut_off], *(exported(f"fault {outage}") for outage in outages)):
            same = stored[span.span_id.hex()]
            assert (span.trace_id.hex(), span.parent_span_id.hex(), span.end_time_unix_nano) == (
                same["trace_id"],
                same["parent_id"],
                1000 * round(same["end"] * 1e6),
            )
