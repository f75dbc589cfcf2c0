"""The journal on the broker: its messages, appending with a fence, and what it still holds."""

import asyncio
import zlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from nats.js import api
from nats.js.errors import APIError
from pydantic_core import from_json, to_json

from ...shared.errors import SagalabError
from ...shared.jetstream.broker import Broker
from ...shared.jetstream.erasing import erase_before
from ...shared.jetstream.kv import publish_after
from ...shared.partitions import Partition
from ..storage import changes
from ..storage.changes import Change
from ..storage.marks import UNJOURNALLED, Mark
from ..storage.store import JournalEntry

FORMAT = 1
_PART_BYTES_MAX = 256 * 1024
# Larger entries are compressed on a thread, which is not worth its hop for the others.
_INLINE_BYTES_MAX = 512 * 1024


class JournalDamaged(SagalabError):
    """A message of the journal is missing, or is no entry."""


class Head(NamedTuple):
    """The first line of each message, as JSON. The rest is a part of the compressed entry."""

    format: int
    term: str
    previous_term: str
    previous_sequence: int
    part: int
    parts: int


async def encode(
    term: str, previous: Mark, made: Sequence[Change], is_routine: bool, payload_max: int
) -> list[bytes]:
    """An entry's messages."""
    text = to_json((is_routine, made))
    if len(text) > _INLINE_BYTES_MAX:
        packed = await asyncio.to_thread(zlib.compress, text, 1)
    else:
        packed = zlib.compress(text, 1)
    size = min(_PART_BYTES_MAX, payload_max // 2)
    starts = range(0, len(packed), size)
    return [
        to_json((FORMAT, term, *previous, part, len(starts))) + b"\n" + packed[start : start + size]
        for part, start in enumerate(starts, 1)
    ]


def _split(sequence: int, message: bytes) -> tuple[Head, bytes]:
    line, _, rest = message.partition(b"\n")
    try:
        fields = from_json(line)
        if fields[0] > FORMAT:
            raise SagalabError(
                f"the journal has an entry of format {fields[0]}, and this code knows up to "
                f"{FORMAT}: upgrade it"
            )
        return Head._make(fields), rest
    except (ValueError, TypeError, LookupError):
        raise JournalDamaged(f"message {sequence} of the journal is no entry") from None


class Assembler:
    """Turns messages, in order, into entries. One whose holder died amid its parts is dropped."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def add(self, sequence: int, message: bytes) -> JournalEntry | None:
        head, part = _split(sequence, message)
        self._parts = [*self._parts, part] if head.part > 1 else [part]
        if head.part != head.parts:
            return None
        try:
            is_routine, made = from_json(zlib.decompress(b"".join(self._parts)))
            is_readable = changes.are_known(made)
        except (zlib.error, ValueError, TypeError, LookupError):
            is_readable = False
        if not is_readable:
            raise JournalDamaged(f"entry {sequence} of the journal cannot be read")
        previous = Mark(head.previous_term, head.previous_sequence)
        return JournalEntry(Mark(head.term, sequence), previous, is_routine, made)


class Journal:
    def __init__(self, broker: Broker, partition: Partition) -> None:
        self.broker = broker
        self.channel = broker.names.journal(*partition)

    async def extent(self) -> api.StreamState:
        return (await self.broker.info(self.channel)).state

    async def message(self, sequence: int) -> bytes | None:
        found = await self.broker.js.find_msg(self.channel.stream, seq=sequence)
        return (found.data or b"") if found else None

    async def has_lost(self, mark: Mark, extent: api.StreamState) -> bool:
        """Whether it ends before this entry, or has another in its place."""
        if mark == Mark() or mark.term == UNJOURNALLED or mark.sequence < extent.first_seq:
            return False
        if mark.sequence > extent.last_seq:
            return True
        if (message := await self.message(mark.sequence)) is None:
            # It may just have been trimmed.
            return mark.sequence >= (await self.extent()).first_seq
        try:
            return _split(mark.sequence, message)[0].term != mark.term
        except JournalDamaged:
            return True

    async def continues(self, mark: Mark, extent: api.StreamState) -> bool:
        """Whether a store at this mark can go on by reading the journal."""
        if mark.term == UNJOURNALLED or extent.first_seq > mark.sequence + 1:
            return False
        return extent.last_seq > 0 and not await self.has_lost(mark, extent)

    async def append(self, after: int, message: bytes) -> bool:
        """False if the journal goes on otherwise. It is safe to repeat after an unknown outcome.

        Raises `APIError` if the broker refuses, and whatever its outage raises.
        """
        if await publish_after(self.broker, self.channel.subject, after, message):
            return True
        # A cluster also reports a conflict while an earlier attempt is still being replicated.
        last = (await self.extent()).last_seq
        if last == after:
            raise TimeoutError
        return last > after and await self.message(after + 1) == message

    async def trim(self, behind: Mark, *, erase: bool = False) -> None:
        """Drop the messages before this entry's last."""
        # A purge up to 0 or 1, or in a journal that was made anew, would be a purge of all.
        if behind.sequence > 1 and await self.continues(behind, await self.extent()):
            if erase:
                check = partial(self._check_continues, behind)
                await erase_before(self.broker, self.channel.stream, behind.sequence, check)
            else:
                await self.broker.js.purge_stream(self.channel.stream, seq=behind.sequence)

    async def _check_continues(self, mark: Mark) -> None:
        if not await self.continues(mark, await self.extent()):
            raise JournalDamaged(f"the journal has lost entry {mark.sequence}")


def is_refusal(error: BaseException) -> bool:
    """Whether the broker has answered that it will not store a message, and is not merely away."""
    cluster_is_unavailable = 10008
    return isinstance(error, APIError) and error.err_code not in (None, cluster_is_unavailable)
