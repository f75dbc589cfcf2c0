"""`sagalab serve`: one coordinator or participant, with its logs, metrics and health checks.

The command and its flags are declared in lab/cli/lifecycle.py.
"""
