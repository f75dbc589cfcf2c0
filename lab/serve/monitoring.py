"""Offers a serving process's metrics and health: over HTTP, by OTLP, or both."""

import asyncio
import logging
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...shared import Settings
from ...shared.jetstream.broker import connect
from ...shared.process import together
from ...shared.tracing.otlp import service_resource, shut_down
from ...shared.tracing.tracer import export_is_wanted
from .listening import listen, serve_http
from .metrics import Probe

# How often metrics are sampled for OTLP. A Prometheus scrape takes its own sample.
SAMPLE_S = 5.0

log = logging.getLogger("sagalab.monitoring")


async def monitor(name: str, settings: Settings, saga_types: Sequence[str]) -> None:
    """Serve and export metrics until cancelled."""
    readers: list[MetricReader] = []
    listener = None
    if settings.monitor_port is not None:
        listener = listen(settings.monitor_host, settings.monitor_port)
        log.info("metrics and health at http://%s:%s", *listener.getsockname()[:2])
        readers.append(PrometheusMetricReader())
    if is_pushed := export_is_wanted("metrics"):
        readers.append(PeriodicExportingMetricReader(OTLPMetricExporter()))
    provider = MeterProvider(readers, service_resource(name), shutdown_on_exit=False)
    try:
        async with connect(settings, f"{settings.node or name}-monitor") as broker:
            probe = Probe(broker, provider.get_meter("sagalab"), name, saga_types)
            await probe.sample()
            await together(
                *([serve_http(_endpoints(probe), listener)] if listener else []),
                *([_keep_sampling(probe)] if is_pushed else []),
            )
    finally:
        await asyncio.to_thread(shut_down, provider.shutdown)


async def _keep_sampling(probe: Probe) -> None:
    while True:
        await asyncio.sleep(SAMPLE_S)
        await probe.sample()


def _endpoints(probe: Probe) -> Starlette:
    async def metrics(request: Request) -> Response:
        await probe.sample()
        return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def healthz(request: Request) -> Response:
        return JSONResponse({"alive": True})

    async def readyz(request: Request) -> Response:
        problems = await probe.problems()
        return JSONResponse({"ready": not problems, "problems": problems}, 503 if problems else 200)

    return Starlette(routes=[Route(f"/{f.__name__}", f) for f in (metrics, healthz, readyz)])
