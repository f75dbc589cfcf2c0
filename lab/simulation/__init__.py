"""Several processes and their broker in one real process, on virtual time.

`world.py` explains how, and is the place to start reading.
"""

from .stories import SimulatedLab, simulate

__all__ = ["SimulatedLab", "simulate"]
