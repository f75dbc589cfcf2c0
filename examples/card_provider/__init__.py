"""The card provider of the trip and the checkout: an HTTP server on loopback, and its client."""

from .client import Outcome, Urls, ask, connect, statement

__all__ = ["Outcome", "Urls", "ask", "connect", "statement"]
