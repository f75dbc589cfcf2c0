"""What people tell a saga. Each is a record in its log, so a replay repeats the decision."""

from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from ...shared.wire.messages import Message

# The `step` of a resolution that acknowledges a skipped record.
SKIPPED_RECORD = "skipped"

Evidence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class Cancel(Message, type="cancel"):
    reason: str = ""


class Retry(Message, type="retry"):
    by: str = ""


class Resolve(Message, type="resolve"):
    """An outcome (`succeeded`, `failed`) or a compensation (`confirmed`) found out by hand."""

    step: str
    outcome: Literal["succeeded", "failed", "confirmed"]
    evidence: Evidence
    by: str = ""
    result: dict[str, Any] | None = None


OPERATOR_MESSAGES = (Cancel, Retry, Resolve)
