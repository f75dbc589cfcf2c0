"""Business keys, with which a message finds a saga by something other than its id.

Each key has a small saga of its own, in the log of the workflow's type and with an id made from
the key. It is a participant to the workflows that claim it, and it forwards the messages that are
sent to it. So a saga still depends only on its own records. Lists and counts leave these out.
"""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from ...shared.errors import SagalabError
from ...shared.host import lowered
from ...shared.values import ID_LENGTH_MAX, ID_PATTERN, Json
from ...shared.wire.envelope import DATA_BYTES_MAX, MESSAGE_BYTES_MAX, Envelope, fingerprint
from ...shared.wire.messages import INQUIRE, Nothing, Operation, OperationId, saga_address
from ..core.context import Command, Context
from ..core.definition import TIMER_PREFIX, Deadline, Definition, Handler
from ..core.instance import BUSINESS_KEY, Standing, Verdict
from ..core.saga import Saga
from .children import action_in, already_undone, answer

KEY_PREFIX = "key@"
FORWARD, SYNC, SYNCED = "key.message", "key.sync", "key.synced"
# In the data of `pending`: the time of a claim that the key cannot tell from a forgotten one, and
# the time that a claim must be later than.
DOUBTED_US, FORGOTTEN_US = "doubted_us", "forgotten_us"
WAITING_MAX = 100
# The waiting messages travel to their saga in one reply.
WAITING_BYTES_MAX = MESSAGE_BYTES_MAX // 2
# The setting `deadlines` changes it, under the name `key-expiry`.
EXPIRY, EXPIRY_S = f"{TIMER_PREFIX}key-expiry", 86400.0
_REMEMBERED_MAX = 100


class Key:
    """`Key(tracking="1Z9")` stands for the saga that has claimed it with `flow.correlate`."""

    def __init__(self, **fields: str | int) -> None:
        if not fields or any(
            type(value) not in (str, int) or value == "" for value in fields.values()
        ):
            raise SagalabError(
                f'a business key has fields that are text or whole numbers, as in tracking="1Z9", '
                f"not {fields!r:.200}"
            )
        self.fields: Json = {name: str(fields[name]) for name in sorted(fields)}

    @property
    def id(self) -> str:
        """The id of the key's own saga. It is readable where that is unambiguous."""
        (name, value), *others = self.fields.items()
        readable = f"{KEY_PREFIX}{name}:{value}"
        is_id = len(readable) <= ID_LENGTH_MAX and re.fullmatch(ID_PATTERN, readable)
        if is_id and name.isidentifier() and not others:
            return readable
        return f"{KEY_PREFIX}{fingerprint(self.fields)}"

    def __repr__(self) -> str:
        return f"Key({', '.join(f'{name}={value!r}' for name, value in self.fields.items())})"


class Received(BaseModel):
    """A message for a workflow's inbox."""

    type: str
    data: Json
    # The same for every sending of one message.
    identity: str

    @classmethod
    def of(cls, message: Envelope) -> "Received":
        first = {"id": message.first_id, "type": message.type, "data": message.data}
        return cls(type=message.type, data=message.data, identity=fingerprint(first))

    @classmethod
    def in_record(cls, ctx: Context) -> "Received":
        """An upgrade changes its data and not its identity, by which its sender knows it."""
        received = cls.of(ctx._as_sent)
        received.data = ctx.message.data
        return received


class Claimed(BaseModel):
    """The answer to a claim, with the messages that were waiting for it."""

    messages: list[Received] = []


class Sync(BaseModel):
    """A workflow's question whether a key has passed on all that it has had, and the answer."""

    wait: str


class _Fields(BaseModel):
    model_config = ConfigDict(extra="allow")


class KeyOperation(Operation[Any, Any]):
    """The claim on one key. Its undo releases it."""

    def __init__(self, address: str = "") -> None:
        super().__init__("key", "key.claim", _Fields, result=Claimed, undo="key.release")
        self._address = address

    def recipient(self, action: str) -> str:
        return self._address


CLAIM = KeyOperation()


def claim_on(saga_type: str, fields: Json) -> KeyOperation:
    return _claim_at(saga_address(saga_type, Key(**fields).id))


_claim_at = lru_cache(maxsize=1024)(KeyOperation)


