"""Request and reply over NATS, for status, inspection and operators' commands.

A request names a "question", which is the remote procedure to call, and its arguments.
"""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import nats.errors
from nats.aio.msg import Msg
from pydantic_core import from_json, to_json

from ..errors import OutcomeRejected, OutcomeUnknown, SagalabError, Unavailable, describe
from ..questions import Question, validated
from .broker import OUTAGE, Broker, MessageTooLarge, NotPermitted, heeding_cancellation

A = TypeVar("A")

Answerer = Callable[[str, dict[str, Any]], Awaitable[Any]]

# An answer comes in parts, since it can be larger than one message.
_PART_BYTES = 200_000
_MORE, _LAST = b"+", b"."

log = logging.getLogger("sagalab.questions")


class NoAnswer(Unavailable):
    """No process answered. An operator's command may nevertheless have been carried out."""


class PartitionOutOfReach(NoAnswer):
    """A holder answered, but it could not get the answer of one of its type's partitions."""


class Repartitioning(Unavailable):
    """Sagas are on their way between stores, so an answer could miss them or count them twice."""

    def __init__(
        self, problem: str = "the saga type is being repartitioned; `sagalab status` shows how far"
    ) -> None:
        super().__init__(problem)


# The errors that keep their class on the way to the asker. Each comes before its base classes.
_KINDS: dict[str, type[SagalabError]] = {
    kind.__name__: kind
    for kind in (
        *(OutcomeRejected, OutcomeUnknown),
        *(Repartitioning, PartitionOutOfReach, NoAnswer, Unavailable),
    )
}


async def ask(broker: Broker, subject: str, question: Question[A], *, timeout_s: float = 30.0) -> A:
    broker.check_caller()
    inbox = broker.client.new_inbox()
    if broker.closed.is_set():
        await broker.wait_closed()
    subscription = await broker.client.subscribe(inbox)
    parts: list[bytes] = []
    try:
        request = to_json({"question": question.name, "arguments": question.arguments})
        async with broker.client.denials.interrupting(subject):
            await broker.client.publish(subject, request, reply=inbox)
            while not parts or parts[-1].startswith(_MORE):
                with heeding_cancellation():
                    parts.append((await subscription.next_msg(timeout_s)).data)
                if not parts[-1]:
                    raise nats.errors.NoRespondersError
    except (MessageTooLarge, NotPermitted) as error:
        raise SagalabError(f"cannot send the request: {error}") from None
    except OUTAGE:
        raise NoAnswer(f"no process answers for {subject.rpartition('.')[2]}") from None
    finally:
        with suppress(*OUTAGE):
            await subscription.unsubscribe()
    reply = from_json(b"".join(part[1:] for part in parts))
    if "error" in reply:
        raise _KINDS.get(reply.get("kind"), SagalabError)(reply["error"])
    return validated(question.answer_type, reply["answer"])


@asynccontextmanager
async def answering(
    broker: Broker, subjects: str | Sequence[str], answerer: Answerer
) -> AsyncIterator[None]:
    """Answer each question in a task of its own, so that a slow one holds up no other.

    At the end, questions that are still on their way are turned away. If they were dropped, their
    callers would wait out their timeouts.
    """
    tasks: set[asyncio.Task[None]] = set()
    has_stopped = False

    async def answer(message: Msg) -> None:
        try:
            if has_stopped:
                raise NoAnswer("the process that was asked stopped before it read the question")
            request = from_json(message.data)
            body = to_json({"answer": await answerer(request["question"], request["arguments"])})
        except Exception as error:
            if not isinstance(error, SagalabError):
                log.exception("cannot answer a question")
            kind = next((name for name, one in _KINDS.items() if isinstance(error, one)), None)
            body = to_json({"error": describe(error), "kind": kind})
        part_bytes = min(_PART_BYTES, broker.client.max_payload - len(_MORE))
        with suppress(*OUTAGE):
            for start in range(0, len(body), part_bytes):
                end = start + part_bytes
                flag = _MORE if end < len(body) else _LAST
                await broker.client.publish(message.reply, flag + body[start:end])

    async def on_question(message: Msg) -> None:
        task = asyncio.create_task(answer(message))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    subscriptions = []
    try:
        for subject in [subjects] if isinstance(subjects, str) else subjects:
            subscriptions.append(await broker.client.subscribe(subject, "answerers", on_question))
        yield
    finally:
        has_stopped = True
        for task in tasks:
            # A task that has not begun must run, to turn its question away.
            state = inspect.getcoroutinestate(task.get_coro())  # type: ignore[arg-type]
            if state != inspect.CORO_CREATED:
                task.cancel()
        await asyncio.gather(*map(broker.client.drain_and_unsubscribe, subscriptions))
