"""Finds the item in a batch for which the database refuses the whole transaction.

A deferred constraint is checked only at the commit, which does not say whose rows broke it.
"""

from typing import NamedTuple

from ...shared.jetstream.nats_client import Incoming
from ..protocol.work import CallResult


class Part(NamedTuple):
    """The items of one transaction. The results are handled first."""

    messages: list[Incoming]
    results: list[CallResult]
    # Set on an item that was refused alone, which then counts as if its handler had raised this.
    refusal: Exception | None = None

    def after(self, refusal: Exception) -> list["Part"]:
        """The transactions to try in place of this one, in order."""
        half = (len(self.results) + len(self.messages)) // 2
        if not half:
            return [self._replace(refusal=refusal)]
        first_messages = max(0, half - len(self.results))
        return [
            Part(self.messages[:first_messages], self.results[:half]),
            Part(self.messages[first_messages:], self.results[half:]),
        ]
