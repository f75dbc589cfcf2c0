"""Injected faults. A process obeys them only when its `faults` setting names a directory."""
