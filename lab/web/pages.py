"""The inspector's routes."""

import asyncio
import math
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from ...shared.errors import OutcomeUnknown, SagalabError, describe, explain, suggest
from ...shared.faults.rules import BUCKETS, KEYS, POINTS
from ...shared.jetstream.broker import OUTAGE, broker_says
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json
from ..operations.folding import folded, with_family
from ..operations.status import status
from ..operations.timeline import load_timeline
from ..operations.view import LabView, NoSuchSaga
from ..runs.result import fault_report
from ..vocabulary import FOLLOWER, Vocabulary
from .auditor import Auditor
from .controls import (
    CONTROLS,
    PURCHASES_MAX,
    AskFirst,
    BatchUnknown,
    Form,
    number_purchases,
    offered_messages,
)
from .guard import Guard
from .plots import plot
from .rendering import render
from .reports import saga_report

PAGE_SIZE = 50
FORM_BYTES_MAX = 64 * 1024
# The plots cover this much of each history, which bounds what they cost.
PLOTTED_RECORDS = 6000
_RECENT = 8
_NUMBER_PURCHASES = "number-purchases"
_FLAGS = ("late", "duplicate", "escalated", "disputed", "parked")


def create_app(view: LabView, auditor: Auditor, guard: Guard) -> Starlette:
    pages = _Pages(view, auditor)
    static = Path(__file__).parent / "static"
    routes = [
        Route("/", pages.overview),
        Route("/sagas", pages.sagas),
        Route("/sagas/{type}/{id}", pages.saga),
        Route("/sagas/{type}/{id}/report", pages.report),
        Route("/operate", pages.operate),
        Route("/do/{control}", pages.do, methods=["POST"]),
        Route("/inspector.js", lambda request: FileResponse(static / "inspector.js")),
        Route("/purchases.js", lambda request: FileResponse(static / "purchases.js")),
        Route("/healthz", lambda request: JSONResponse({"alive": True})),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={SagalabError: pages.problem, 404: pages.problem},
    )


