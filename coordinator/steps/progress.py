"""What a saga knows about one step that it has sent."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from operator import is_
from typing import Annotated, Any

from pydantic import Field


class Outcome(StrEnum):
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Undo(StrEnum):
    NOT_DUE = "not due"
    DUE = "due"
    CONFIRMED = "confirmed"


class Fence(StrEnum):
    """What has become of a compensation that was sent, and that an operator then overruled."""

    NONE = "none"
    # The ruling may still be overturned. A fence is permanent, so none has been asked for yet.
    DEFERRED = "deferred"
    ASKED = "asked for"
    SET = "set"
    # The participant does not know the inquiry, so it may still run the compensation.
    UNSUPPORTED = "not supported"
    # The participant has confirmed the compensation all the same. That is a dispute.
    TOO_LATE = "too late"
    # An operator has closed that dispute.
    RULED = "ruled"


@dataclass(slots=True)
class Progress:
    outcome: Outcome = Outcome.UNKNOWN
    undo: Undo = Undo.NOT_DUE
    result: dict[str, Any] | None = None
    # The command's `amount_cents`, if it has one.
    amount_cents: int = 0
    # A refusal is final for its operation id, so each retry after a refusal uses a new id.
    attempt: int = 1
    # The opposite outcome has been reported too, and no operator has chosen.
    disputed: bool = False
    # An operator has closed a dispute, so a repeat of the losing outcome opens no new one.
    ruled: bool = False
    # Only an operator has given the outcome; its owner has yet to answer.
    attested: bool = False
    # The operator's latest ruling, as "outcome: evidence".
    ruling: str | None = None
    # The rest are rare. Leaving them out keeps rows small, and storage/packing.py counts on it.
    fence: Annotated[Fence, Field(exclude_if=partial(is_, Fence.NONE))] = Fence.NONE
    # The evidence with which an operator last confirmed the compensation.
    undo_evidence: Annotated[str | None, Field(exclude_if=partial(is_, None))] = None
    # The command has been sent again, and no sign of progress has come since.
    silent: Annotated[bool, Field(exclude_if=partial(is_, False))] = False
    # Asked for the compensation, its participant knew of no success. That is a dispute.
    disowned: Annotated[bool, Field(exclude_if=partial(is_, False))] = False

    @property
    def stands(self) -> bool:
        """Whether the step has, or may have, an effect that has not been undone."""
        return self.outcome is not Outcome.FAILED and self.undo is not Undo.CONFIRMED

    @property
    def is_undo_disputed(self) -> bool:
        return self.fence is Fence.TOO_LATE or (self.disowned and self.undo is Undo.DUE)

    def key(self, step: str) -> str:
        """The last part of its operation id."""
        return step if self.attempt == 1 else f"{step}~{self.attempt}"
