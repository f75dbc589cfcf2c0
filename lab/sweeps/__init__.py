"""Plays one scenario under several values of a key, and compares the runs."""
