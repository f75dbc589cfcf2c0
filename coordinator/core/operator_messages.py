"""What people tell a saga. Each is a record in its log, so a replay repeats the decision."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from ...shared.wire.messages import Message

# The `step` of a resolution that acknowledges a skipped record.
SKIPPED_RECORD = "skipped"

Evidence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class Cancel(Message, type="cancel"):
    reason: str = ""
    # The operator. It is left out of an application's own cancel, which so stays as it was.
    by: Annotated[str, Field(exclude_if=lambda name: not name)] = ""


class Retry(Message, type="retry"):
    by: str = ""


class Resolve(Message, type="resolve"):
    """An outcome (`succeeded`, `failed`) or a compensation (`confirmed`) found out by hand."""

    step: str
    outcome: Literal["succeeded", "failed", "confirmed"]
    evidence: Evidence
    by: str = ""
    result: dict[str, Any] | None = None
    # The step's latest ruling as the operator saw it, or "" for none. If another has been made
    # since, this one is rejected. None makes no such condition.
    replaces: Annotated[str | None, Field(exclude_if=lambda ruling: ruling is None)] = None


OPERATOR_MESSAGES = (Cancel, Retry, Resolve)
