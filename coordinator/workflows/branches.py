"""Which of a workflow's calls may have a message that was sent to a business key.

The stored calls say what each came after, and that is enough to tell the branches of a `flow.all`
apart. A call may have the messages of each key whose claim it came after. It may also have those
of a key that a sibling has claimed, but only if its own branch has claimed none.
"""

from collections.abc import Set

from ..steps.call_table import CallTable
from ..steps.calls import CallKind


class Branches:
    def __init__(self, calls: CallTable) -> None:
        self._calls = calls.all
        self._joins = calls.joins
        self._before: dict[str, set[str]] = {}

    def own_claims(self, key: str, beside: str) -> set[str]:
        """The claims that one call came after, and another did not."""
        if beside not in self._before:
            self._before[beside] = self._steps_before(beside, set())
        calls = map(self._calls.get, self._steps_before(key, self._before[beside]))
        return {one.key for one in calls if one and one.call.kind is CallKind.CORRELATE}

    def may_have(self, key: str, claim: str) -> bool:
        """`claim` is empty for a message that was sent to the saga's id."""
        own = claim and self.own_claims(key, beside=claim)
        return not own or claim in own

    def are_apart(self, one: str, other: str) -> bool:
        """Whether each has a business key of its own."""
        return bool(self.own_claims(one, beside=other) and self.own_claims(other, beside=one))

    def are_concurrent(self, claim: str, other: str) -> bool:
        """Whether neither of two claims came after the other."""
        return not (
            claim in self.own_claims(other, claim) or other in self.own_claims(claim, other)
        )

    def came_after(self, key: str, step: str) -> bool:
        return step in self._steps_before(key, set())

    def _steps_before(self, key: str, known: Set[str]) -> set[str]:
        found: set[str] = set()
        to_visit = list(self._calls[key].call.after)
        while to_visit:
            if (name := to_visit.pop()) not in found and name not in known:
                found.add(name)
                to_visit += (
                    self._joins[name] if name in self._joins else self._calls[name].call.after
                )
        return found