class BusinessKey(Saga):
    # The operation id of the claim that holds it.
    owner: str | None = None
    # The messages that came before the claim, each with its time. They stay until the release,
    # since the answer to the claim may have to be repeated.
    waiting: list[tuple[float, Received]] = Field(default_factory=list)
    # The latest claims that were refused, fenced or released. A repeat of one takes nothing.
    closed: dict[str, str | None] = Field(default_factory=dict)
    # When the owner's claim, and each of those, was made.
    sent_us: dict[str, int] = Field(default_factory=dict)
    # The latest such time among the claims that no longer fit in `closed`.
    forgotten_us: int = 0
    # The identities of the latest messages.
    seen: list[str] = Field(default_factory=list)

    @classmethod
    def for_workflow(cls, workflow: Definition) -> type["BusinessKey"]:
        keys: type[BusinessKey] = type("BusinessKey", (cls,), {"__module__": __name__})
        keys.definition = definition = Definition(workflow.type, workflow.version)
        # Declared here, since the engine forgets the armings of other deadlines with a key.
        definition.deadlines[EXPIRY] = Deadline(EXPIRY, 1, "_on_expiry")
        assert CLAIM.undo
        handlers = [
            Handler(CLAIM.name, _Fields, "_on_claim", is_reply=True),
            Handler(INQUIRE, _Fields, "_on_claim", is_reply=True),
            Handler(CLAIM.undo, Nothing, "_on_release", is_reply=True),
            Handler(SYNC, Sync, "_on_sync", is_reply=True),
            *(
                replace(workflow.handlers[kind], method="_on_message", part="")
                for kind in sorted(workflow.receives)
            ),
        ]
        for handler in handlers:
            definition.add(replace(handler, starts=True, repeats=True, after_end=True))
        return keys

    def standing(self) -> Standing:
        return Standing(status=BUSINESS_KEY)

    def _on_claim(self, event: BaseModel, ctx: Context) -> Verdict:
        self._archive(ctx)
        claim, verdict = action_in(ctx.message), Verdict.DUPLICATE
        is_known, sent_us = claim == self.owner or claim in self.closed, ctx.message.sentus
        if not is_known and sent_us and sent_us <= self.forgotten_us:
            # Only a saga that is still waiting for its answer will make the claim anew.
            ctx.note = "it may be a repeat of a claim that this key no longer remembers"
            doubt = {DOUBTED_US: sent_us, FORGOTTEN_US: self.forgotten_us}
            ctx.commands.append(answer(CLAIM, CLAIM.pending, claim, doubt))
            return verdict
        self.sent_us[claim] = max(self.sent_us.get(claim, 0), sent_us or ctx.time_us)
        if not is_known:
            verdict = Verdict.APPLIED
            if ctx.message.type == INQUIRE:
                self._close(claim, "never received", ctx)
            elif self.owner:
                self._close(claim, f"{OperationId.parse(self.owner).saga_id} has the key", ctx)
            else:
                self.owner = claim
                ctx.cancel(EXPIRY)
        if claim == self.owner:
            claimed = Claimed(messages=[one for _, one in self.waiting]).model_dump()
            ctx.commands.append(answer(CLAIM, CLAIM.succeeded, claim, claimed))
        elif refusal := self.closed[claim]:
            ctx.commands.append(answer(CLAIM, CLAIM.failed, claim, {"reason": refusal}))
        else:
            released = already_undone("the key has been released")
            ctx.commands.append(answer(CLAIM, CLAIM.pending, claim, released))
        return verdict

    def _on_release(self, event: BaseModel, ctx: Context) -> Verdict:
        self._archive(ctx)
        claim = action_in(ctx.message)
        ctx.commands.append(answer(CLAIM, CLAIM.undone, claim))
        if claim != self.owner:
            return Verdict.DUPLICATE
        self.owner, self.waiting = None, []
        self._close(claim, None, ctx)
        return Verdict.APPLIED

    def _on_sync(self, event: Sync, ctx: Context) -> None:
        self._archive(ctx)
        ctx.commands.append(_to_claimant(SYNCED, action_in(ctx.message), event))

    def _on_message(self, event: BaseModel, ctx: Context) -> Verdict:
        """While a saga has the key, the note is the id of its claim, which the client reads.

        A message that a former owner has rejected comes back with the id of that owner's claim.
        """
        self._archive(ctx)
        message, rejected_by = Received.in_record(ctx), ctx.message.operationid
        if rejected_by and rejected_by == self.owner:
            return ctx.reject("the saga that has rejected it still has the key")
        if (size := len(to_json(message))) > DATA_BYTES_MAX:
            return ctx.reject(f"it is {size:,} bytes; the limit for a key is {DATA_BYTES_MAX:,}")
        ctx.note, attempt = self.owner or "", f"{message.identity}{rejected_by or ''}"
        if attempt in self.seen:
            return Verdict.DUPLICATE
        if self.owner:
            ctx.commands.append(_to_claimant(FORWARD, self.owner, message))
        else:
            waiting = [*self.waiting, (ctx.now.timestamp(), message)]
            if len(waiting) > WAITING_MAX or len(to_json(waiting)) > WAITING_BYTES_MAX:
                return ctx.reject(
                    f"no saga has this key, and at most {WAITING_MAX} messages of "
                    f"{WAITING_BYTES_MAX // 1024} KiB in all can wait for one"
                )
            if not self.waiting:
                ctx.schedule(EXPIRY, times=EXPIRY_S)
            self.waiting = waiting
        self.seen = [*self.seen, attempt][-_REMEMBERED_MAX:]
        return Verdict.APPLIED

    def _on_expiry(self, ctx: Context) -> Verdict:
        (since, expired), *self.waiting = self.waiting
        self.seen = [attempt for attempt in self.seen if not attempt.startswith(expired.identity)]
        ctx.note = f"{expired.type} has expired, since no saga claimed the key"
        if self.waiting:
            ctx.schedule(EXPIRY, times=max(0, self.waiting[0][0] - since))
        return Verdict.APPLIED

    def _close(self, claim: str, refusal: str | None, ctx: Context) -> None:
        self.closed[claim] = refusal
        if len(self.closed) > lowered(_REMEMBERED_MAX):
            oldest = next(iter(self.closed))
            del self.closed[oldest]
            self.forgotten_us = max(self.forgotten_us, self.sent_us.pop(oldest, ctx.time_us))

    def _archive(self, ctx: Context) -> None:
        """A key is never open work, so nothing waits for it to settle."""
        ctx.ending = BUSINESS_KEY


def _to_claimant(kind: str, claim: str, data: BaseModel) -> Command:
    saga_type, saga_id, _ = OperationId.parse(claim)
    return Command(kind, saga_address(saga_type, saga_id), claim, data.model_dump())
