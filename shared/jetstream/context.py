"""nats-py's JetStream context, which here never uses a stream that the server is still creating.

nats-server 2.9 makes a new stream visible before the stream has its storage. In that moment, a
request to get or delete a message, or to list the subjects, crashes the server. Processes that
start together do meet that moment, since one reads the registry while another creates it.
"""

import asyncio
from typing import Any

from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from .nats_client import NatsClient

_SAFE_SINCE = (2, 10)
_POLL_S = 0.01
_NO_MESSAGE = 10037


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
