"""`sagalab serve`: one coordinator or participant, with its logs, metrics and health checks."""
