"""Takes messages off the broker's disk, which a purge alone does not do.

The server keeps messages in files of up to 8 MB. A purge deletes the files that it empties, but
rewrites the next only if that has 2 MB and is mostly dead. Deleting one message overwrites it, at
the price of a sync. So the last messages before a purge's end are deleted one by one.
"""

import asyncio
from collections.abc import Awaitable, Callable

from .broker import Broker

_FILE_BYTES_MAX, _REWRITTEN_FROM_BYTES = 8 * 1024 * 1024, 2 * 1024 * 1024
# A publish may have to wait for so many syncs.
_ERASED_AT_ONCE = 16


async def erase_before(
    broker: Broker, stream: str, sequence: int, check: Callable[[], Awaitable[object]]
) -> None:
    """`check` raises if the stream has been made anew, and its sequences mean other messages."""
    state = (await broker.js.stream_info(stream)).state
    if sequence <= max(state.first_seq, 1) or not state.messages:
        return  # A purge up to 0 or 1 would be taken as a purge of all.
    tail = _REWRITTEN_FROM_BYTES * state.messages // max(state.bytes, 1) + 1
    # In a busy stream, one of the next purges takes the whole file.
    if min(sequence - state.first_seq, state.last_seq - sequence) <= tail:
        for first in range(max(state.first_seq, sequence - tail), sequence, _ERASED_AT_ONCE):
            await check()
            some = range(first, min(first + _ERASED_AT_ONCE, sequence))
            await asyncio.gather(*(broker.js.discard_msg(stream, one, erase=True) for one in some))
    await check()
    await broker.js.purge_stream(stream, seq=sequence)


async def erase_last_on(broker: Broker, stream: str, subject: str) -> None:
    """For a subject that is about to be purged: those that may share a file with later messages."""
    erased, last = 0, await broker.js.find_msg(stream, subject=subject)
    while erased < _FILE_BYTES_MAX and last and last.seq and last.subject == subject:
        await broker.js.discard_msg(stream, last.seq, erase=True)
        erased += len(last.data or b"")
        # nats-server 2.9 no longer finds a subject's last message once that has been deleted.
        last = await broker.js.find_msg(stream, seq=last.seq - 1) if last.seq > 1 else None