class _Pages:
    def __init__(self, view: LabView, auditor: Auditor) -> None:
        self._view = view
        self._auditor = auditor

    async def overview(self, request: Request) -> Response:
        view = self._view
        found, recent, *handled = await asyncio.gather(
            status(view),
            self._recent(),
            *(self._ask(name, "handled", last=PLOTTED_RECORDS) for name in view.saga_types),
        )
        self._auditor.look(
            [(saga["checkpoint"], saga.get("generation")) for saga in found["sagas"].values()]
            + [(part["last_reply"], part.get("held")) for part in found["participants"].values()]
        )
        totals, statuses = Counter[str](), Counter[str]()
        for summary in filter(None, (saga["summary"] for saga in found["sagas"].values())):
            totals.update(
                {k: summary[k] for k in ("started", "open", "escalated", "at_risk_cents")}
            )
            totals.update(summary["events"])
            statuses.update(summary["statuses"])
        return self._page(
            "overview",
            status=found,
            totals=totals,
            statuses=statuses,
            recent=recent,
            auditor=self._auditor,
            plots=plot([saga for some in handled if some for saga in some["settled"]]),
            faults=fault_report(view) if view.settings.faults else None,
            words=self._fault_words(),
            purchases_max=PURCHASES_MAX,
        )

    async def sagas(self, request: Request) -> Response:
        given = {key: text.strip() for key, text in request.query_params.items() if text.strip()}
        page = max(1, Form(given).number("page")) if "page" in given else 1
        filters: Json = {key: given.get(key) for key in ("search", "status", "waiting_for")}
        filters |= {flag: flag in given for flag in _FLAGS}
        offset = min(page - 1, 10**9) * PAGE_SIZE
        found, *known = await asyncio.gather(
            self._view.sagas(given.get("type"), limit=PAGE_SIZE, offset=offset, **filters),
            *(self._view.ask_saga(name, "names") for name in self._view.saga_types),
        )
        choices = {key: sorted({n for names in known for n in names[key]}) for key in known[0]}
        for key, names in choices.items():
            # A mistyped filter must be an error, because an empty list would look like good news.
            if key in given and given[key] not in names:
                raise SagalabError(f"no saga knows {given[key]!r}; {suggest(given[key], names)}")
        return self._page(
            "sagas",
            found=found,
            given=given,
            choices=choices,
            flags=_FLAGS,
            page=page,
            pages=max(1, math.ceil(found["total"] / PAGE_SIZE)),
            link=lambda number: f"/sagas?{urlencode(given | {'page': number})}",
        )

    async def saga(self, request: Request) -> Response:
        timeline = await load_timeline(
            self._view, request.path_params["id"], request.path_params["type"]
        )
        unfolded = "all" in request.query_params
        return self._page(
            "saga",
            timeline=folded(timeline, unfolded=unfolded),
            unfolded=unfolded,
            messages=offered_messages(self._view, timeline.saga["type"]) if self._is_up else {},
        )

    async def report(self, request: Request) -> Response:
        timeline = await load_timeline(
            self._view, request.path_params["id"], request.path_params["type"]
        )
        disposition = f'attachment; filename="{timeline.saga["id"]}.html"'
        unfolded = "all" in request.query_params
        timelines = await with_family(self._view, timeline, unfolded=unfolded)
        page = saga_report(*timelines, unfolded=unfolded)
        return HTMLResponse(page, headers={"Content-Disposition": disposition})

    async def operate(self, request: Request) -> Response:
        async def of_all(query: str) -> list[Json]:
            types = self._view.saga_types
            return [{"type": t, **row} for t in types for row in await self._ask(t, query) or ()]

        found, publications, changes = await asyncio.gather(
            status(self._view), of_all("publications"), of_all("actions")
        )
        return self._page("operate", status=found, publications=publications, changes=changes)

    async def do(self, request: Request) -> Response:
        name, body = request.path_params["control"], b""
        async for chunk in request.stream():
            if len(body := body + chunk) > FORM_BYTES_MAX:
                return JSONResponse({"error": "a form holds at most 64 KiB"}, 413)
        if name not in (*CONTROLS, _NUMBER_PURCHASES):
            return JSONResponse({"error": f"no such control; {suggest(name, CONTROLS)}"}, 404)
        form = Form(dict(parse_qsl(body.decode(errors="replace"))))
        try:
            if not self._is_up:
                raise SagalabError("this lab is not running, so it can only be read")
            if name == _NUMBER_PURCHASES:
                return JSONResponse(await number_purchases(self._view, form))
            return JSONResponse({"said": await CONTROLS[name](self._view, form)})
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
            return JSONResponse({"error": broker_says(error)}, 503)

    async def problem(self, request: Request, error: Exception) -> Response:
        if not isinstance(error, SagalabError):
            return self._page("problem", 404, cause="there is no such page")
        code = 404 if isinstance(error, NoSuchSaga) else 503 if isinstance(error, NoAnswer) else 400
        return self._page("problem", code, cause=str(error))

    @property
    def _is_up(self) -> bool:
        view = self._view
        return view.is_connected and (view.directory.is_up or not view.manifest)

    def _page(self, name: str, code: int = 200, /, **values: Any) -> Response:
        view = self._view
        where = view.directory.path.resolve().name if view.manifest else view.settings.namespace
        common = partial(render, here=name, where=where, is_up=self._is_up, types=view.saga_types)
        return HTMLResponse(common(name, **values), code)

    async def _ask(self, saga_type: str, query: str, **arguments: Any) -> Any:
        """None if the saga type is out of reach, which the page shows in its own way."""
        with suppress(SagalabError):
            return await self._view.ask_saga(saga_type, query, **arguments)
        return None

    async def _recent(self) -> list[Json]:
        with suppress(SagalabError):
            return list((await self._view.sagas(limit=_RECENT))["sagas"])
        return []

    def _fault_words(self) -> Json | None:
        view = self._view
        if not (self._is_up and view.settings.faults):
            return None
        types = [name for name in view.saga_types if name in view.app.sagas]
        vocabulary = Vocabulary(view.app, types, view.directory.processes() or view.participants)
        followers = {FOLLOWER} if view.manifest and view.manifest.has_followers else set()
        return {
            "keys": {do: sorted(needs | takes) for do, (needs, takes) in KEYS.items()},
            "messages": sorted(vocabulary.messages),
            "processes": sorted(vocabulary.processes | followers),
            "types": sorted(vocabulary.saga_types),
            "streams": sorted(vocabulary.streams),
            "buckets": BUCKETS,
            "points": POINTS,
        }
