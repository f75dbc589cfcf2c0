"""A black-box check, over NATS, of a participant in any language. docs/wire-format.md is the law."""

from .check import conform

__all__ = ["conform"]
