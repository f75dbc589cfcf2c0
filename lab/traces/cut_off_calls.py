"""Spans for the calls to providers that a crash cut off.

A call's span is stored together with its outcome, so a process that is killed first leaves none.
The stored spans still show that the call was under way, and the record of faults shows when its
process died.
"""

from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b

from ...shared.values import Json
from ...shared.wire.messages import is_undo_id
from .spans import TracedSpan

CUT_OFF = "cut off"
_AFTER_GATEWAY, _AFTER_COMMIT = "fault crash after-gateway", "fault crash after-commit"


def cut_off_calls(spans: list[TracedSpan]) -> Iterator[TracedSpan]:
    """`spans` are one trace, with its faults, in the order of their starts.

    Each result runs from the earliest moment at which the call can have begun to the crash.
    """
    crashes, children = defaultdict(list), defaultdict(list)
    for span in spans:
        about = span["attributes"]
        children[span["parent_id"]].append(span)
        if about.get("fault.do") == "crash":
            crashes[about.get("fault.process", span["service"])].append(span)
    for admitted in spans:
        if admitted["attributes"].get("saga.admission") == "run":
            yield from _cut_off(
                admitted, children[admitted["span_id"]], crashes[admitted["service"]]
            )


def _cut_off(
    admitted: TracedSpan, children: list[TracedSpan], crashes: list[TracedSpan]
) -> Iterator[TracedSpan]:
    """`admitted` is the span in which a participant took on a command."""
    calls = [span for span in children if span["name"].startswith(("call ", "webhook "))]
    slowings = [span for span in children if span["attributes"].get("fault.do") == "slow"]
    about = admitted["attributes"]
    # The recorded state is the action's, so it says nothing about a compensation. A `slow` fault
    # leaves a transactional handler "under way" too.
    is_action = not is_undo_id(about["saga.operation_id"])
    is_external = bool(calls) or (
        is_action and about["saga.operation.state"] == "under way" and not slowings
    )
    free_at = admitted["end"]
    # Each saga of a family has a span for the same crash. This command's own tells the most.
    for crash in sorted(crashes, key=lambda c: (c["start"], c["parent_id"] != admitted["span_id"])):
        died_at, is_own = crash["start"], crash["parent_id"] == admitted["span_id"]
        if died_at < free_at:
            continue
        earlier = [span for span in (*calls, *slowings) if span["start"] <= died_at]
        if any(map(has_outcome, earlier)):
            return
        was_answered = is_own and crash["name"] == _AFTER_GATEWAY
        # A call starts after its commit, and after the end of any `slow` fault on it.
        had_not_begun = (
            crash["name"] == _AFTER_COMMIT
            and crash["attributes"].get("messaging.message.id") == about["messaging.message.id"]
        ) or (free_at == admitted["end"] and any(_outlasts(s, died_at) for s in slowings))
        if was_answered or (is_external and not had_not_begun):
            ends = (span["end"] for span in earlier if span["end"] <= died_at)
            yield _span(admitted, max([free_at, *ends]), crash, was_answered=was_answered)
        free_at = max(crash["end"], died_at + 1e-6)


def has_outcome(span: TracedSpan) -> bool:
    """Whether the span is of a call or a webhook that brought the provider's answer."""
    outcome = span["attributes"].get("saga.outcome")
    return outcome in ("succeeded", "refused") or span["name"].startswith("webhook ")


def _outlasts(slowing: TracedSpan, moment: float) -> bool:
    return "fault.ended" not in slowing["attributes"] or slowing["end"] > moment


def _span(
    admitted: TracedSpan, start: float, crash: TracedSpan, *, was_answered: bool
) -> TracedSpan:
    about = admitted["attributes"]
    attributes: Json = {
        **{key: about[key] for key in ("saga.operation_id", "saga.step") if key in about},
        "saga.call": about["saga.message"],
        "saga.outcome": CUT_OFF,
        "error.type": "crash",
        "saga.note": "the provider answered, and the process died before it recorded that"
        if was_answered
        else "the process died with no outcome recorded; the provider may have been reached",
    }
    identity = f"{admitted['span_id']}/{crash['span_id']}"
    return admitted | {
        "span_id": blake2b(identity.encode(), digest_size=8).hexdigest(),
        "parent_id": admitted["span_id"],
        "name": f"call {about['saga.message']}",
        "start": start,
        "end": crash["start"],
        "attributes": attributes,
        "links": [{"trace_id": crash["trace_id"], "span_id": crash["span_id"], "reason": "crash"}],
    }
