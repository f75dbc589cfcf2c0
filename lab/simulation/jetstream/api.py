"""The requests under `$JS.API`, by which clients make and inspect streams and consumers."""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from itertools import count

from ....shared.values import Json
from . import consumer as consumers
from . import stream as streams
from .consumer import Consumer
from .core import Router
from .stream import Stream
from .wire import ApiError, NotModelled, check_options, overlap, timestamp

_NAMES_A_PAGE = 1024
_LIMITS = {
    **dict.fromkeys(("max_memory", "max_storage", "max_streams", "max_consumers"), -1),
    **dict.fromkeys(("max_ack_pending", "memory_max_stream_bytes", "storage_max_stream_bytes"), -1),
    "max_bytes_required": False,
}


class JetStream:
    """What the server has on disk, and so keeps when it is restarted."""

    _router: Router

    def __init__(self, time_ns: Callable[[], int]) -> None:
        self.streams: dict[str, Stream] = {}
        # By the stream's name, and then by their own.
        self.consumers: dict[str, dict[str, Consumer]] = {}
        self.replicas_max = 1
        # The name of the stream that takes each subject, until a stream is made or changed.
        self._takers: dict[str, str] = {}
        self._time_ns = time_ns
        self._numbers = count(1)

    def all_consumers(self) -> list[Consumer]:
        return [one for its in self.consumers.values() for one in its.values()]

    def stream_of(self, subject: str) -> Stream | None:
        if subject not in self._takers:
            takers = (name for name, stream in self.streams.items() if stream.takes(subject))
            self._takers[subject] = next(takers, "")
        return self.streams.get(self._takers[subject])

    def recover(self, router: Router) -> None:
        """Drop what was only in memory. The consumers that are left have yet to be started."""
        self._router = router
        for stream in list(self.streams.values()):
            stream.recover()
            if stream.config["storage"] == "memory":
                del self.streams[stream.name], self.consumers[stream.name]
        for consumer in self.all_consumers():
            if not consumer.survives_restart:
                del self.consumers[consumer.stream.name][consumer.name]

    def answer(self, call: str, request: Json) -> Json:
        """`call` is the subject without `$JS.API.`. Raises `ApiError` and `NotModelled`."""
        match call.split("."):
            case ["INFO"]:
                return self._account_info()
            case ["STREAM", "NAMES"]:
                return self._stream_names(request)
            case ["STREAM", "CREATE", _]:
                return self._create_stream(streams.complete_config(request))
            case ["STREAM", "UPDATE", name]:
                return self._update_stream(self.stream(name), streams.complete_config(request))
            case ["STREAM", "INFO", name]:
                check_options(call, request, ["subjects_filter"])
                return self._stream_info(self.stream(name), request.get("subjects_filter"))
            case ["STREAM", "DELETE", name]:
                return self._delete_stream(self.stream(name))
            case ["STREAM", "PURGE", name]:
                return _purge(self.stream(name), request)
            case ["STREAM", "MSG", "GET", name]:
                return _get_message(self.stream(name), request)
            case ["STREAM", "MSG", "DELETE", name]:
                return _delete_message(self.stream(name), request["seq"])
            case ["CONSUMER", "CREATE", name, *_] | ["CONSUMER", "DURABLE", "CREATE", name, _]:
                check_options(call, request, ["stream_name", "config"])
                config = consumers.complete_config(request["config"])
                return self._create_consumer(self.stream(name), config).info()
            case ["CONSUMER", "INFO", stream, name]:
                return self._consumer(stream, name).info()
            case ["CONSUMER", "DELETE", stream, name]:
                return self._delete_consumer(self._consumer(stream, name).stream.name, name)
        raise NotModelled(f"the call $JS.API.{call}")

    def stream(self, name: str) -> Stream:
        if name not in self.streams:
            raise ApiError(404, 10059, "stream not found")
        self.streams[name].expire(self._time_ns())
        return self.streams[name]

    def _account_info(self) -> Json:
        return {
            "memory": 0,
            "storage": sum(stream.info(0)["state"]["bytes"] for stream in self.streams.values()),
            "streams": len(self.streams),
            "consumers": len(self.all_consumers()),
            "limits": _LIMITS,
            "api": {"total": 0, "errors": 0},
        }

    def _stream_names(self, request: Json) -> Json:
        check_options("STREAM.NAMES", request, ["subject", "offset"])
        pattern, offset = request.get("subject") or ">", request.get("offset", 0)
        names = sorted(name for name, stream in self.streams.items() if stream.takes(pattern))
        page = names[offset : offset + _NAMES_A_PAGE] or None
        return {"total": len(names), "offset": offset, "limit": _NAMES_A_PAGE, "streams": page}

    def _stream_info(self, stream: Stream, subjects_filter: str | None = None) -> Json:
        return stream.info(len(self.consumers[stream.name]), subjects_filter)

    def _create_stream(self, config: Json) -> Json:
        name = config["name"]
        if name not in self.streams:
            self._check_placement(config)
            self._takers.clear()
            self.streams[name], self.consumers[name] = Stream(config, self._time_ns()), {}
        elif self.streams[name].config != config:
            raise ApiError(400, 10058, "stream name already in use with a different configuration")
        return self._stream_info(self.streams[name])

    def _update_stream(self, stream: Stream, config: Json) -> Json:
        for name in ("retention", "storage", "max_msgs_per_subject"):
            if config[name] != stream.config[name]:
                raise NotModelled(f"a change of a stream's {name}")
        self._check_placement(config)
        self._takers.clear()
        stream.config = config
        stream.enforce_limits()
        return self._stream_info(stream)

    def _check_placement(self, config: Json) -> None:
        if config["num_replicas"] > self.replicas_max:
            raise ApiError(500, 10074, "replicas > 1 not supported in non-clustered mode")
        others = (stream for stream in self.streams.values() if stream.name != config["name"])
        if any(other.takes(subject) for other in others for subject in config["subjects"]):
            raise ApiError(400, 10065, "subjects overlap with an existing stream")

    def _delete_stream(self, stream: Stream) -> Json:
        for name in list(self.consumers[stream.name]):
            self._delete_consumer(stream.name, name)
        del self.streams[stream.name], self.consumers[stream.name]
        return {"success": True}

    def _consumer(self, stream: str, name: str) -> Consumer:
        if name not in self.consumers[self.stream(stream).name]:
            raise ApiError(404, 10014, "consumer not found")
        return self.consumers[stream][name]

    def _create_consumer(self, stream: Stream, config: Json) -> Consumer:
        its = self.consumers[stream.name]
        name = config.get("durable_name") or config.get("name") or f"C{next(self._numbers)}"
        if name in its:
            for fixed in ("deliver_policy", "opt_start_seq", "ack_policy", "filter_subject"):
                if config.get(fixed) != its[name].config.get(fixed):
                    raise NotModelled(f"a change of a consumer's {fixed}")
            its[name].config = config
            return its[name]
        if stream.is_work_queue:
            _check_work_queue_consumer(config, list(its.values()))
        delete = partial(self._delete_consumer, stream.name, name)
        its[name] = Consumer(stream, name, config, self._time_ns(), delete)
        its[name].start(self._router)
        return its[name]

    def _delete_consumer(self, stream: str, name: str) -> Json:
        self.consumers[stream].pop(name).stop("Consumer Deleted")
        return {"success": True}


