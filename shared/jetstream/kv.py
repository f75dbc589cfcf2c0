"""One value in JetStream KV, changed by compare-and-set."""

from nats.js import api
from nats.js.errors import APIError

from .broker import Broker

_WRONG_SEQUENCE = (10071, 10164)
# Some accounts require a size for every stream, and reserve it. One small value needs little.
_BUCKET_BYTES_MAX = 1024 * 1024


class KvValue:
    """A bucket with one key.

    On nats-server 2.9 with three replicas, `kv.update` lets several racing writers win. The
    check on the whole stream's last sequence is atomic on every version, hence one key a bucket.
    """

    def __init__(self, broker: Broker, bucket: str) -> None:
        self._broker = broker
        self._bucket = bucket
        self._stream = f"KV_{bucket}"
        self._subject = f"$KV.{bucket}.value"

    async def ensure(self) -> None:
        """nats-py's `create_key_value` asks for a duplicate window that a server may refuse."""
        settings = self._broker.settings
        config = api.StreamConfig(
            name=self._stream,
            subjects=[f"$KV.{self._bucket}.>"],
            storage=api.StorageType.FILE,
            num_replicas=settings.replicas,
            max_bytes=_BUCKET_BYTES_MAX if settings.stream_bytes_max else None,
            max_msgs_per_subject=1,
            discard=api.DiscardPolicy.NEW,
            allow_rollup_hdrs=True,
            deny_delete=True,
        )
        await self._broker.ensure_lasting(config)

    async def read(self) -> tuple[int, bytes | None]:
        """The revision and the value. Raises `NotFoundError` if there is no bucket."""
        if message := await self._broker.js.find_msg(self._stream, subject=self._subject):
            return message.seq or 0, message.data
        state = (await self._broker.js.stream_info(self._stream)).state
        # If the first value has been written in the meantime, revision 0 makes the caller's
        # write fail.
        return (0 if state.messages else state.last_seq), None

    async def swap(self, revision: int, value: bytes) -> int | None:
        """Write the value and return its revision, or None if it has changed since `revision`."""
        return await publish_after(self._broker, self._subject, revision, value)


async def publish_after(broker: Broker, subject: str, last: int, body: bytes) -> int | None:
    """For a stream's only subject. None if the stream's last sequence is not `last`."""
    headers = {"Nats-Expected-Last-Sequence": str(last)}
    if last == 0:
        headers["Nats-Expected-Last-Subject-Sequence"] = "0"  # 2.9 ignores a 0 above.
    try:
        return (await broker.js.publish(subject, body, headers=headers)).seq
    except APIError as error:
        if error.err_code in _WRONG_SEQUENCE:
            return None
        raise
