"""The depot's `store` on an ORM. An order's `how` says how the handler goes about it."""

DEADLOCK = "DO $$ BEGIN RAISE deadlock_detected; END $$"


def is_first_try(call):
    tried = call.resource / f"tried-{call.saga_id}"
    return not tried.exists() and not tried.touch()
