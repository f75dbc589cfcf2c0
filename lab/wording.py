"""Counts and names, worded in the same way by every command and page."""

from ..coordinator.storage.queries.answers import SagaAddress

# The names under which results count the shipped effects. Any other effect goes by its command.
_SINGULARS = {
    "charges": "charge",
    "refunds": "refund",
    "reservations": "reservation",
    "releases": "release",
}


def counted(count: int, noun: str, plural: str = "") -> str:
    """Such as "1 saga" or "1,200 sagas". Give `plural` where it is not the noun with an s."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def tallied(count: int, key: str) -> str:
    """One of a result's counts under its key, such as "1 charge", "2 charges" or "2 late"."""
    return counted(count, _SINGULARS.get(key, key), key)


def saga_name(saga: SagaAddress) -> str:
    """Its `type` and `id`, or the id alone if that begins with the type, as "trip-3" does."""
    saga_type, saga_id = saga["type"], saga["id"]
    return saga_id if saga_id.startswith(f"{saga_type}-") else f"{saga_type} {saga_id}"


def log_name(saga_type: str, partition: int | None) -> str:
    return saga_type if partition is None else f"{saga_type}, partition {partition}"
