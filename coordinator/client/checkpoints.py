"""An operator's commands to the coordinator that holds a saga type's lease."""

import asyncio
import getpass
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import PATIENCE_S, RETRY_S, Broker
from ...shared.jetstream.rpc import NoAnswer, ask
from ...shared.questions import Question
from ..admin import repairs, reports
from ..admin.repairs import Rebased, Skipped, Trimmed, Unparked
from ..admin.repartition import Repartitioned, repartition
from ..admin.reset import ResetPreview, reset
from ..cluster.retention import Pruned
from ..storage import queries
from ..storage.queries.answers import HolderStatus, RecordedAction

A = TypeVar("A")

# The coordinator answers a trim only after a snapshot, and a reset after replaying the log.
_COMMAND_S_MAX = 600.0
_TAKEOVER_S_MAX = 60.0
_QUERY_S_MAX = 30.0


class CheckpointReport(HolderStatus):
    actions: list[RecordedAction]


class Checkpoints:
    """From `client.checkpoints(saga)`. Each change is recorded with `who` and its `reason`."""

    def __init__(self, broker: Broker, saga_type: str, partition: int | None = None) -> None:
        self.who = getpass.getuser()
        self._broker = broker
        self._subject = broker.names.ask_saga(saga_type)
        self._partition = partition

    async def show(self) -> CheckpointReport:
        """The holder, checkpoint, lag and stall, and the changes made so far."""
        status = await self._ask(reports.status(), _QUERY_S_MAX)
        return {**status, "actions": await self._ask(queries.actions(), _QUERY_S_MAX)}

    async def skip(self, at: int, *, reason: str) -> Skipped:
        """Skip the record that the saga type is stalled on. Its saga is escalated."""
        return await self._ask(repairs.skip(at=at, who=self.who, reason=reason))

    async def unpark(self, ids: Sequence[str] | None = None) -> Unparked:
        """Try parked sagas again now: those named, or all.

        `unparked` lists those that have gone on, and `parked` has the failure of each other one.
        """
        return await self._ask(repairs.unpark(ids=ids))

    async def skip_parked(self, id: str, *, reason: str) -> Unparked:
        """Skip the record that a saga is parked on. The saga is escalated, and goes on."""
        return await self._ask(repairs.skip_parked(id=id, who=self.who, reason=reason))

    async def preview_reset(self, to: int) -> ResetPreview:
        """What `reset` would change. Nothing is changed or sent."""
        return await self._ask(reset(to=to, who=self.who, reason="", preview=True))

    async def reset(
        self, to: int, *, reason: str, force: bool = False, expected: dict[str, Any] | None = None
    ) -> ResetPreview:
        """Go back to a position and run the later records again.

        `expected` holds keys of `preview_reset`'s answer. If one has changed, the reset is refused.
        """
        command = reset(to=to, who=self.who, reason=reason, force=force, expected=expected)
        return await self._ask(command)

    async def rebase(self, *, reason: str, from_node: str | None = None) -> Rebased:
        """Keep the state and go on, after the broker has lost records or decisions.

        It goes on from the store that the stall names as having the data, else from the holder's.
        `from_node` chooses the store, and gives up what only the others know.
        """
        status, chosen = await self._ask(reports.status(), _QUERY_S_MAX), False
        if source := from_node or (status["stall"]["ahead"] if status["stall"] else None):
            store = await self._ask(repairs.hand_over(to=source))
            await self._wait_until_driven_from(store)
            chosen = store != status["store"]
        return await self._ask(
            repairs.rebase(who=self.who, reason=reason, chosen=chosen, abandon=bool(from_node))
        )

    async def trim(self, *, reason: str) -> Trimmed:
        """Drop the log's records before the checkpoint."""
        return await self._ask(repairs.trim(who=self.who, reason=reason))

    async def prune(self, older_than: timedelta, *, reason: str) -> Pruned:
        """Delete the data of sagas that settled long ago, wherever it is kept."""
        seconds = older_than.total_seconds()
        return await self._ask(repairs.prune(older_than_s=seconds, who=self.who, reason=reason))

    async def repartition(self, count: int, *, reason: str, wait: bool = True) -> Repartitioned:
        """Change the number of partitions. Once begun, the change needs no caller to finish."""
        done = await self._begin_repartition(count, reason)
        give_up_at, problem = monotonic() + _COMMAND_S_MAX, None
        while wait:
            with suppress(NoAnswer):
                status = await ask(self._broker, self._subject, reports.status(), timeout_s=2)
                if status["counts"][-1] == count and not status["repartitioning"]:
                    break
                problem = status["problem"]
            if monotonic() > give_up_at:
                cause = problem or "see `sagalab status`"
                raise SagalabError(f"the change has begun, and is not finished yet: {cause}")
            await asyncio.sleep(RETRY_S)
        return done

    async def resubmit(self, publications: Sequence[int] | None = None) -> list[int]:
        """Handle failed live publications again: those named, or all."""
        return await self._ask(repairs.resubmit(publications=publications))

    async def _begin_repartition(self, count: int, reason: str) -> Repartitioned:
        """Asking twice is harmless, so this asks again while the lease changes hands."""
        command = repartition(count=count, who=self.who, reason=reason).given(partition=0)
        give_up_at = monotonic() + PATIENCE_S
        while True:
            try:
                return await ask(self._broker, self._subject, command, timeout_s=_COMMAND_S_MAX)
            except NoAnswer:
                if monotonic() > give_up_at:
                    raise
            await asyncio.sleep(RETRY_S)

    async def _wait_until_driven_from(self, store: str) -> None:
        give_up_at = monotonic() + _TAKEOVER_S_MAX
        while monotonic() < give_up_at:
            with suppress(NoAnswer):  # Nobody answers while the lease changes hands.
                status = await self._ask(reports.status(), timeout_s=2)
                if status["store"] == store:
                    if status["driving"]:
                        return
                    give_up_at = monotonic() + _TAKEOVER_S_MAX  # It is catching up.
            await asyncio.sleep(RETRY_S)
        raise SagalabError("the chosen coordinator has not taken over; see `sagalab status`")

    async def _ask(self, question: Question[A], timeout_s: float = _COMMAND_S_MAX) -> A:
        question = question.given(partition=self._partition)
        return await ask(self._broker, self._subject, question, timeout_s=timeout_s)
