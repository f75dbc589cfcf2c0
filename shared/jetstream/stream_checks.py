"""Refuses a stream that would forget messages, and an account that has no room for new streams."""

from nats.js import api

from ..errors import SagalabError


def check_keeps_messages(config: api.StreamConfig) -> None:
    """For a stream that exists already, and that an operator may have made or changed."""
    if harm := _how_it_forgets(config):
        raise SagalabError(f"stream {config.name} {harm}")


def _how_it_forgets(config: api.StreamConfig) -> str | None:
    if config.storage == api.StorageType.MEMORY:
        return "has memory storage, so a restart would empty it; make it anew with file storage"
    if config.max_age:
        return "has a max_age, so it would drop messages that are still needed; remove that limit"
    if config.retention == api.RetentionPolicy.INTEREST:
        return "has interest retention, so it would drop what nobody is reading; make it anew"
    if str(config.name).startswith("KV_"):
        return None  # A bucket is meant to drop all but its latest value.
    is_limited = (config.max_msgs or 0) > 0 or (config.max_bytes or 0) > 0
    if is_limited and config.discard != api.DiscardPolicy.NEW:
        return "would drop its oldest messages when it is full; set its discard policy to new"
    if (config.max_msgs_per_subject or 0) > 0 and not config.discard_new_per_subject:
        return "has a max_msgs_per_subject, so it would drop its oldest messages; remove that limit"
    return None


def check_room(account: api.AccountInfo, replicas: int, new_streams: int) -> None:
    """An account may have separate limits for each number of replicas, which it calls tiers."""
    usage = (account.tiers or {}).get(f"R{replicas}", account)
    limit = usage.limits.max_streams
    if 0 < limit < usage.streams + new_streams:
        raise SagalabError(
            f"{new_streams} more streams are needed, and the account has {usage.streams} of its "
            f"max_streams of {limit}; raise that limit, or use fewer partitions, which take four "
            "streams each"
        )
