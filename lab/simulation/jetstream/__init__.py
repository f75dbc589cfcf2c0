"""A model of nats-server with JetStream, which speaks its protocol to the real nats-py.

It is one server, as of release 2.12, and does only what sagalab asks of one. A call, option or
header that it does not know ends the simulation; it never guesses. The contract tests in
tests/lab/simulation run on the model and on real servers, so whatever is added here needs one.
"""

from .server import NatsServer

__all__ = ["NatsServer"]
