"""What each fault rule is doing now: holding something, waiting to fire, or spent."""

from collections import defaultdict
from typing import NamedTuple

import psutil

from ...shared.faults.board import Firing
from ...shared.faults.rules import Armed
from ..reading.clock import lab_time
from ..reading.view import LabView
from ..wording import counted

# What a rule of each kind holds until its firing ends.
_HELD = {"delay": "message", "hold": "message", "slow": "call", "hang": "handler"}
_KEPT = {
    "crash": "down",
    "wipe": "down",
    "restore": "down",
    "fail-disk": "with a failing disk",
    "pause": "frozen",
    "partition": "cut off",
    "fill": "full",
}


class FaultState(NamedTuple):
    # holding, in force, waiting, spent, healed, failed or stopped.
    word: str
    detail: str = ""

    @property
    def is_over(self) -> bool:
        """Whether the rule holds nothing, and will not fire again."""
        return self.word in ("spent", "healed", "failed")


def fault_states(view: LabView) -> dict[int, FaultState]:
    """By the rule's number."""
    firings = defaultdict(list)
    for firing in view.firings():
        firings[firing.number].append(firing)
    is_running = view.directory.is_up or not view.manifest
    return {
        armed.number: state_of(
            armed, firings[armed.number], is_running=is_running, is_local=bool(view.manifest)
        )
        for armed in view.board().plan().rules
    }


def state_of(
    armed: Armed, firings: list[Firing], *, is_running: bool, is_local: bool
) -> FaultState:
    """`is_local` says that the firings' process ids are those of this machine."""
    rule, now = armed.rule, lab_time()
    # A message is sent again after a restart, and only its latest firing still counts.
    latest = {firing.message_id: firing for firing in firings}
    lasting = [firing for firing in latest.values() if not firing.ended and is_running]
    if rule.do in _HELD:
        gone = {
            pid for pid in {one.pid for one in lasting} if is_local and not psutil.pid_exists(pid)
        }
        if count := sum(firing.pid not in gone for firing in lasting):
            return FaultState("holding", counted(count, _HELD[rule.do]))
    # Only a lab's supervisor keeps a process down, and records the end of that.
    elif rule.do in _KEPT and lasting and is_local:
        return FaultState(
            "holding", f"{lasting[-1].target or lasting[-1].process} {_KEPT[rule.do]}"
        )
    if firings and firings[-1].failed:
        return FaultState("failed", firings[-1].ended or "")
    if armed.healed:
        return FaultState("healed")
    if _is_spent(armed, sum(not firing.ended for firing in firings), now):
        return FaultState("spent")
    if not is_running:
        return FaultState("stopped")
    if rule.is_timed or armed.window(now) == "not begun":
        return FaultState("waiting")
    return FaultState("in force")


def _is_spent(armed: Armed, fired: int, now: float) -> bool:
    rule = armed.rule
    if rule.is_timed:
        return fired > 0
    if rule.point:
        return fired >= (rule.times or 1)
    # `times` counts for each saga, so only a rule that names one saga can use it up.
    names_one = bool(rule.saga) and set("*?[").isdisjoint(rule.saga or "")
    return armed.window(now) == "over" or (names_one and 0 < (rule.times or 0) <= fired)