def find_message(stream: Stream, request: Json) -> int | None:
    check_options("a request for a message", request, ["seq", "last_by_subj"])
    sequence = request.get("seq") or stream.last_on(request.get("last_by_subj") or "")
    return sequence if sequence in stream.messages else None


def _get_message(stream: Stream, request: Json) -> Json:
    if not (sequence := find_message(stream, request)):
        raise ApiError(404, 10037, "no message found")
    message = stream.messages[sequence]
    parts = {"hdrs": message.head, "data": message.body}
    found = {"subject": message.subject, "seq": sequence, "time": timestamp(message.time_ns)}
    return {"message": found | {k: b64encode(part).decode() for k, part in parts.items() if part}}


def _delete_message(stream: Stream, sequence: int) -> Json:
    if stream.config["deny_delete"]:
        raise ApiError(500, 10057, "message delete not permitted")
    if sequence > stream.last:
        raise ApiError(500, 10057, "stream store EOF")
    if sequence < stream.first:
        raise ApiError(500, 10057, "no message found")
    if sequence not in stream.messages:
        raise ApiError(400, 10043, f"sequence {sequence} not found")
    stream.remove([sequence])
    return {"success": True}


def _purge(stream: Stream, request: Json) -> Json:
    check_options("a purge", request, ["filter", "seq", "keep"])
    if stream.config["deny_purge"]:
        raise ApiError(500, 10110, "stream purge not permitted")
    below = request.get("seq") or stream.last + 1
    on_subjects = stream.subjects(request.get("filter") or ">").values()
    found = sorted(sequence for its in on_subjects for sequence in its if sequence < below)
    purged = found[: max(len(found) - request.get("keep", 0), 0)]
    stream.remove(purged)
    return {"success": True, "purged": len(purged)}


def _check_work_queue_consumer(config: Json, others: list[Consumer]) -> None:
    if config["ack_policy"] != "explicit":
        raise ApiError(400, 10084, "consumer in pull mode requires ack policy")
    wanted = config.get("filter_subject")
    if others and not wanted:
        raise ApiError(
            400, 10099, "multiple non-filtered consumers not allowed on workqueue stream"
        )
    if any(overlap(wanted or ">", other.config.get("filter_subject", ">")) for other in others):
        raise ApiError(400, 10100, "filtered consumer not unique on workqueue stream")
