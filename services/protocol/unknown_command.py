"""Stands in for the command of an action that the store has no record of.

A store that was restored from a backup has forgotten its latest actions, and neither an inquiry
nor a compensation repeats their commands. A `lookup` that needs only the idempotency key can still
find such an action, and a compensation that needs only the result can still undo it. One that
reads the command must fail, because no value may be made up for it.
"""

from typing import NoReturn

from ...shared.errors import SagalabError

COMMAND_IS_LOST = (
    "the provider has carried the action out, but this store has lost its command, "
    "which the compensation needs; undo it by hand"
)


class UnknownCommand:
    # This tells what went wrong even if the user's function has caught the error.
    was_read = False

    def _refuse(self, *arguments: object) -> NoReturn:
        self.was_read = True
        raise SagalabError(COMMAND_IS_LOST)

    __getattr__ = __getitem__ = __iter__ = __len__ = __str__ = _refuse
