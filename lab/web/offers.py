"""Which actions a saga's page offers. It offers none that could only be refused."""

import asyncio
from contextlib import suppress

from ...coordinator import Cancel
from ...coordinator.core.operator_messages import OPERATOR_MESSAGES
from ...shared import SagalabError
from ...shared.wire.aliases import wire_name
from ..histories.calls import is_pruned
from ..histories.family import parent_of
from ..messages import sendable
from ..reading.view import LabView, SagaDetails
from ..status.backlog import Backlog

_DRY_RUN_S_MAX = 1.0


async def offers_cancel(view: LabView, saga: SagaDetails, backlog: Backlog) -> bool:
    """Only the saga's handler knows for sure. While that cannot be asked, a cancel can queue."""
    is_open = "started" in saga and saga["history"] and not saga["archived"]
    is_asked = any(record["event"] == Cancel.message_type for record in backlog.queued)
    if not is_open or is_asked or saga["status"] in ("cancelling", "terminating"):
        return False
    if saga["workflow"]:
        return saga["workflow"]["can_be_cancelled"]
    if not backlog.obstacle:
        with suppress(SagalabError, TimeoutError):
            async with asyncio.timeout(_DRY_RUN_S_MAX):
                ((receipt, _),) = await view.client.preview(saga["type"], [(saga["id"], Cancel())])
            return receipt.verdict != "rejected"
    return True


def offers_terminate(saga: SagaDetails) -> bool:
    """A child is terminated through its parent, and a saga of plain handlers not at all."""
    is_open = saga["status"] in ("pending", "cancelling") and not saga["archived"]
    return is_open and bool(saga["workflow"] or saga["steps"]) and not parent_of(saga)


def offered_messages(view: LabView, saga: SagaDetails) -> dict[str, list[str]]:
    """By type, the fields of each message that can be sent to it.

    There are none if the inspector lacks the saga's code, and none that has a control of its own.
    """
    code = view.app.sagas.get(saga["type"])
    if not code or not saga["history"] or is_pruned(saga) or _has_stopped_reading(saga):
        return {}
    return {
        name: [wire_name(handler.model, field) for field in handler.model.model_fields]
        for name, handler in sorted(sendable(code).items())
        if handler.model not in OPERATOR_MESSAGES and (handler.after_end or not saga["archived"])
    }


def _has_stopped_reading(saga: SagaDetails) -> bool:
    if not (workflow := saga["workflow"]):
        return False
    # A step that cannot be undone may yet succeed, and so overtake the cancel.
    unknown = [saga["steps"][key] for key in saga["unknown"] if key in saga["steps"]]
    may_go_on = any(not (step["undo"] or step["harmless"]) for step in unknown)
    is_cancelling = saga["status"] == "cancelling" and not may_go_on
    is_stopping = is_cancelling or saga["status"] == "terminating"
    return saga["archived"] or workflow["has_returned"] or is_stopping
