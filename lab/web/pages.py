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
from ...coordinator.storage.queries.answers import Publication, RecordedAction
from ...shared.errors import OutcomeUnknown, SagalabError, describe, explain, suggest
from ...shared.jetstream.broker import OUTAGE, broker_says
from ...shared.jetstream.rpc import NoAnswer
from ...shared.partitions import PARTITIONS_MAX
from ...shared.questions import Question
from ...shared.values import Json
from ..faults.states import fault_states
from ..histories.calls import is_finished_round
from ..operating.resolutions import correctable
from ..reading.filters import Filters, select
from ..reading.view import LabView, ListedSaga, NoSuchSaga
from ..scenarios.result import fault_report
from ..status.status import LabStatus, status
from ..traces.folding import folded, with_family
from ..traces.timeline import Timeline, load_timeline
from ..traces.trace import Order
from .auditor import Auditor
from .connection import Connection, broker_answers
from .controls import CONTROLS, TRIED_WITHOUT_BROKER
from .fault_form import fault_form
from .forms import AskFirst, Form
from .health import RollCall, problems_of, replays_now, state_of
from .offers import offered_messages, offers_cancel, offers_terminate
from .plots import plot
from .rendering import render
from .reports import saga_report
from .start_form import start_forms, takes_purchases
from .starting import BATCH_MAX, REQUESTS, BatchUnknown, batch_of

A = TypeVar("A")
Row = TypeVar("Row", Publication, RecordedAction)

PAGE_SIZE = 50
FORM_BYTES_MAX = 64 * 1024
# The plots cover this much of each history, which bounds what they cost.
PLOTTED_RECORDS = 6000
_RECENT = 8
# By control: that whose batch it numbers, so that a page knows the ids before anything is sent.
_NUMBERING = {f"number-{control}": control for control in REQUESTS}
_FLAGS = tuple(key for key, default in Filters._field_defaults.items() if default is False)
_SCRIPTS = ("inspector.js", "live.js", "patch.js", "batches.js")
# An action waits for a broker through more pings than a page does, before it is refused.
_PINGS_BEFORE_ACTING = 5


class Page(NamedTuple):
    template: str
    values: Json
    code: int = 200


Reader = Callable[[LabView, Request], Awaitable[Page | Response]]


def create_app(connection: Connection, auditor: Auditor, admit: DispatchFunction) -> Starlette:
    roll_call = RollCall()

    def page(reader: Reader) -> Callable[..., Awaitable[Response]]:
        async def serve(request: Request, *_: Exception) -> Response:
            return await connection.read(partial(_respond, reader, roll_call, request))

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


async def _respond(
    reader: Reader, roll_call: RollCall, request: Request, view: LabView
) -> Response:
    """A page, with what every page must say: what holds the lab up, and what is replaying."""
    view, replays = await roll_call.take(view)
    request.state.status = checking = asyncio.create_task(
        status(view, with_summaries=request.url.path == "/")
    )
    try:
        page = await _read(reader, request, view)
        if isinstance(page, Response):
            return page
        found = await checking
    finally:
        checking.cancel()
    html = render(
        page.template,
        here=page.template,
        where=view.directory.path.resolve().name if view.manifest else view.settings.namespace,
        is_up=view.is_up,
        status=found,
        state=state_of(view, found),
        problems=problems_of(view, found),
        types=view.saga_types,
        # A replay that began or ended while the page was read has shaped it too.
        replays=replays | await replays_now(view),
        **page.values,
    )
    return HTMLResponse(html, page.code)


async def _read(reader: Reader, request: Request, view: LabView) -> Page | Response:
    try:
        if view.settings.nats_url and not (view.manifest or view.is_connected):
            raise NoAnswer("the broker does not answer")
        return await reader(view, request)
    except SagalabError as error:
        code = 404 if isinstance(error, NoSuchSaga) else 503 if isinstance(error, NoAnswer) else 400
        return Page("problem", {"cause": str(error)}, code)


async def _overview(auditor: Auditor, view: LabView, request: Request) -> Page:
    plotted = queries.handled(last=PLOTTED_RECORDS)
    recent, handled = await asyncio.gather(
        _recent(view),
        asyncio.gather(*(_ask(view, name, plotted) for name in view.saga_types)),
    )
    found: LabStatus = await request.state.status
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
        "uncounted": [name for name, saga in found["sagas"].items() if not saga["summary"]],
        "totals": totals,
        "statuses": statuses,
        "recent": recent,
        "auditor": auditor,
        "plots": plot([saga for some in handled if some for saga in some["settled"]]),
        "faults": fault_report(view) if has_faults else None,
        "fault_states": fault_states(view) if has_faults else {},
        "fault_form": fault_form(view) if has_faults and view.is_up else None,
        "batch_max": BATCH_MAX,
        "takes_purchases": view.is_up and takes_purchases(view),
        "start_forms": start_forms(view) if view.is_up else [],
        "without_code": [t for t in view.saga_types if view.is_up and t not in view.app.sagas],
    }
    return Page("overview", values)


