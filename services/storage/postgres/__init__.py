"""A participant's records in PostgreSQL 14 or later, which several of its processes can share."""

from .session import open_reader, open_store

__all__ = ["open_reader", "open_store"]
