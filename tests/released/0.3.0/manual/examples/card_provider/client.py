"""How a participant talks to the provider, and which of its answers count as evidence."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel

from sagalab.services import Call, Effect, NotNow, Pending, Refused, Service

from .server import read_entries, run_provider
from .web import Answer, Json, post, serving

R = TypeVar("R")
# What a participant's function makes of the provider's answer, given the type of a success.
Outcome: TypeAlias = R | Refused | Pending | NotNow | None


class Urls(NamedTuple):
    provider: str
    webhook: str


@asynccontextmanager
async def connect(
    service: Service, result: Callable[[str], BaseModel], *, rate: int | None = None
) -> AsyncIterator[Urls]:
    """`result` turns the id in the provider's webhook into the operation's result."""

    async def succeeded(notice: Json) -> Answer:
        await service.record(notice["key"], result(notice["id"]))
        return 200, {}

    # The provider runs here only so that the examples need no set-up.
    async with (
        run_provider(service.settings.dir, rate=rate) as provider,
        serving(succeeded=succeeded) as own,
    ):
        yield Urls(provider, f"{own}/succeeded")


async def ask(
    endpoint: str, command: BaseModel, call: Call, result: Callable[[str], R]
) -> Outcome[R]:
    """`result` turns the provider's id of a success into what is returned."""
    request = {"key": call.idempotency_key, "reference": call.operation_id}
    request |= {"webhook": call.resource.webhook, **command.model_dump()}
    code, body = await post(f"{call.resource.provider}/{endpoint}", request)
    match code:
        case 200:
            return result(body["id"])
        case 202:
            return Pending()
        case 402:
            return Refused(body["reason"])
        case 404 if endpoint == "lookup":
            return None
        case 429:
            return NotNow(retry_after=body.get("retry_after"))
        case _:
            # A 500 is no refusal: the money may have moved. An error means unknown.
            raise ConnectionError(f"the provider answered {code}")


def statement(directory: Path) -> list[Effect]:
    """What the provider has done, under its own names and at its own times."""
    return [
        Effect(entry["reference"], entry["kind"], entry["amount_cents"], time=entry.get("time"))
        for entry in read_entries(directory)
    ]
