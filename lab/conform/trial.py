"""The messages and checks that a rule can use, all under one operation id."""

import asyncio
import secrets
from typing import Any

from pydantic import ValidationError

from ...services import Effect
from ...services.runtime import queries as participant_queries
from ...shared import Operation
from ...shared.errors import SagalabError, explain
from ...shared.jetstream.rpc import ask
from ...shared.tracing.spans import parse_traceparent
from ...shared.wire.data import from_data
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import FORGET, OPERATION_REJECTED
from .caller import SAGA_TYPE, Caller, action_id

_PENDING_POLL_S = 0.2


class Broken(Exception):
    """What the participant did, where the rule wants something else."""


class Silent(Broken):
    pass


class Trial:
    def __init__(
        self, caller: Caller, operation: Operation[Any, Any], data: dict[str, Any], wait_s: float
    ) -> None:
        self.operation = operation
        self.data = data
        self.saga = f"{SAGA_TYPE}-{secrets.token_hex(6)}"
        self.id = action_id(operation, self.saga)
        self.may_stand = False
        self.has_counted = False
        # What there is to say about a rule that holds.
        self.remark = ""
        self._caller = caller
        self._wait_s = wait_s

    async def command(self, data: dict[str, Any] | None = None) -> Envelope:
        self.may_stand = True
        data = self.data if data is None else data
        return await self._decided(self._caller.command(self.operation, self.saga, data))

    async def succeed(self) -> Envelope:
        reply = await self.command()
        if reply.type == self.operation.failed.message_type:
            self.may_stand = False
            raise SagalabError(
                f"{self.operation.participant} refuses the example of {self.operation.name} "
                f"({reply.data.get('reason')}): give --data that it can carry out"
            )
        self.expect(reply, self.operation.succeeded.message_type, "the command")
        return reply

    async def inquire(self) -> Envelope:
        return await self._decided(self._caller.inquiry(self.operation, self.saga))

    async def abandon(self) -> Envelope:
        """Send the command and, without waiting for its outcome, say that it is not wanted."""
        self.may_stand = True
        command = self._caller.command(self.operation, self.saga, self.data)
        await self._caller.send(self.operation.participant, command)
        # A repeat is answered even while it is under way, and shows that the command has arrived.
        await self._exchange(self._caller.command(self.operation, self.saga, self.data))
        return await self._decided(self._caller.inquiry(self.operation, self.saga, abandon=True))

    async def undo(self, what: str) -> Envelope:
        reply = await self._exchange(self._caller.undo(self.operation, self.saga))
        self.expect(reply, self.operation.undone.message_type, what)
        self.may_stand = False
        return reply

    def says_undone(self, reply: Envelope) -> bool:
        is_pending = reply.type == self.operation.pending.message_type
        return is_pending and all(reply.data.get(key) is True for key in ("succeeded", "undone"))

    async def fences_undo(self) -> bool:
        """A participant need not know this inquiry, so any other answer, or none, means no."""
        try:
            reply = await self._exchange(self._caller.undo_inquiry(self.operation, self.saga))
        except Broken:
            return False
        return reply.type == self.operation.undo_fenced.message_type

    async def expect_undo_fenced(self) -> None:
        reply = await self._exchange(self._caller.undo(self.operation, self.saga))
        what = "there is no fence: the compensation after the inquiry about it"
        self.expect(reply, self.operation.undo_fenced.message_type, what)

    async def forget(self) -> None:
        """It gets no reply. The next command is behind it in the same queue."""
        message = self._caller.forget(self.saga, [self.id])
        await self._caller.send(self.operation.participant, message)

    async def expect_still_succeeded(self, first: Envelope) -> None:
        """Without its result, a participant can only say that the action has succeeded."""
        self.may_stand = True
        asked = {
            "the command": self._caller.command(self.operation, self.saga, self.data),
            "the inquiry": self._caller.inquiry(self.operation, self.saga),
        }
        for what, message in asked.items():
            reply = await self._exchange(message)
            is_pending = reply.type == self.operation.pending.message_type
            if not (is_pending and reply.data.get("succeeded") is True):
                self.expect_same(reply, first, f"{what} after `{FORGET}`")

    async def nonsense(self) -> Envelope:
        message = self._caller.command(self.operation, self.saga, {})
        message.type = f"{SAGA_TYPE}.unknown"
        return await self._exchange(message)

    def expect(self, reply: Envelope, kind: str, what: str) -> None:
        if reply.type != kind:
            reason = f" ({reply.data['reason']})" if reply.data.get("reason") else ""
            raise Broken(f"{what} was answered with {reply.type}{reason}, not {kind}")

    def expect_same(self, reply: Envelope, first: Envelope, what: str) -> None:
        self.expect(reply, first.type, what)
        if reply.data != first.data:
            raise Broken(f"{what} was answered with {reply.data}, and at first with {first.data}")

    async def expect_effects(self, *kinds: str | None) -> None:
        """Check the ledger, if the participant answers the `books` query.

        Otherwise only its replies can be checked.
        """
        broker = self._caller.broker
        subject = broker.names.ask_participant(self.operation.participant)
        try:
            question = participant_queries.books(prefix=self.id)
            ledger = await ask(broker, subject, question, timeout_s=self._wait_s)
        except SagalabError:
            return
        if ledger["effects"] is not None:
            self.has_counted = True
            found = [Effect(*effect).kind for effect in ledger["effects"] if effect[0] == self.id]
            if sorted(found) != sorted(map(str, kinds)):
                wanted = " and ".join(map(str, kinds)) or "nothing"
                raise Broken(f"its ledger shows {' and '.join(found) or 'nothing'}, not {wanted}")

    async def _decided(self, message: Envelope) -> Envelope:
        give_up_at = asyncio.get_running_loop().time() + self._wait_s
        reply = await self._exchange(message)
        while reply.type == self.operation.pending.message_type and not self.says_undone(reply):
            if asyncio.get_running_loop().time() > give_up_at:
                cause = reply.data.get("reason") or reply.data.get("error")
                reason = f" ({cause})" if cause else ""
                raise Broken(f"it was still pending after {self._wait_s:g} s{reason}")
            await asyncio.sleep(_PENDING_POLL_S)
            reply = await self._exchange(self._caller.inquiry(self.operation, self.saga))
        return reply

    async def _exchange(self, message: Envelope) -> Envelope:
        await self._caller.send(self.operation.participant, message)
        try:
            reply = await asyncio.wait_for(self._caller.reply_to(message), self._wait_s)
        except TimeoutError:
            strays = self._caller.strays
            silence = f"{message.type} got no answer in {self._wait_s:g} s"
            raise Silent(strays.pop() if strays else silence) from None
        self._check_form(message, reply)
        return reply

    def _check_form(self, asked: Envelope, reply: Envelope) -> None:
        for field in ("subject", "operationid"):
            if (found := getattr(reply, field)) != (wanted := getattr(asked, field)):
                raise Broken(f"{reply.type} has `{field}` {found!r}, not {wanted!r}")
        sent, received = parse_traceparent(asked.traceparent), parse_traceparent(reply.traceparent)
        if not (sent and received and sent.trace_id == received.trace_id):
            raise Broken(f"{reply.type} does not carry the trace on in `traceparent`")
        models = {known.message_type: known.model for known in self.operation.replies}
        if reply.type != OPERATION_REJECTED and reply.type in models:
            try:
                from_data(models[reply.type], reply.data)
            except ValidationError as error:
                raise Broken(f"the data of {reply.type} does not fit: {explain(error)}") from None
