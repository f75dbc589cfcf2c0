"""The `resend` fault: the lab's client repeats itself, long after it has had its receipt."""

from collections import deque
from contextlib import suppress

from ...coordinator import Client, Key, Verdict
from ...shared.errors import SagalabError
from ...shared.host import this_host
from ...shared.jetstream.broker import OUTAGE
from ...shared.process import together
from ..audit.witness import Resent, Taken

_REMEMBERED_MAX, _AT_ONCE = 1000, 10
_RECEIPT_S_MAX = 2.0


class Resends:
    def __init__(self, client: Client) -> None:
        self.answered: list[Resent] = []
        self._client = client
        self._taken = deque[Taken](maxlen=_REMEMBERED_MAX)

    def note(self, sent: Taken) -> None:
        if sent.receipt.verdict in (Verdict.APPLIED, Verdict.DUPLICATE):
            self._taken.append(sent)

    async def resend(self) -> str:
        chosen = this_host().dice().sample(self._taken, min(len(self._taken), _AT_ONCE))
        await together(*map(self._again, chosen))
        return f"sent {len(chosen)} again"

    async def _again(self, first: Taken) -> None:
        saga, to, message, message_id, _ = first
        with suppress(SagalabError, *OUTAGE):
            if isinstance(to, Key) or message_id:
                receipt = await self._client.send(
                    saga, to, message, message_id=message_id, timeout_s=_RECEIPT_S_MAX
                )
            else:
                receipt = await self._client.start(saga, message, id=to, timeout_s=_RECEIPT_S_MAX)
            self.answered.append(Resent(first, receipt))
