"""Starts, watches and stops a lab's processes, and injects the faults that come from
outside them.
"""

# The supervisor starts a child with this flag, so that the child need not import the command line.
CHILD = "--child"
