"""The inspector's routes."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, DispatchFunction
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from ...coordinator.storage import queries
from ...coordinator.storage.queries.answers import Publication, RecordedAction, StoreProgress
from ...shared.errors import OutcomeUnknown, SagalabError, describe, explain, suggest
from ...shared.jetstream.broker import OUTAGE, broker_says
from ...shared.jetstream.rpc import NoAnswer
from ...shared.partitions import PARTITIONS_MAX
from ...shared.questions import Question
from ...shared.values import Json
from ..faults.states import fault_states
from ..operating.resolutions import correctable
from ..reading.view import LabView, ListedSaga, NoSuchSaga
from ..scenarios.result import fault_report
from ..status.status import labelled_partitions, status
from ..traces.folding import folded, with_family
from ..traces.timeline import load_timeline
from ..traces.trace import Order
from .auditor import Auditor
from .connection import Connection, broker_answers
from .controls import (
    CONTROLS,
    PURCHASES_MAX,
    TRIED_WITHOUT_BROKER,
    BatchUnknown,
    number_purchases,
    offered_messages,
)
from .fault_form import fault_form
from .forms import AskFirst, Form
from .plots import plot
from .rendering import render
from .reports import saga_report

A = TypeVar("A")
Row = TypeVar("Row", Publication, RecordedAction)

PAGE_SIZE = 50
FORM_BYTES_MAX = 64 * 1024
# The plots cover this much of each history, which bounds what they cost.
PLOTTED_RECORDS = 6000
_RECENT = 8
_NUMBER_PURCHASES = "number-purchases"
_FLAGS = ("late", "duplicate", "escalated", "disputed", "parked", "at_risk", "inquiring", "unread")
_SCRIPTS = ("inspector.js", "live.js", "patch.js", "purchases.js")
# An action waits for a broker through more pings than a page does, before it is refused.
_PINGS_BEFORE_ACTING = 5
_PROGRESS_S_MAX = 2.0


class Page(NamedTuple):
    template: str
    values: Json
    code: int = 200


Reader = Callable[[LabView, Request], Awaitable[Page | Response]]


def create_app(connection: Connection, auditor: Auditor, admit: DispatchFunction) -> Starlette:
    def page(reader: Reader) -> Callable[..., Awaitable[Response]]:
        async def serve(request: Request, *_: Exception) -> Response:
            return await connection.read(partial(_respond, reader, request))

        return serve

    async def script(request: Request) -> Response:
        return FileResponse(Path(__file__).parent / "static" / Path(request.url.path).name)

    routes = [
        Route("/", page(partial(_overview, auditor))),
        Route("/sagas", page(_sagas)),
        Route("/sagas/{type}/{id}", page(_saga)),
        Route("/sagas/{type}/{id}/report", page(_report)),
        Route("/operate", page(_operate)),
        Route("/do/{control}", partial(_do, connection), methods=["POST"]),
        *(Route(f"/{name}", script) for name in _SCRIPTS),
        Route("/healthz", lambda request: JSONResponse({"alive": True})),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=admit)],
        exception_handlers={404: page(_no_such_page)},
    )


async def _respond(reader: Reader, request: Request, view: LabView) -> Response:
    """A page, with what every page must say: whether the lab is live, and what is replaying."""
    # A replay that begins or ends while the page is read has shaped it too.
    earlier = await _progress(view)
    try:
        if view.settings.nats_url and not (view.manifest or view.is_connected):
            raise NoAnswer("the broker does not answer")
        page = await reader(view, request)
    except SagalabError as error:
        code = 404 if isinstance(error, NoSuchSaga) else 503 if isinstance(error, NoAnswer) else 400
        page = Page("problem", {"cause": str(error)}, code)
    if isinstance(page, Response):
        return page
    progress = [*earlier, *await _progress(view)]
    logs = [log for name, its in progress for log in labelled_partitions(name, its)]
    state = "live" if view.is_connected else "no broker"
    if not (view.is_up or (view.settings.nats_url and not view.manifest)):
        state = "not running"
    html = render(
        page.template,
        here=page.template,
        where=view.directory.path.resolve().name if view.manifest else view.settings.namespace,
        is_up=view.is_up,
        state=state,
        types=view.saga_types,
        replays={label: log for label, log in logs if log["replaying"]},
        repartitionings={t: its["counts"][-1] for t, its in progress if its["repartitioning"]},
        **page.values,
    )
    return HTMLResponse(html, page.code)


async def _progress(view: LabView) -> list[tuple[str, StoreProgress]]:
    """The progress of each saga type that tells it without delay."""

    async def progress_of(name: str) -> tuple[str, StoreProgress | None]:
        with suppress(TimeoutError):
            return name, await asyncio.wait_for(
                _ask(view, name, queries.progress()), _PROGRESS_S_MAX
            )
        return name, None

    found = await asyncio.gather(*map(progress_of, view.saga_types))
    return [(name, its) for name, its in found if its]


async def _overview(auditor: Auditor, view: LabView, request: Request) -> Page:
    plotted = queries.handled(last=PLOTTED_RECORDS)
    found, recent, handled = await asyncio.gather(
        status(view),
        _recent(view),
        asyncio.gather(*(_ask(view, name, plotted) for name in view.saga_types)),
    )
    auditor.look(
        [(saga["checkpoint"], saga["generation"]) for saga in found["sagas"].values()]
        + [(part["last_reply"], part["held"]) for part in found["participants"].values()]
    )
    totals, statuses = Counter[str](), Counter[str]()
    for summary in filter(None, (saga["summary"] for saga in found["sagas"].values())):
        totals.update({key: n for key, n in summary.items() if isinstance(n, int)})
        totals.update(summary["events"])
        statuses.update(summary["statuses"])
    has_faults = bool(view.settings.faults)
    values = {
        "status": found,
        "totals": totals,
        "statuses": statuses,
        "recent": recent,
        "auditor": auditor,
        "plots": plot([saga for some in handled if some for saga in some["settled"]]),
        "faults": fault_report(view) if has_faults else None,
        "fault_states": fault_states(view) if has_faults else {},
        "fault_form": fault_form(view) if has_faults and view.is_up else None,
        "purchases_max": PURCHASES_MAX,
    }
    return Page("overview", values)


async def _sagas(view: LabView, request: Request) -> Page:
    given = {key: text.strip() for key, text in request.query_params.items() if text.strip()}
    page = max(1, Form(given).number("page")) if "page" in given else 1
    filters: Json = {key: given[key] for key in ("search", "status", "waiting_for") if key in given}
    filters |= {flag: True for flag in _FLAGS if flag in given}
    offset = min(page - 1, 10**9) * PAGE_SIZE
    question = queries.sagas(limit=PAGE_SIZE, offset=offset, **filters)
    found, choices = await asyncio.gather(
        view.sagas(question, given.get("type")), view.filter_values()
    )
    del choices["open_ended"]
    for key, names in choices.items():
        # A mistyped filter must be an error, because an empty list would look like good news.
        if key in given and given[key] not in names:
            raise SagalabError(f"no saga knows {given[key]!r}; {suggest(given[key], names)}")
    values = {
        "found": found,
        "given": given,
        "choices": choices,
        "flags": _FLAGS,
        "page": page,
        "pages": max(1, math.ceil(found["total"] / PAGE_SIZE)),
        "link": lambda number: f"/sagas?{urlencode(given | {'page': number})}",
    }
    return Page("sagas", values)


async def _saga(view: LabView, request: Request) -> Page:
    timeline = await load_timeline(view, request.path_params["id"], request.path_params["type"])
    unfolded = "all" in request.query_params
    values = {
        "timeline": folded(timeline, unfolded=unfolded),
        "unfolded": unfolded,
        "order": _order_asked(request.query_params),
        "messages": offered_messages(view, timeline.saga["type"]) if view.is_up else {},
        "corrections": correctable(timeline.saga),
    }
    return Page("saga", values)


async def _report(view: LabView, request: Request) -> Response:
    timeline = await load_timeline(view, request.path_params["id"], request.path_params["type"])
    disposition = f'attachment; filename="{timeline.saga["id"]}.html"'
    unfolded = "all" in request.query_params
    timelines = await with_family(view, timeline, unfolded=unfolded)
    page = saga_report(*timelines, unfolded=unfolded, order=_order_asked(request.query_params))
    return HTMLResponse(page, headers={"Content-Disposition": disposition})


def _order_asked(query: Mapping[str, str]) -> Order:
    asked, choices = query.get("order", Order.CAUSE.value), [order.value for order in Order]
    if asked not in choices:
        raise SagalabError(f"there is no order {asked!r}; {suggest(asked, choices)}")
    return Order(asked)


async def _operate(view: LabView, request: Request) -> Page:
    async def of_all(question: Question[list[Row]]) -> list[Json]:
        types = view.saga_types
        return [{"type": t, **row} for t in types for row in await _ask(view, t, question) or ()]

    found, publications, changes = await asyncio.gather(
        status(view), of_all(queries.publications()), of_all(queries.actions())
    )
    values = {"status": found, "publications": publications, "changes": changes}
    return Page("operate", values | {"partitions_max": PARTITIONS_MAX})


async def _no_such_page(view: LabView, request: Request) -> Page:
    return Page("problem", {"cause": "there is no such page"}, 404)


async def _ask(view: LabView, saga_type: str, question: Question[A]) -> A | None:
    """None if the saga type is out of reach, which the page shows in its own way."""
    with suppress(SagalabError):
        return await view.ask_saga(saga_type, question)
    return None


async def _recent(view: LabView) -> list[ListedSaga] | None:
    with suppress(SagalabError):
        return (await view.sagas(queries.sagas(limit=_RECENT)))["sagas"]
    return None


async def _do(connection: Connection, request: Request) -> Response:
    """An `error` means that nothing was done, unless it comes with `unknown`."""
    name, body = request.path_params["control"], b""
    async for chunk in request.stream():
        if len(body := body + chunk) > FORM_BYTES_MAX:
            return JSONResponse({"error": "a form holds at most 64 KiB"}, 413)
    if name not in (*CONTROLS, _NUMBER_PURCHASES):
        return JSONResponse({"error": f"no such control; {suggest(name, CONTROLS)}"}, 404)
    form, view = Form(dict(parse_qsl(body.decode(errors="replace")))), await connection.current()
    try:
        if not view.is_up:
            raise SagalabError("this lab is not running, so it can only be read")
        if name == _NUMBER_PURCHASES:
            return JSONResponse(await number_purchases(view, form))
        control = CONTROLS[name]
        if not (
            control in TRIED_WITHOUT_BROKER or await broker_answers(view, _PINGS_BEFORE_ACTING)
        ):
            # A request that was sent now would be carried out whenever the broker is back.
            return JSONResponse({"error": "the broker does not answer, so nothing was sent"}, 503)
        told = await control(view, form)
        return JSONResponse({key: text for key, text in told._asdict().items() if text})
    except AskFirst as asking:
        return JSONResponse(asking.answer)
    except OutcomeUnknown as error:
        again = {"again": error.again} if isinstance(error, BatchUnknown) else {}
        return JSONResponse({"error": str(error), "unknown": True, **again}, 503)
    except ValidationError as error:
        return JSONResponse({"error": explain(error)}, 400)
    except SagalabError as error:
        return JSONResponse({"error": describe(error)}, 400)
    except OUTAGE as error:
        return JSONResponse({"error": broker_says(error), "unknown": True}, 503)
