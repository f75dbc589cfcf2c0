"""From a record in the log to a commit: reading in order, running handlers, firing deadlines."""
