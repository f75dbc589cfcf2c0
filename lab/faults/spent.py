"""Clears away the fault rules that have done all that they will do."""

from ...shared.faults.rules import Armed
from ..reading.view import LabView
from .arming import release_faults
from .states import fault_states


async def clear_spent_faults(view: LabView) -> list[Armed]:
    spent = [number for number, state in fault_states(view).items() if state.is_over]
    # With no numbers, every rule would be cleared.
    return await release_faults(view, spent, clear=True) if spent else []
