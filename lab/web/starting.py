"""The controls that start sagas. A batch has its ids before it is sent, so it is safe to repeat."""

from collections.abc import Callable
from typing import NamedTuple

from ...coordinator import Saga
from ...shared import OutcomeUnknown, SagalabError
from ...shared.values import Json, check_id, parse_amount
from ..messages import starting_event
from ..operating import actions
from ..reading.view import LabView
from .forms import Form
from .start_form import request_in
from .told import Told, told_of

# More would keep a request open for long; `sagalab start --count` takes more.
BATCH_MAX = 5000


class Request(NamedTuple):
    saga: type[Saga]
    data: Json
    message_type: str | None = None


class Batch(NamedTuple):
    request: Request
    ids: list[str]
    # The form that starts the same sagas under the same ids.
    fields: dict[str, str]

    def __str__(self) -> str:
        return f"{self.ids[0]} to {self.ids[-1]}" if self.ids[1:] else self.ids[0]


class BatchUnknown(OutcomeUnknown):
    def __init__(self, batch: Batch, cause: OutcomeUnknown) -> None:
        super().__init__(f"the outcome of {batch} is unknown: {cause}")
        self.again = batch.fields


def _purchase_in(view: LabView, form: Form) -> Request:
    data = {"amount_cents": form.parsed("amount", parse_amount)}
    return Request(view.saga_class("purchase"), data)


def _any_request_in(view: LabView, form: Form) -> Request:
    saga, message = view.saga_class(form["type"]), form["message"]
    return Request(saga, request_in(saga, message, form.fields), message)


# By control: how its form is read.
REQUESTS: dict[str, Callable[[LabView, Form], Request]] = {
    "purchase": _purchase_in,
    "start": _any_request_in,
}


async def batch_of(view: LabView, form: Form, control: str) -> Batch:
    """Under the ids that the form has, or else new ones. A bad form uses up no numbers."""
    if not 1 <= (count := form.number("count")) <= BATCH_MAX:
        raise SagalabError(f"count: from 1 to {BATCH_MAX:,} at a time, not {count:,}")
    saga, data, message_type = request = REQUESTS[control](view, form)
    saga_type = saga.definition.type
    if "id" in form.fields:
        given = form.parsed("id", check_id)
        ids = actions.Numbering(given, 1, count).ids() if count > 1 else [given]
        form.parsed("id", lambda _: check_id(ids[-1]))
        starting_event(saga, data, ids[-1], message_type)
        return Batch(request, ids, form.fields)
    starting_event(saga, data, f"{actions.id_prefix(saga_type)}-1", message_type)
    if form.fields.keys() & {"prefix", "first"}:
        first = form.number("first")
        form.parsed("prefix", lambda prefix: check_id(f"{prefix}-{first + count - 1}"))
        numbering = actions.Numbering(form["prefix"], first, count)
    else:
        numbering = await actions.new_numbering(view, saga_type, count)
    numbers = {"prefix": numbering.prefix, "first": str(numbering.first)}
    return Batch(request, numbering.ids(), form.fields | numbers)


async def purchase(view: LabView, form: Form) -> Told:
    return await _start(view, await batch_of(view, form, "purchase"))


async def start(view: LabView, form: Form) -> Told:
    return await _start(view, await batch_of(view, form, "start"))


async def _start(view: LabView, batch: Batch) -> Told:
    saga, data, message_type = batch.request
    starts = [starting_event(saga, data, saga_id, message_type) for saga_id in batch.ids]
    try:
        return told_of(await actions.start_sagas(view, saga, starts))
    except OutcomeUnknown as error:
        raise BatchUnknown(batch, error) from None
