"""Which of a workflow's calls may have a message that was sent to a business key.

The stored calls say what each came after, and that is enough to tell the branches of a `flow.all`
apart. A call may have the messages of each key whose claim it came after. It may also have those
of a key that a sibling has claimed, but only if its own branch has claimed none.
"""

from collections.abc import Mapping, Set

from .calls import CallKind, FlowCall


class Branches:
    def __init__(self, calls: Mapping[str, FlowCall], joins: Mapping[str, tuple[str, ...]]) -> None:
        self._calls = calls
        self._joins = joins
        self._before: dict[str, set[str]] = {}

    def own_claims(self, key: str, beside: str) -> set[str]:
        """The claims that one call came after, and another did not."""
        if beside not in self._before:
            self._before[beside] = self._steps_before(beside, set())
        steps = self._steps_before(key, self._before[beside]) & self._calls.keys()
        return {step for step in steps if self._calls[step].kind is CallKind.CORRELATE}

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

    def _steps_before(self, key: str, known: Set[str]) -> set[str]:
        found: set[str] = set()
        to_visit = list(self._calls[key].after)
        while to_visit:
            if (name := to_visit.pop()) not in found and name not in known:
                found.add(name)
                to_visit += self._joins[name] if name in self._joins else self._calls[name].after
        return found
