"""Injects faults from outside a process, and arms and checks the rules for every kind.

The rules' format, and the faults that work from inside a process, are in `shared/faults`.
"""
