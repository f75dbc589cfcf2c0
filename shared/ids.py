"""Random ids that no other process shares, whether it was forked or seeded alike."""

from uuid import UUID

from .host import this_host


def random_hex(digits: int) -> str:
    """The result is never all zeros, which W3C trace context forbids. Do not use it as a secret."""
    return f"{this_host().dice().getrandbits(4 * digits) or 1:0{digits}x}"


def random_uuid() -> str:
    """For an id that an application may rely on nobody guessing, such as a saga's."""
    return str(UUID(bytes=this_host().random_bytes(16), version=4))
