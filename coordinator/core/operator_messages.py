"""What people tell a saga. Each is a record in its log, so a replay repeats the decision."""

from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from ...shared.wire.messages import Message

# The `step` of a resolution that acknowledges a skipped record.
SKIPPED_RECORD = "skipped"

Evidence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class Cancel(Message, type="cancel"):
    reason: str = ""
    # The operator. It is empty in an application's own cancel.
    by: str = ""


class Terminate(Message, type="saga.terminate"):
    """Send no new step, and undo nothing."""

    reason: Evidence
    by: str = ""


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
    replaces: str | None = None


OPERATOR_MESSAGES = (Cancel, Terminate, Retry, Resolve)
