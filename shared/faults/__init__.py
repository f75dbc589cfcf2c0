"""Injected faults. A process obeys them only when its `faults` setting names a directory.

Every fault is declared in rules.py. One that changes a message is carried out in interceptor.py,
and any other inside a process asks `Injector.hits`. lab/faults has those that act from outside.
"""
