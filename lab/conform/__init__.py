"""A black-box check of a participant in any language, against docs/wire-format.md."""

from .check import conform

__all__ = ["conform"]
