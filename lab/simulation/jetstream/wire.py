"""The forms of NATS's protocol: subjects, headers, times, and the two ways to say no."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any


class ApiError(Exception):
    """A refusal that the real server also gives. Its arguments go to the client."""

    def __init__(self, code: int, err_code: int, description: str) -> None:
        super().__init__(description)
        self.answer = {"error": {"code": code, "err_code": err_code, "description": description}}


class NotModelled(Exception):
    """The real server would do something that the model cannot."""


def check_options(what: str, given: Mapping[str, Any], known: Collection[str]) -> None:
    """An option that is off asks for nothing, so it may be unknown."""
    for name, value in given.items():
        if value and name not in known:
            raise NotModelled(f"the option {name} of {what}")


@lru_cache(maxsize=4096)
def overlap(first: str, second: str) -> bool:
    """Whether some subject fits both. For a pattern and a subject, that is whether it matches."""
    ours, theirs = first.split("."), second.split(".")
    for one, other in zip(ours, theirs, strict=False):
        if ">" in (one, other):
            return True
        if one != other and "*" not in (one, other):
            return False
    return len(ours) == len(theirs)


def parse_headers(head: bytes) -> dict[str, str]:
    lines = (line.partition(":") for line in head.decode().split("\r\n")[1:] if line)
    return {name: value.strip() for name, _, value in lines}


def status(line: str, headers: Mapping[str, object] | None = None) -> bytes:
    """The headers of a message without a body, such as "408 Request Timeout"."""
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    return f"NATS/1.0 {line}\r\n{lines}\r\n".encode()


def timestamp(time_ns: int) -> str:
    seconds, rest_ns = divmod(time_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{rest_ns:09d}Z"
