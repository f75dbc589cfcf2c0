"""What the broker's answer to a publication means, and what an operator can do about a failure."""

from enum import Enum
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from .table import Outgoing

DISCONNECTED = (
    "the broker is not connected; messages wait until nats-server runs and can be reached again"
)
_NO_STREAM = "no stream"
_CREATE_IT = "start the process that reads this subject, or create a stream for it"
_RESTART_IT = (
    "look in nats-server's log: after a failed write, free or mend its disk and restart it; "
    "in a cluster, bring back a majority of the nodes"
)
# The code of "duplicate message id is in process".
_BEING_STORED = 10158


class Limit(Enum):
    """A limit for which the broker refuses a message. Its value is the remedy."""

    PAYLOAD = "raise max_payload in nats-server's configuration and restart it"
    MESSAGE_SIZE = "raise the stream's max_msg_size"
    STREAM = (
        "trim a log or start a queue's reader; or stop the writers and raise the stream's limit"
    )
    SERVER = "raise the storage limit of the server, or trim a log"
    ACCOUNT = "raise the storage limit of the account, or trim a log"


_LIMITS = {
    **dict.fromkeys((10054, 10097), Limit.MESSAGE_SIZE),
    **dict.fromkeys((10023, 10028, 10047), Limit.SERVER),
    10002: Limit.ACCOUNT,
}
# The server gives this one code for a full stream and for a failed write. Only its words differ.
_NOT_STORED = 10077


class Refusal(NamedTuple):
    subject: str
    reason: str
    remedy: str
    # False if an earlier sending of the message may yet be stored.
    is_final: bool = True
    limit: Limit | None = None

    @property
    def problem(self) -> str:
        return f"the broker refuses {self.subject}: {self.reason}; {self.remedy}"


class _Error(BaseModel):
    description: str = "it gives no reason"
    err_code: int = 0

    @property
    def limit(self) -> Limit | None:
        is_full = self.err_code == _NOT_STORED and self.description.startswith("maximum")
        return Limit.STREAM if is_full else _LIMITS.get(self.err_code)


class _Ack(BaseModel):
    seq: int | None = None
    error: _Error | None = None
    # In the answer to an atomic batch: how many messages are stored.
    count: int = 0


def read(subject: str, answer: bytes) -> int | Refusal:
    """The message's sequence in its stream, or 0 if the stream has only noted its id."""
    try:
        ack = _Ack.model_validate_json(answer)
    except ValidationError:
        ack = _Ack()  # Nobody listens on the subject, or what answered is not a stream.
    if error := ack.error:
        is_final = error.err_code != _BEING_STORED
        remedy = error.limit.value if error.limit else _RESTART_IT
        return Refusal(subject, error.description, remedy, is_final, error.limit)
    if ack.seq is None:
        return no_stream(subject)
    return ack.seq


def no_stream(subject: str) -> Refusal:
    return Refusal(subject, _NO_STREAM, _CREATE_IT, is_final=False)


def read_batch(answer: bytes, count: int) -> int | str:
    """The sequence of the first message of an atomic batch, or why it is not known to be stored."""
    try:
        ack = _Ack.model_validate_json(answer)
    except ValidationError:
        return _NO_STREAM
    if ack.error:
        return ack.error.description
    return ack.seq - count + 1 if ack.seq and ack.count == count else "it has no atomic batches"


def check_size(message: Outgoing, headers: bytes, max_payload: int) -> Refusal | None:
    """The server counts the headers too, and closes the connection of a client that sends more."""
    size = len(message.body) + len(headers)
    if size <= max_payload:
        return None
    reason = f"a message of {size:,} bytes is above the server's max_payload of {max_payload:,}"
    return Refusal(message.subject, reason, Limit.PAYLOAD.value, False, Limit.PAYLOAD)


def unanswered(subject: str) -> str:
    return f"the broker does not acknowledge messages for {subject}; {_RESTART_IT}"
