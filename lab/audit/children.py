"""Compares what a workflow claims of its children with what those claim of themselves."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...coordinator.storage.queries.answers import Claim, StepReport
from ...shared.wire.messages import OperationId


class Mismatch(NamedTuple):
    rule: str
    detail: str
    # The saga whose money is at stake. None if the id is that of someone else's saga.
    child: tuple[str, str] | None
    # Whether the child's effects are missing, as opposed to standing when they should not.
    is_owed: bool = False


def child_types(steps: dict[str, StepReport]) -> set[str]:
    return {step["child"]["type"] for step in steps.values() if "child" in step}


def against_children(
    parent: tuple[str, str],
    claim: Claim,
    steps: dict[str, StepReport],
    later: Mapping[str, Mapping[str, Claim]],
) -> Iterator[Mismatch]:
    """For steps that are final. `later` has the sagas of each type, as read after that claim.

    A child answers before its step is final, so a later reading must agree with the parent.
    """
    committed = claim["outcomes"]["committed"] if "outcomes" in claim else {}
    by_hand = {OperationId.parse(action).label for action in claim.get("undone_by_hand", ())}
    for key, step in steps.items():
        if (child := step.get("child")) is None or child["type"] not in later:
            continue
        was_refused = step["refused"] or key in claim.get("done_by_hand", ())
        is_kept = committed.get(key, claim["status"] == "completed") and not was_refused
        for child_id in (*child["earlier_ids"], child["id"]):
            its = later[child["type"]].get(child_id)
            status = "missing" if its is None else its["status"]
            is_stranger = its is not None and _belongs_to_another(its, parent)
            detail = f"{key} is {child['type']} {child_id}, which is {status}"
            concerned = None if is_stranger else (child["type"], child_id)
            if is_kept and child_id == child["id"]:
                # One that is still open has not heard yet that it may complete.
                if is_stranger or status in ("missing", "cancelling", "cancelled"):
                    rule = (
                        "kept, but a child has not completed"
                        if key in committed
                        else "completed, but a child has not"
                    )
                    yield Mismatch(rule, detail, concerned, is_owed=True)
                elif step.get("outcome") == "terminated" and status == "pending":
                    yield Mismatch("terminated, but a child lives on", detail, concerned)
            elif status != "cancelled" and not is_stranger and key not in by_hand:
                is_cancelled = claim["status"] == "cancelled"
                rule = (
                    "cancelled, but a child lives on" if is_cancelled else "a refused child lives"
                )
                yield Mismatch(rule, detail, concerned)


def against_parent(
    child: tuple[str, str], claim: Claim, later: Mapping[str, Mapping[str, Claim]]
) -> Iterator[Mismatch]:
    parent_type, parent_id, _ = OperationId.parse(claim.get("parent"))
    if parent_type in later and parent_id not in later[parent_type]:
        yield Mismatch("a child without a parent", f"there is no {parent_type} {parent_id}", child)


def _belongs_to_another(child: Claim, parent: tuple[str, str]) -> bool:
    """A client had taken the child's id. The parent was told so, as a refusal."""
    return "parent" in child and OperationId.parse(child["parent"])[:2] != parent
