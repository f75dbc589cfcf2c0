"""What the holder answers over NATS (endpoints.py): its status, queries, and the operator's
commands, such as skip, reset, rebase, trim, prune and unpark."""
