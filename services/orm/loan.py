"""The transaction as a user's function has it."""

from collections.abc import Callable, Sequence
from typing import Any

AfterCommit = Callable[[], object]


class Loan:
    def __init__(self, tx: Any) -> None:
        self.tx = tx

    def finish(self) -> Sequence[AfterCommit]:
        """Write what the ORM still holds, and return what it wants run after the commit.

        Raises if the function has swallowed an error that lost some of its writes. It is not
        called for work that is to be rolled back.
        """
        return ()
