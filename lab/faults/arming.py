"""Adds a rule to a running lab's fault plan, and releases or clears rules."""

import asyncio
from collections.abc import Sequence

from ...shared import SagalabError
from ...shared.faults.injector import REFRESH_S
from ...shared.faults.rules import Armed, Rule
from ...shared.host import wall_time
from ..reading.view import LabView
from .vocabulary import Vocabulary, check_lab_allows


async def add_fault(view: LabView, rule: Rule) -> Armed:
    manifest, processes = view.manifest, list(view.directory.processes())
    if manifest and not view.directory.is_up:
        raise SagalabError(f"no lab is up in {view.directory.path}: start one with `sagalab up`")
    if rule.is_timed and not manifest:
        raise SagalabError(f"only a lab's supervisor can bring about a {rule.do}; use `sagalab up`")
    if manifest:
        check_lab_allows(rule, own_broker=manifest.own_broker, has_followers=manifest.has_followers)
    checked = Vocabulary(view.app, view.saga_types, processes or view.participants).check(rule)
    with view.board().editing() as plan:
        plan.numbers_used += 1
        plan.rules.append(Armed(number=plan.numbers_used, rule=checked, since=wall_time()))
    await _take_effect()
    return plan.rules[-1]


async def release_faults(
    view: LabView, numbers: Sequence[int] = (), *, clear: bool = False
) -> list[Armed]:
    """Free what these rules, or all, are holding. With `clear` they also stop firing."""
    with view.board().editing() as plan:
        for number in set(numbers) - {armed.number for armed in plan.rules}:
            raise SagalabError(f"there is no fault {number}; `sagalab fault list` shows them")
        chosen = [armed for armed in plan.rules if not numbers or armed.number in numbers]
        for armed in chosen:
            armed.releases += 1
        if clear:
            plan.rules = [armed for armed in plan.rules if armed not in chosen]
    await _take_effect()
    return chosen


async def _take_effect() -> None:
    """Wait until every process will reread the fault plan, so the user's next command sees the
    change.
    """
    await asyncio.sleep(REFRESH_S)
