"""An operator's commands to the coordinator that holds a saga type's lease."""

import asyncio
import getpass
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from ...shared.errors import SagalabError
from ...shared.jetstream.broker import PATIENCE_S, RETRY_S, Broker
from ...shared.jetstream.rpc import NoAnswer, ask

# The coordinator answers only after it has taken a snapshot and, for a reset, replayed the log.
_COMMAND_S_MAX = 600.0
_TAKEOVER_S_MAX = 60.0
_QUERY_S_MAX = 30.0


class Checkpoints:
    """From `client.checkpoints(saga)`. Each change is recorded with `who` and its `reason`."""

    def __init__(self, broker: Broker, saga_type: str, partition: int | None = None) -> None:
        self.who = getpass.getuser()
        self._broker = broker
        self._subject = broker.names.ask_saga(saga_type)
        self._where: dict[str, Any] = {} if partition is None else {"partition": partition}

    async def show(self) -> dict[str, Any]:
        """The holder, checkpoint, lag and stall, and the changes made so far."""
        return {**await self._ask("status"), "actions": await self._ask("actions")}

    async def skip(self, at: int, *, reason: str) -> dict[str, Any]:
        """Skip the record that the saga type is stalled on. Its saga is escalated."""
        return await self._change("skip", reason, at=at)

    async def unpark(self, ids: Sequence[str] | None = None) -> dict[str, Any]:
        """Try parked sagas again now: those named, or all.

        `unparked` lists those that have gone on, and `parked` has the failure of each other one.
        """
        return dict(await self._ask("unpark", ids=ids))

    async def skip_parked(self, id: str, *, reason: str) -> dict[str, Any]:
        """Skip the record that a saga is parked on. The saga is escalated, and goes on."""
        return await self._change("skip_parked", reason, id=id)

    async def preview_reset(self, to: int) -> dict[str, Any]:
        """What `reset` would change. Nothing is changed or sent."""
        return await self._change("reset", "", to=to, preview=True)

    async def reset(
        self, to: int, *, reason: str, force: bool = False, expected: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """Go back to a position and run the later records again.

        `expected` holds keys of `preview_reset`'s answer. If one has changed, the reset is refused.
        """
        return await self._change("reset", reason, to=to, force=force, expected=expected)

    async def rebase(self, *, reason: str, from_node: str | None = None) -> dict[str, Any]:
        """Keep the state and go on, in a log that has lost records.

        It goes on from the store that the stall names as having the data, else from the holder's.
        `from_node` chooses the store, and gives up what only the others know.
        """
        status = await self._ask("status")
        source = from_node or (status["stall"] or {}).get("ahead")
        if not source:
            return await self._change("rebase", reason)
        store = await self._ask("hand_over", to=source)
        await self._wait_until_driven_from(store)
        chosen = store != status["store"]
        return await self._change("rebase", reason, chosen=chosen, abandon=bool(from_node))

    async def trim(self, *, reason: str) -> dict[str, Any]:
        """Drop the log's records before the checkpoint."""
        return await self._change("trim", reason)

    async def prune(self, older_than: timedelta, *, reason: str) -> dict[str, Any]:
        """Drop the state and history of sagas that settled long ago."""
        return await self._change("prune", reason, older_than_s=older_than.total_seconds())

    async def repartition(self, count: int, *, reason: str, wait: bool = True) -> dict[str, Any]:
        """Change the number of partitions. Once begun, the change needs no caller to finish."""
        done = await self._begin_repartition(count, reason)
        give_up_at, problem = time.monotonic() + _COMMAND_S_MAX, None
        while wait:
            with suppress(NoAnswer):
                status = await ask(self._broker, self._subject, "status", timeout_s=2)
                if status["counts"][-1] == count and not status["repartitioning"]:
                    break
                problem = status["problem"]
            if time.monotonic() > give_up_at:
                cause = problem or "see `sagalab status`"
                raise SagalabError(f"the change has begun, and is not finished yet: {cause}")
            await asyncio.sleep(RETRY_S)
        return done

    async def resubmit(self, publications: Sequence[int] | None = None) -> list[int]:
        """Handle failed live publications again: those named, or all."""
        return list((await self._ask("resubmit", publications=publications))["resubmitted"])

    async def _begin_repartition(self, count: int, reason: str) -> dict[str, Any]:
        """Asking twice is harmless, so this asks again while the lease changes hands."""
        give_up_at = time.monotonic() + PATIENCE_S
        while True:
            try:
                return await self._change("repartition", reason, count=count, partition=0)
            except NoAnswer:
                if time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(RETRY_S)

    async def _wait_until_driven_from(self, store: str) -> None:
        give_up_at = time.monotonic() + _TAKEOVER_S_MAX
        while time.monotonic() < give_up_at:
            with suppress(NoAnswer):  # Nobody answers while the lease changes hands.
                status = await ask(
                    self._broker, self._subject, "status", timeout_s=2, **self._where
                )
                if status["store"] == store:
                    if status["driving"]:
                        return
                    give_up_at = time.monotonic() + _TAKEOVER_S_MAX  # It is taking a snapshot.
            await asyncio.sleep(RETRY_S)
        raise SagalabError("the chosen coordinator has not taken over; see `sagalab status`")

    async def _change(self, command: str, reason: str, **arguments: Any) -> dict[str, Any]:
        return dict(await self._ask(command, who=self.who, reason=reason, **arguments))

    async def _ask(self, question: str, **arguments: Any) -> Any:
        timeout_s = _QUERY_S_MAX if question in ("status", "actions") else _COMMAND_S_MAX
        arguments = self._where | arguments
        return await ask(self._broker, self._subject, question, timeout_s=timeout_s, **arguments)
