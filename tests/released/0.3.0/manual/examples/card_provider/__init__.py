"""The examples' card provider: an HTTP server on loopback, and its client."""

from .client import Outcome, Urls, ask, connect, statement
from .server import run_provider

__all__ = ["Outcome", "Urls", "ask", "connect", "run_provider", "statement"]