async def _sagas(view: LabView, request: Request) -> Page:
    given = {key: text.strip() for key, text in request.query_params.items() if text.strip()}
    form = Form(given)
    page = max(1, form.number("page")) if "page" in given else 1
    given = {key: text for key, text in given.items() if key not in _FLAGS or form.flag(key)}
    typed: Json = {key: key in _FLAGS or given[key] for key in Filters._fields if key in given}
    typed["label"] = [one.strip() for one in request.query_params.getlist("label") if one.strip()]
    offset = min(page - 1, 10**9) * PAGE_SIZE
    found, choices, doubts = await select(
        view, Filters(**typed), given.get("type"), limit=PAGE_SIZE, offset=offset
    )
    typed_labels = {"label": typed["label"]}
    values = {
        "found": found,
        "given": given,
        "labels": typed["label"],
        "choices": choices or await view.filter_values(),
        "doubts": doubts,
        "flags": _FLAGS,
        "page": page,
        "pages": max(1, math.ceil(found["total"] / PAGE_SIZE)),
        "link": lambda number: f"/sagas?{urlencode(given | typed_labels | {'page': number}, True)}",
    }
    return Page("sagas", values)


async def _saga(view: LabView, request: Request) -> Page:
    timeline, unfolded = await _timeline_asked(view, request), _is_unfolded(request)
    saga = timeline.saga
    can_act = view.is_up and not is_finished_round(saga)
    values = {
        "timeline": folded(timeline, unfolded=unfolded),
        "unfolded": unfolded,
        "order": _order_asked(request.query_params),
        # Without it, the page follows the saga from round to round.
        "round": saga["shown_round"] if is_finished_round(saga) else None,
        "can_act": can_act,
        "messages": offered_messages(view, saga) if can_act else {},
        "offers_cancel": can_act and await offers_cancel(view, saga, timeline.backlog),
        "offers_terminate": can_act and offers_terminate(saga),
        "corrections": correctable(saga),
    }
    return Page("saga", values)


async def _report(view: LabView, request: Request) -> Response:
    timeline = await _timeline_asked(view, request)
    disposition = f'attachment; filename="{timeline.saga["id"]}.html"'
    unfolded = _is_unfolded(request)
    timelines = await with_family(view, timeline, unfolded=unfolded)
    page = saga_report(*timelines, unfolded=unfolded, order=_order_asked(request.query_params))
    return HTMLResponse(page, headers={"Content-Disposition": disposition})


async def _timeline_asked(view: LabView, request: Request) -> Timeline:
    query, path = Form(dict(request.query_params)), request.path_params
    round = query.number("round") if "round" in query.fields else None
    return await load_timeline(view, path["id"], path["type"], round)


def _is_unfolded(request: Request) -> bool:
    """A bare `?all` means on."""
    return Form({"all": request.query_params.get("all", "off") or "on"}).flag("all")


def _order_asked(query: Mapping[str, str]) -> Order:
    asked, choices = query.get("order", Order.CAUSE.value), [order.value for order in Order]
    if asked not in choices:
        raise SagalabError(f"there is no order {asked!r}; {suggest(asked, choices)}")
    return Order(asked)


async def _operate(view: LabView, request: Request) -> Page:
    unread: dict[str, None] = {}

    async def of_all(question: Question[list[Row]]) -> list[Json]:
        answers = {name: await _ask(view, name, question) for name in view.saga_types}
        unread.update({name: None for name, rows in answers.items() if rows is None})
        return [{"type": name, **row} for name, rows in answers.items() for row in rows or ()]

    publications, changes = await asyncio.gather(
        of_all(queries.publications()), of_all(queries.actions())
    )
    values = {"publications": publications, "changes": changes, "unread": [*unread]}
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
    if name not in (*CONTROLS, *_NUMBERING):
        return JSONResponse({"error": f"no such control; {suggest(name, CONTROLS)}"}, 404)
    form, view = Form(dict(parse_qsl(body.decode(errors="replace")))), await connection.current()
    try:
        if not view.is_up:
            raise SagalabError("this lab is not running, so it can only be read")
        if name in _NUMBERING:
            batch = await batch_of(view, form, _NUMBERING[name])
            return JSONResponse({"ids": str(batch), "fields": batch.fields})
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
