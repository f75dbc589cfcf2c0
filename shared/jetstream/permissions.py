"""What the broker has refused to let this user do.

The server refuses with a line on the connection, and never answers the message itself. Without
this module, a missing permission would look like a broker that is down.
"""

import asyncio
import logging
import math
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from weakref import WeakSet

import nats.errors

from ..host import monotonic

# Nothing tells a client that a permission was granted, so a refusal counts for this long. Pulls,
# acknowledgements and writes are all tried again sooner.
REMEMBERED_S = 10.0

# nats-py puts the server's line in lower case.
_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "([^"]*)"')
_API_WORDS = "stream|consumer|msg|durable|info|names|create|delete|get|next|purge"
_FAMILY = re.compile(rf"(\$js\.api(\.({_API_WORDS}))+|\$js\.\w+|\$kv|\$o|_inbox)(?=\.|$)")

log = logging.getLogger("sagalab.broker")


class NotPermitted(nats.errors.Error):
    """Callers that wait out an outage wait this out too, since the broker can reload its users."""

    def __init__(self, subject: str, *, is_subscription: bool = False) -> None:
        self.subject = subject.lower()
        self.is_subscription = is_subscription

    def __str__(self) -> str:
        subjects = self.subject
        if family := _FAMILY.match(subjects):
            subjects = family[0].upper() + ("" if family[0] == subjects else ".>")
        if self.is_subscription:
            return f"this NATS user may not subscribe to {subjects}; allow that, and restart"
        return f"this NATS user may not publish to {subjects}; allow that in its permissions"


class Denials:
    """The refusals on one connection."""

    def __init__(self) -> None:
        self.listeners: set[Callable[[NotPermitted], object]] = set()
        # By their text: until when they count.
        self._until: dict[str, float] = {}
        _OF_THIS_PROCESS.add(self)

    @property
    def current(self) -> list[str]:
        now = monotonic()
        return [problem for problem, until in self._until.items() if now < until]

    @property
    def problem(self) -> str | None:
        return "; also, ".join(self.current) or None

    def note(self, server_error: str) -> bool:
        """Returns whether the error is about a permission."""
        if not (found := _VIOLATION.search(server_error)):
            return False
        denial = NotPermitted(found[2], is_subscription=found[1] == "subscription")
        if self._until.get(str(denial), 0) < monotonic():
            log.warning("%s", denial)
        # A subscription that was refused stays so until the next connection makes it again.
        lasts_s = math.inf if denial.is_subscription else REMEMBERED_S
        self._until[str(denial)] = monotonic() + lasts_s
        for listener in list(self.listeners):
            listener(denial)
        return True

    def forget(self) -> None:
        self._until.clear()

    @asynccontextmanager
    async def interrupting(self, subject: str) -> AsyncIterator[None]:
        """End the block with `NotPermitted` as soon as the broker refuses this subject."""
        heard: list[NotPermitted] = []
        limit = asyncio.timeout(None)

        def interrupt(denial: NotPermitted) -> None:
            if denial.subject == subject.lower() and not heard:
                heard.append(denial)
                limit.reschedule(0)

        try:
            async with limit:
                self.listeners.add(interrupt)
                yield
        except TimeoutError:
            if not heard:
                raise
        finally:
            self.listeners.discard(interrupt)
        if heard:
            raise heard[0]


_OF_THIS_PROCESS: WeakSet[Denials] = WeakSet()


def denied_to_this_process() -> list[str]:
    """For readiness, which has its own connection, and whose questions may be what is refused."""
    return sorted({problem for denials in _OF_THIS_PROCESS for problem in denials.current})
