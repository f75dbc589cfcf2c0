"""Random scenarios, each fixed by its seed."""
