"""nats-py's JetStream context, kept clear of two faults of nats-server 2.9.

That server makes a new stream visible before the stream has its storage. In that moment, a
request to get or delete a message, or to list the subjects, crashes the server. Processes that
start together do meet that moment, since one reads the registry while another creates it.

A node of its cluster that restarts takes each recent purge for a purge of all that the stream then
held (nats-server issue 4196). So replicated messages are deleted one by one there.
"""

import asyncio
import json
from typing import Any

from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from .nats_client import NatsClient

_SAFE_SINCE = (2, 10)
_POLL_S = 0.01
_NO_MESSAGE, _DELETED_ALREADY = 10037, 10043
_DELETED_AT_ONCE = 64


class JetStream(JetStreamContext):
    _nc: NatsClient

    async def stream_info(self, name: str, subjects_filter: str | None = None) -> api.StreamInfo:
        if not subjects_filter:
            return await self._info_once_created(name)
        await self._wait_until_safe(name)
        return await super().stream_info(name, subjects_filter)

    async def get_msg(self, stream_name: str, *arguments: Any, **options: Any) -> api.RawStreamMsg:
        await self._wait_until_safe(stream_name)
        return await super().get_msg(stream_name, *arguments, **options)

    async def find_msg(self, stream: str, **where: Any) -> api.RawStreamMsg | None:
        """None if the stream has no such message. A missing stream raises, as an outage does."""
        try:
            return await self.get_msg(stream, **where)
        except NotFoundError as error:
            if error.err_code != _NO_MESSAGE:  # A recovering cluster may deny the whole stream.
                raise
            return None

    async def delete_msg(self, stream_name: str, seq: int) -> bool:
        await self._wait_until_safe(stream_name)
        return await super().delete_msg(stream_name, seq)

    async def discard_msg(self, stream: str, sequence: int, *, erase: bool) -> None:
        """Delete a message if it is there. To `erase` it overwrites it, at the price of a sync."""
        await self._wait_until_safe(stream)
        request = json.dumps({"seq": sequence, "no_erase": not erase}).encode()
        try:
            await self._api_request(f"{self._prefix}.STREAM.MSG.DELETE.{stream}", request)
        except APIError as error:
            is_purged = "no message found" in (error.description or "")
            if not (is_purged or error.err_code == _DELETED_ALREADY):
                raise

    async def purge_stream(
        self, name: str, seq: int | None = None, subject: str | None = None, keep: int | None = None
    ) -> bool:
        is_safe = self._nc.server_is_at_least(_SAFE_SINCE) or not (seq or subject)
        if is_safe or (await self.stream_info(name)).config.num_replicas == 1:
            return await super().purge_stream(name, seq, subject, keep)
        assert not (keep or (seq and subject)), "nothing purges so"
        await (self._delete_before(name, seq) if seq else self._delete_on(name, str(subject)))
        return True

    async def _delete_before(self, stream: str, end: int) -> None:
        start = max((await self.stream_info(stream)).state.first_seq, 1)
        for first in range(start, end, _DELETED_AT_ONCE):
            if (await self.stream_info(stream)).state.last_seq < end:
                return  # It has been made anew, and these sequences mean other messages.
            some = range(first, end)[:_DELETED_AT_ONCE]
            await asyncio.gather(*(self.discard_msg(stream, one, erase=False) for one in some))

    async def _delete_on(self, stream: str, subject: str) -> None:
        last = 0
        while found := await self.find_msg(stream, seq=last + 1, subject=subject, next=True):
            last = found.seq or 0
            await self.discard_msg(stream, last, erase=False)

    async def _wait_until_safe(self, stream: str) -> None:
        """Ask every time, because a stream that was lost is created again under the same name."""
        if not self._nc.server_is_at_least(_SAFE_SINCE):
            await self._info_once_created(stream)

    async def _info_once_created(self, stream: str) -> api.StreamInfo:
        """Until a stream has its storage, the server gives the year 1 as its time of creation."""
        give_up_at = asyncio.get_running_loop().time() + self._timeout
        while (info := await super().stream_info(stream)).created and info.created.year == 1:
            if asyncio.get_running_loop().time() > give_up_at:
                raise TimeoutError
            await asyncio.sleep(_POLL_S)
        return info
