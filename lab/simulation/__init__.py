"""Several processes and their broker in one real process, on virtual time.

`world.py` explains how, and is the place to start reading.
"""

from .errors import SimulationError
from .stories import simulate
from .story_lab import SimulatedLab

__all__ = ["SimulatedLab", "SimulationError", "simulate"]
