"""How a simulation, or one of its processes, ends before its time."""

from ...shared.errors import SagalabError


class SimulationError(SagalabError):
    """The code did something that cannot be simulated, or waits for what cannot happen."""


class Killed(BaseException):
    """Gets a dead process's code off the stack. It is no `Exception`, so that nothing retries."""
